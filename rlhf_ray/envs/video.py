"""Film episodes as MP4 that browsers play."""

import math
import random
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import imageio.v2 as imageio
import numpy as np
from PIL import Image, ImageOps

from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import Act, Playthrough, play_episode
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.processes.signals import sparing_children

# Drawing is the main cost of a clip, so faster envs are filmed at every second or third step.
MAX_FRAMES_PER_SECOND, _LEAST_FRAMES_PER_SECOND = 30, 8
_ENCODING = "-preset superfast -tune fastdecode -sws_flags fast_bilinear -threads 1"
_DIGEST_FRAMES = 12
# How many replays must be alike. An unseeded coin gets past the first twice in a million times.
FIRST_REPLAYS, LATER_REPLAYS = 20, 3


class Camera:
    """Watches steps `start` to `stop` of a playthrough, and encodes them in real time."""

    def __init__(self, env: Env, start: int = 0, stop: float = math.inf, stride: int = 1) -> None:
        """It draws every `stride` steps, as far as the limits on the frame rate allow."""
        self._start, self._stop = start, stop
        self._size: tuple[int, ...] = ()
        stride = min(stride, int(env.frames_per_second / _LEAST_FRAMES_PER_SECOND))
        self._stride = max(stride, math.ceil(env.frames_per_second / MAX_FRAMES_PER_SECOND))
        self._folder = tempfile.TemporaryDirectory(prefix="rlhf-ray-")
        self._path = Path(self._folder.name, "clip.mp4")
        self._writer: Any = imageio.get_writer(
            self._path,
            fps=env.frames_per_second / self._stride,
            codec="libx264",
            pixelformat="yuv420p",
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=[*_ENCODING.split(), "-movflags", "+faststart"],
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.close()
        self._folder.cleanup()

    def watch(self, play: Playthrough) -> None:
        step = len(play.actions)
        is_due = (step - self._start) % self._stride == 0 or play.over or step == self._stop
        if self._start <= step <= self._stop and is_due:
            frame = self._fitted(play.env.render())
            try:
                with sparing_children():  # the first frame starts ffmpeg
                    self._writer.append_data(frame)
            except OSError:
                raise self._unwritten() from None

    def finish(self) -> bytes:
        self._writer.close()
        mp4 = self._path.read_bytes() if self._path.exists() else b""
        if b"moov" not in mp4[:64]:  # the index, which ffmpeg moves to the front last of all
            raise self._unwritten()
        return mp4

    def _fitted(self, frame: np.ndarray) -> np.ndarray:
        """At the size of the first frame, with the even sides that H.264 needs."""
        height, width = self._size = self._size or frame.shape[:2]
        if frame.shape[:2] != self._size:
            frame = np.asarray(ImageOps.pad(Image.fromarray(frame), (width, height)))
        if height % 2 or width % 2:
            frame = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        return frame

    def _unwritten(self) -> UserError:
        return UserError(
            f"A video couldn't be written in {tempfile.gettempdir()}: "
            "make room there, or set TMPDIR to another folder."
        )


def play_and_film(
    env: Env, act: Act, seed: int, epsilon: float | None = None, limit: int | None = None
) -> tuple[Episode, bytes]:
    """A new episode and its MP4. `env` must have been made with `render=True`."""
    with Camera(env) as camera:
        return play_episode(env, act, seed, epsilon, camera.watch, limit), camera.finish()


def film_again(env: Env, episode: Episode, start: int, stop: int, stride: int = 1) -> bytes | None:
    """The MP4 of part of a past episode, or None if its seed and actions don't reproduce it.

    The episode holds no pictures to compare, so first see that `replay_digest` never varies.
    """
    with Camera(env, start, stop, stride) as camera:
        part = episode.clip(0, stop)
        again = _replay(env, part, camera.watch)
        is_same = (
            again is not None
            and np.array_equal(again.observations, part.observations)
            and np.array_equal(again.rewards, part.rewards)
            and again.terminated == part.terminated
        )
        return camera.finish() if is_same else None


def replay_digest(env: Env, episode: Episode) -> int | None:
    """A checksum of what one replay shows and gives. None if it drew unseeded numbers."""
    checksum, stride = 0, math.ceil(len(episode) / _DIGEST_FRAMES)

    def watch(play: Playthrough) -> None:
        nonlocal checksum
        if len(play.actions) % stride == 0 or len(play.actions) == len(episode):
            checksum = zlib.crc32(env.render().tobytes(), checksum)

    if (again := _replay(env, episode, watch)) is None:
        return None
    return zlib.crc32(again.observations.tobytes() + again.rewards.tobytes(), checksum)


def are_alike(digests: Sequence[int | None]) -> bool:
    return None not in digests and len(set(digests)) == 1


def _replay(env: Env, episode: Episode, watch: Callable[[Playthrough], None]) -> Episode | None:
    """None if the env uses a global generator: training's envs take turns to draw from those."""
    if episode.seed is None:
        return None
    before, actions = _global_generators(), iter(episode.actions)
    again = play_episode(env, lambda _: next(actions), episode.seed, None, watch, len(episode))
    return again if _global_generators() == before else None


def _global_generators() -> tuple:
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]


def as_gif(mp4: bytes) -> bytes:
    from imageio_ffmpeg import get_ffmpeg_exe

    with tempfile.TemporaryDirectory(prefix="rlhf-ray-") as folder:
        source, target = Path(folder, "clip.mp4"), Path(folder, "clip.gif")
        source.write_bytes(mp4)
        own_palette = "split[a][b];[a]palettegen=64[p];[b][p]paletteuse=none"
        command: list = [get_ffmpeg_exe(), "-v", "error", "-i", source, "-vf", own_palette, target]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
        return target.read_bytes()
