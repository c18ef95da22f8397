"""The work that a mirror holds, and whether a folder has all of it."""

import json
import re
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlhf_ray.storage.checkpoint import CHECKPOINT_INDEX
from rlhf_ray.storage.location import Location
from rlhf_ray.storage.run_folder import SEARCH_RESULTS, Run

_ANSWER = "query, labeller, ranks, answered_at"
# What people would lose, where it is kept, and what tells one from another.
_RECORDS = (
    ("answers", "answers", _ANSWER),
    ("answers", "replaced_answers", _ANSWER),
    ("answers", "replaced_answers", f"{_ANSWER}, replaced_at"),
    ("queries", "queries", "key, created_at"),
    ("links", "tokens", "sha256"),
    ("revoked links", "tokens WHERE revoked", "sha256"),
    ("erasures", "erased_answers", "query, answered_at"),
    ("erasures", "tokens WHERE role = 'erased'", "sha256"),
    ("goals", "goals", "rowid, after_query"),
)

Records = dict[str, set[tuple]]


def read_records(path: Path) -> Records:
    """What a feedback file holds that only ever grows, but for what is erased."""
    records: Records = {kind: set() for kind, _, _ in _RECORDS}
    if path.exists():
        with closing(sqlite3.connect(path, timeout=60)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            for kind, source, columns in _RECORDS:
                if source.split()[0] in tables:
                    records[kind].update(database.execute(f"SELECT {columns} FROM {source}"))
    return records


def lacking_records(held: Records, own: Records) -> str | None:
    kept = {each for each in held.get("answers", ()) if (each[0], each[3]) not in own["erasures"]}
    return next((k for k, each in (held | {"answers": kept}).items() if each - own[k]), None)


def checkpoint_of(name: str) -> str | None:
    """The checkpoint folder that a file is in."""
    return match[0] if (match := re.match(r"checkpoints/\d+(?=/)", name)) else None


def whole_checkpoints(names: Iterable[str]) -> list[str]:
    """Oldest first."""
    indexes = (name for name in names if name.endswith(f"/{CHECKPOINT_INDEX}"))
    return sorted(filter(None, map(checkpoint_of, indexes)))


@dataclass(frozen=True)
class _Checkpoint:
    folder: str
    index: bytes
    env_steps: int
    rows_logged: int

    @classmethod
    def parse(cls, folder: str, index: bytes | None) -> _Checkpoint | None:
        with suppress(ValueError, KeyError):
            progress = json.loads(index or b"")["values"]["progress"]
            return cls(folder, index or b"", progress["env_steps"], progress["rows_logged"])
        return None


class MirrorContents:
    """A mirror as it is now. Training after its last checkpoint is not counted: none can use it."""

    def __init__(self, storage: Location, run: Run) -> None:
        self._run = run
        self.sizes = storage.sizes()
        parsed = (
            _Checkpoint.parse(folder, storage.read(f"{folder}/{CHECKPOINT_INDEX}"))
            for folder in whole_checkpoints(self.sizes)
        )
        self.checkpoints = [checkpoint for checkpoint in parsed if checkpoint]
        self._history = storage.read(run.history_path.name) or b""
        self._search = _parse_search(storage.read(SEARCH_RESULTS))
        self.records: Records = {}
        with tempfile.TemporaryDirectory() as folder:
            storage.get(run.feedback_path.name, copy := Path(folder, "feedback"))
            with suppress(sqlite3.DatabaseError):  # torn, by an earlier version's upload
                self.records = read_records(copy)

    def lacking(self) -> str | None:
        """What the run's folder doesn't have, in a word or two."""
        if kind := lacking_records(self.records, read_records(self._run.feedback_path)):
            return kind
        if self.checkpoints and not self._has_training_of(self.checkpoints[-1]):
            return f"training (to step {self.checkpoints[-1].env_steps:,})"
        draws = self._search["draws"]
        return "trials" if draws != self._own_search()["draws"][: len(draws)] else None

    def has_same(self, checkpoint: _Checkpoint) -> bool:
        return self._own_checkpoint(checkpoint.folder) == checkpoint

    def has_more_search_results(self) -> bool:
        """A search that goes on lists its finished runs anew, one by one."""
        own = self._own_search()
        return own["draws"] == self._search["draws"] and _runs(own) < _runs(self._search)

    def _has_training_of(self, held: _Checkpoint) -> bool:
        rows = self._history.split(b"\n")[:-1][: held.rows_logged]
        if self._own(self._run.history_path.name).split(b"\n")[: len(rows)] != rows:
            return False
        folders = (f"checkpoints/{path.name}" for path in self._run.checkpoints())
        own = {each.folder: each for each in map(self._own_checkpoint, folders) if each}
        if own.get(held.folder, held) != held:
            return False
        if any(
            each.folder > held.folder and each.env_steps >= held.env_steps for each in own.values()
        ):
            return True
        return held.folder in own and all(
            (path := self._run.path / name).exists() and path.stat().st_size >= size
            for name, size in self.sizes.items()
            if checkpoint_of(name) == held.folder and _is_part_of(held, name)
        )

    def _own_checkpoint(self, folder: str) -> _Checkpoint | None:
        return _Checkpoint.parse(folder, self._own(f"{folder}/{CHECKPOINT_INDEX}"))

    def _own_search(self) -> dict[str, Any]:
        return _parse_search(self._own(SEARCH_RESULTS))

    def _own(self, name: str) -> bytes:
        with suppress(FileNotFoundError):
            return (self._run.path / name).read_bytes()
        return b""


def _is_part_of(checkpoint: _Checkpoint, name: str) -> bool:
    """Its folder may also hold parts of one that was never finished."""
    return Path(name).stem in json.loads(checkpoint.index)["checksums"]


def _parse_search(content: bytes | None) -> dict[str, Any]:
    with suppress(ValueError):
        return json.loads(content or b"")
    return {"draws": [], "candidates": [], "confirmation": []}


def _runs(search: dict[str, Any]) -> set[str]:
    return {run for each in search["candidates"] + search["confirmation"] for run in each["runs"]}
