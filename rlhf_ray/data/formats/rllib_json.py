"""RLlib's offline JSON: one SampleBatch a line."""

import codecs
import gzip
import io
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from rlhf_ray.data.formats.columns import Part, episode_record
from rlhf_ray.data.formats.files import READ_ERRORS, DataFile
from rlhf_ray.data.formats.refusal import other_format
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line
from rlhf_ray.ray_compat import batch_as_json
from rlhf_ray.storage.run_folder import write_atomically

MAX_LINE_BYTES = 2**28
_VALUES_PER_LINE = 2**22  # when writing
_BATCH_TYPES = ("SampleBatch", "MultiAgentBatch")
WRAPPERS = ("value", "item")  # Ray Data puts each batch under one of these


def parts(entry: DataFile) -> Iterator[Part]:
    lines = _lines(entry)
    opening = list(islice(lines, 2))
    if opening:
        yield opening[0][0], partial(_parse_first, [line for _, line in opening])
    for where, line in chain(opening[1:], lines):
        yield where, partial(_parse, line)


def _lines(entry: DataFile) -> Iterator[tuple[str, bytes]]:
    number = 0
    try:
        with entry.open() as raw:
            file = io.BufferedReader(raw, 2**20)  # the default buffer is shorter than a line
            while line := file.readline(MAX_LINE_BYTES + 1):
                number += 1
                where, is_cut = f"{entry.path}, line {number}", len(line) > MAX_LINE_BYTES
                line = line.removeprefix(codecs.BOM_UTF8).strip()
                if is_cut and line.startswith(b'{"'):
                    raise UserError(
                        f"{where} is over {MAX_LINE_BYTES:,} bytes: write smaller batches."
                    )
                if line:
                    yield where, line
    except READ_ERRORS as error:
        raise UserError(f"Can't read {entry.path}, line {number + 1}: {one_line(error)}.") from None


def _parse_first(opening: list[bytes]) -> dict[str, Any]:
    try:
        return _parse(opening[0])
    except ValueError:
        if _is_rllib_json(opening):
            raise
        raise ValueError(other_format()) from None


def _is_rllib_json(opening: list[bytes]) -> bool:
    """By a file's first two lines, of which one may be damaged."""
    if opening[0] == b"{" or not opening[0].startswith(b"{"):
        return False
    for line in opening:
        with suppress(ValueError):
            record = from_json(line, allow_partial=len(opening) == 1 and not line.endswith(b"}"))
            if (
                isinstance(record := _unwrapped(record), dict)
                and record.get("type") in _BATCH_TYPES
            ):
                return True
    return False


def _parse(line: bytes) -> dict[str, Any]:
    try:
        record = from_json(line)  # twice as fast as json, on long lists of numbers
    except ValueError as error:
        raise ValueError(
            f"broken JSON ({str(error).replace('line 1 ', '')}). "
            "Each line must be one whole UTF-8 batch: mend this one, or delete it if it was cut off"
        ) from None
    return single_agent(record)


def _unwrapped(record: Any) -> Any:
    if not (isinstance(record, dict) and len(record) == 1 and record.keys() <= set(WRAPPERS)):
        return record
    [inner] = record.values()
    return from_json(inner) if isinstance(inner, str) else inner


def single_agent(record: Any) -> dict[str, Any]:
    record = _unwrapped(record)
    kind = record.get("type") if isinstance(record, dict) else None
    if kind == "SampleBatch":
        return record
    batches = record.get("policy_batches") if kind == "MultiAgentBatch" else None
    if not isinstance(batches, dict) or not all(isinstance(b, dict) for b in batches.values()):
        raise ValueError(
            'this isn\'t an RLlib batch: its "type" must be SampleBatch or MultiAgentBatch'
        )
    if len(batches) != 1:
        raise ValueError(f"it has {len(batches)} policies ({', '.join(batches)}). Keep only one")
    return next(iter(batches.values()))


def write_episodes(path: Path, episodes: Iterable[Episode], spaces: Spaces | None) -> None:
    """Write a file, atomically, as RLlib's JsonWriter would.

    With `spaces`, actions are written as the env takes them.
    """
    lines = _serialise(episodes, spaces)
    write_atomically(path, gzip.compress(lines) if path.suffix == ".gz" else lines)


def append_episodes(path: Path, episodes: Iterable[Episode], spaces: Spaces) -> None:
    """Add to a file. They are on disk when this returns."""
    lines = _serialise(episodes, spaces)
    with path.open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            lines = lines if file.read(1) == b"\n" else b"\n" + lines
        file.write(lines)
        file.flush()
        os.fsync(file.fileno())


def _serialise(episodes: Iterable[Episode], spaces: Spaces | None) -> bytes:
    from ray.rllib.policy.sample_batch import SampleBatch

    lines = []
    for episode in episodes:
        actions = episode.actions
        if spaces:
            actions = np.array([spaces.actions.own(action) for action in actions])
        episode_id = secrets.randbits(62)  # unique across files, whoever wrote the others
        ids, times = np.full(len(episode), episode_id), np.arange(len(episode))
        batch = SampleBatch(episode_record(episode) | {"actions": actions}, eps_id=ids, t=times)
        if episode.seed is not None:  # with it, the episode can be filmed again for ranking
            batch["reset_seed"] = np.full(len(episode), episode.seed)
        steps = max(1, _VALUES_PER_LINE // episode.observations[0].size)
        for start in range(0, len(episode), steps):
            lines.append(batch_as_json(batch[start : start + steps], ["obs", "new_obs"]) + "\n")
    return "".join(lines).encode()
