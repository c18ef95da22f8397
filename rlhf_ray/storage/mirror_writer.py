"""The one folder that may write to a mirror, and what it sends and removes there."""

import json
import os
import shlex
import sqlite3
import tempfile
import uuid
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from rlhf_ray.errors import UserError
from rlhf_ray.storage.checkpoint import CHECKPOINT_INDEX
from rlhf_ray.storage.location import Location
from rlhf_ray.storage.mirror_contents import (
    MirrorContents,
    checkpoint_of,
    lacking_records,
    read_records,
    whole_checkpoints,
)
from rlhf_ray.storage.run_folder import SEARCH_RESULTS, Run

INDEX = "mirror.json"  # in the mirror: whose it is, and which process may write to it
MARKER = "run.json"
_FIRST = (MARKER, "config.yaml", SEARCH_RESULTS, "feedback.sqlite", "history.jsonl")
_LAST = (CHECKPOINT_INDEX, "policy.safetensors", "summary.json")  # each vouches for those before
_TRIALS = "trials"  # a search's runs, which have mirrors of their own
_NOT_SENT = ("partial", _TRIALS)  # the former is a checkpoint being written


class MirrorWriter:
    """Only a folder that has all that the mirror holds gets one. Any earlier writer then stops."""

    def __init__(self, storage: Location, uri: str, run: Run) -> None:
        self._storage, self._uri, self._run = storage, uri, run
        self._claim = {"run": run.identity, "writer": uuid.uuid4().hex}
        self._held = held = self._take_over()
        self._records = held.records
        self._sent = dict(self._no_better_here())  # each file's size and time when last sent
        last_step = held.checkpoints[-1].env_steps if held.checkpoints else 0
        self._undone = {name for name in _snapshots(held.sizes) if _step(name) > last_step}
        self._has_sent_checkpoint = False

    def sync(self) -> None:
        """Send what changed, answers first. Old files go only once the new ones are there."""
        local = _stamps(self._run.path)
        changed = [name for name, stamp in local.items() if self._sent.get(name) != stamp]
        if SEARCH_RESULTS in changed and self._held.has_more_search_results():
            changed.remove(SEARCH_RESULTS)
        if not changed:
            return
        self._check_claim()
        torn: set[str | None] = set()
        for name in sorted(changed, key=sending_order):
            is_index = PurePosixPath(name).name == CHECKPOINT_INDEX
            if is_index and checkpoint_of(name) in torn:
                continue
            try:
                self._send(name)
            except FileNotFoundError:
                self._check_claim()
                if (self._run.path / name).exists():
                    raise
                torn.add(checkpoint_of(name))  # retention removed it meanwhile
            else:
                self._sent[name] = local[name]
                self._has_sent_checkpoint |= is_index
        if any(name.startswith(("checkpoints/", "snapshots/")) for name in changed):
            self._prune(local.keys())

    def _take_over(self) -> MirrorContents:
        before = self._read_json(INDEX)
        self._inspect(before)  # first, so that a copy that is refused disturbs no writer
        self._storage.write(INDEX, json.dumps(self._claim).encode())
        try:
            # An earlier writer's upload has now landed, where it is seen, or never will.
            self._storage.cancel_uploads(sparing=(f"{_TRIALS}/", f".{INDEX}"))
            held = self._inspect(before)
        except BaseException:
            if self._read_json(INDEX) == self._claim:
                self._storage.write(INDEX, json.dumps(before).encode())
            raise
        self._check_claim()
        return held

    def _inspect(self, index: dict[str, Any]) -> MirrorContents:
        held, run = MirrorContents(self._storage, self._run), self._run
        owner = self._read_json(MARKER).get("id") or index.get("run")
        if owner != run.identity and held.sizes.keys() - {INDEX, MARKER}:
            what = "another run" if owner else "other files"
            raise UserError(f"{self._uri} holds {what}: choose another --storage.")
        # Earlier versions noted this count, which is all that is known if they tore the file.
        own = read_records(run.feedback_path)
        if index.get("answers", 0) > len(own["answers"] | own["erasures"]):
            raise self._refusal("answers")
        if lacking := held.lacking():
            raise self._refusal(lacking)
        return held

    def _refusal(self, lacking: str) -> UserError:
        cure = f"go on with `rlhf-ray resume {shlex.quote(self._uri)}`"
        if (self._run.path / SEARCH_RESULTS).exists():
            cure = "go on from the mirror with a new --out"
        return UserError(
            f"{self._uri} holds {lacking} that {self._run.path} lacks: {cure}, "
            "or go on with this copy and another --storage."
        )

    def _check_claim(self) -> None:
        if self._read_json(INDEX) != self._claim:
            raise UserError(
                f"Another copy of this run has taken over {self._uri}, so what is new here is "
                f"only in {self._run.path}: to mirror it, go on with another --storage."
            )

    def _read_json(self, name: str) -> dict[str, Any]:
        with suppress(ValueError):
            return json.loads(self._storage.read(name) or b"")
        return {}

    def _no_better_here(self) -> Iterator[tuple[str, tuple[int, int]]]:
        """Files to leave until they change, so that a damaged one never replaces a good one."""
        held = self._held
        shared = {each.folder for each in held.checkpoints if held.has_same(each)}
        grow_only: tuple[str, ...] = ("snapshots/", "tensorboard/")
        if self._run.checkpoints() and f"checkpoints/{self._run.checkpoints()[-1].name}" in shared:
            grow_only += (self._run.history_path.name, self._run.policy_path.name)
        for name, stamp in _stamps(self._run.path).items():
            size, held_size = stamp[0], held.sizes.get(name, -1)
            is_there = checkpoint_of(name) in shared and size <= held_size
            if is_there or (name.startswith(grow_only) and size < held_size):
                yield name, stamp

    def _send(self, name: str) -> None:
        path = self._run.path / name
        if path != self._run.feedback_path:
            self._storage.put(path, name, self._check_claim)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, name)
            # A plain copy could catch it in the middle of a write.
            with (
                closing(sqlite3.connect(path, timeout=60)) as live,
                closing(sqlite3.connect(copy)) as backup,
            ):
                live.backup(backup)
            records = read_records(copy)
            if lacking := lacking_records(self._records, records):
                raise self._refusal(lacking)
            self._storage.put(copy, name, self._check_claim, cancellable=True)
            self._records = records

    def _prune(self, local: Collection[str]) -> None:
        """A file that the folder no longer has may have been lost: only retention removes one."""
        held = self._storage.sizes()
        if not (absent := held.keys() - local):
            return
        config = self._run.config
        undone = self._undone & absent if self._has_sent_checkpoint else set()
        snapshots = _snapshots(held.keys() - undone)
        surplus = undone | set(snapshots[: -config.keep_snapshots])
        oldest_kept = min(whole_checkpoints(held)[-config.keep_checkpoints :], default="")
        surplus |= {name for name in held if (checkpoint_of(name) or oldest_kept) < oldest_kept}
        if surplus := surplus & absent:
            self._check_claim()
            # A checkpoint's index goes first, so that what is left never passes for whole.
            self._storage.remove(sorted(surplus, key=sending_order, reverse=True))
        if self._has_sent_checkpoint:
            self._undone = set()


def sending_order(name: str) -> tuple[int, str]:
    if name in _FIRST:
        return _FIRST.index(name) - len(_FIRST), name
    base = PurePosixPath(name).name
    return (_LAST.index(base) + 1 if base in _LAST else 0), name


def _snapshots(names: Collection[str]) -> list[str]:
    return sorted(n for n in names if n.startswith("snapshots/") and Path(n).stem.isdecimal())


def _step(snapshot: str) -> int:
    return int(Path(snapshot).stem)


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    stamps = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name for name in folders if name not in _NOT_SENT and not name.startswith(".")
        ]
        for path in (Path(parent, name) for name in names):
            if not path.name.startswith(".") and not path.name.endswith("-journal"):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    stamps[path.relative_to(folder).as_posix()] = status.st_size, status.st_mtime_ns
    stamps.pop(INDEX, None)  # a folder that another tool copied from the mirror has one
    return stamps
