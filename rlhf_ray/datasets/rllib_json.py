"""RLlib's offline JSON: one SampleBatch a line."""

import codecs
import json
import os
import re
import secrets
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import fsspec
import numpy as np

from rlhf_ray.datasets.assembly import Assembler, Steps
from rlhf_ray.datasets.packed import unpack
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.run_folder import write_atomically

MAX_LINE_BYTES = 2**28
_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")
_REQUIRED = ("obs", "new_obs", "actions", "rewards")
_OPTIONAL = ("terminateds", "truncateds", "dones", "eps_id", "t", "reset_seed")
_VALUES_PER_LINE = 2**22  # when writing


def read_episodes(
    source: str, spaces: Spaces | None = None, episode_limit: int | None = None
) -> list[Episode]:
    """The episodes in a file, folder or glob, unfinished ones too.

    With `spaces`, they are checked against the env and come back encoded. With `episode_limit`,
    a `dones` at that length is a time-out.
    """
    assembler = Assembler(episode_limit)
    for where, line in _lines(source):
        try:
            steps = _parse(line)
            if steps:
                assembler.add(steps.fitted_to(spaces) if spaces else steps)
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(f"{where}: {error}.") from None
    episodes = assembler.episodes()
    if not episodes:
        raise UserError(f"{source} holds no steps: give RLlib JSON with at least one.")
    return episodes


def _files(source: str) -> list[fsspec.core.OpenFile]:
    try:
        system, path = fsspec.core.url_to_fs(source)
        if system.isfile(path):
            paths = [path]
        else:
            paths = []
            for match in [path] if system.isdir(path) else system.glob(path):
                inside = system.find(match) if system.isdir(match) else None
                paths += [match] if inside is None else filter(_is_data_file, inside)
    except (OSError, ValueError, ImportError) as error:
        raise UserError(f"Can't open {source}: {error}") from None
    if not paths:
        raise UserError(
            f"No demonstrations at {source}: give a file, a glob, or a folder with .json files."
        )
    # Numbers in names sort as numbers, since an episode may go on in the next file.
    paths.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [fsspec.core.OpenFile(system, path, compression="infer") for path in paths]


def _is_data_file(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES) and not Path(path).name.startswith(".")


def _lines(source: str) -> Iterator[tuple[str, bytes]]:
    for entry in _files(source):
        number = 0
        try:
            with entry as file:
                while line := file.readline(MAX_LINE_BYTES + 1):
                    number += 1
                    where = f"{entry.path}, line {number}"
                    if len(line) > MAX_LINE_BYTES:
                        raise UserError(
                            f"{where} is over {MAX_LINE_BYTES:,} bytes: write smaller batches."
                        )
                    if line.removeprefix(codecs.BOM_UTF8).strip():
                        yield where, line
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"Can't read {entry.path}, line {number + 1}: {error}.") from None


def _parse(line: bytes) -> Steps | None:
    from ray.rllib.offline.json_reader import from_json_data

    try:
        record = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("this isn't UTF-8 text. Save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"broken JSON at column {error.colno} ({error.msg}). Each line must be one whole "
            "batch: mend this one, or delete it if it was cut off"
        ) from None
    record = _single_agent(record)
    if missing := [name for name in _REQUIRED if name not in record]:
        raise ValueError(
            f"the column {missing[0]} is missing. Each batch needs {', '.join(_REQUIRED)}"
        )
    # RLlib would unpickle any string, so it only sees what has been decoded here.
    columns = {
        name: _column(name, record[name]) for name in _REQUIRED + _OPTIONAL if name in record
    }
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} {len(column)}" for name, column in columns.items())
        raise ValueError(f"the columns differ in length ({lengths}). Give each one row a step")
    if not len(columns["obs"]):
        return None
    dones = columns.pop("dones", None)  # RLlib would take time-outs in it for terminations
    return Steps.of(dict(from_json_data({"type": "SampleBatch"} | columns, None)), dones)


def _single_agent(record: Any) -> dict[str, Any]:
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


def _column(name: str, stored: Any) -> np.ndarray:
    try:
        is_packed = isinstance(stored, str)
        values = unpack(stored) if is_packed else np.asarray(stored)
    except ValueError as error:
        raise ValueError(f"can't read the column {name}: {error}") from None
    if name == "eps_id" and values.ndim == 1:
        return np.array(values.tolist(), dtype=str)
    if values.ndim == 0 or values.dtype.kind not in "biuf":
        raise ValueError(f"the column {name} must be a list of numbers, with a row for each step")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"the column {name} holds NaN or infinity. Mend or remove those steps")
    return values


def write_episodes(path: Path, episodes: Iterable[Episode], spaces: Spaces) -> None:
    """Write a file, atomically, as RLlib's JsonWriter would."""
    write_atomically(path, _serialise(episodes, spaces))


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


def _serialise(episodes: Iterable[Episode], spaces: Spaces) -> bytes:
    from ray.rllib.offline.json_writer import _to_json
    from ray.rllib.policy.sample_batch import SampleBatch

    lines = []
    for episode in episodes:
        is_last = np.arange(len(episode)) == len(episode) - 1
        episode_id = secrets.randbits(62)  # unique across files, whoever wrote the others
        batch = SampleBatch(
            obs=episode.observations[:-1],
            new_obs=episode.observations[1:],
            actions=np.array(spaces.env_actions)[episode.actions],
            rewards=episode.rewards,
            terminateds=is_last & episode.terminated,
            truncateds=is_last & episode.truncated,
            eps_id=np.full(len(episode), episode_id),
            t=np.arange(len(episode)),
        )
        if episode.seed is not None:  # with it, the episode can be filmed again for ranking
            batch["reset_seed"] = np.full(len(episode), episode.seed)
        steps = max(1, _VALUES_PER_LINE // episode.observations[0].size)
        for start in range(0, len(episode), steps):
            lines.append(_to_json(batch[start : start + steps], ["obs", "new_obs"]) + "\n")
    return "".join(lines).encode()
