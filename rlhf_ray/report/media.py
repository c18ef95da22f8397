"""A run's video and picture, to go inside the page."""

import base64
import struct
from collections.abc import Sequence

from rlhf_ray.report.measures import RunResult

_USUAL_ASPECT = 1.5


def embedded_media(records: Sequence[RunResult]) -> dict[str, str | float]:
    """Of the first run that has each: not the best, which would flatter."""
    media: dict[str, str | float] = {}
    if mp4 := _first(records, "policy.mp4"):
        media |= {"video": _data_url(mp4, "video/mp4"), "aspect": _aspect(mp4)}
    for name, file in (("reward", "learned_reward.png"), ("moments", "reward_moments.png")):
        if png := _first(records, file):
            media[name] = _data_url(png, "image/png")
    return media


def _first(records: Sequence[RunResult], name: str) -> bytes | None:
    paths = (record.path / name for record in records)
    return next((path.read_bytes() for path in paths if path.exists()), None)


def _data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _aspect(mp4: bytes) -> float:
    """Width over height, which end the track's header. Asking ffmpeg would start a process."""
    before, _, after = mp4.partition(b"tkhd")
    try:
        width, height = struct.unpack_from(">II", after, int.from_bytes(before[-4:]) - 16)
    except struct.error:
        return _USUAL_ASPECT
    return width / height if width and height else _USUAL_ASPECT
