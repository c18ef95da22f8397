"""A copy of a run folder at any fsspec location, so that results outlive the machine."""

import json
import logging
import os
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from rlhf_ray.errors import UserError, one_line
from rlhf_ray.run_folder import Run, write_atomically

_SYNC_SECONDS = 1.0
_INDEX = "mirror.json"  # in the mirror: whose it is, and how many answers it holds
_NOTE = ".storage"  # in the run folder: where its mirror is
_NOT_SENT = (
    "partial",
    "trials",
)  # a checkpoint being written; a search's runs, which send their own

logger = logging.getLogger(__name__)


def is_uri(location: object) -> bool:
    return isinstance(location, str) and "://" in location


class Mirror:
    def __init__(self, uri: str) -> None:
        import fsspec

        self.uri = uri
        with self._explained():
            self._system, root = fsspec.core.url_to_fs(uri, use_listings_cache=False)
        self._root = root.rstrip("/")
        self._sent: dict[str, tuple[int, int]] = {}  # each file's size and time when last sent

    @classmethod
    def of(cls, run: Run, uri: str | None = None) -> "Mirror | None":
        """The mirror at `uri`, or else the one that the run had before."""
        note = run.path / _NOTE
        uri = uri or (note.read_text() if note.exists() else None)
        return cls(uri) if uri else None

    def files(self) -> list[str]:
        with self._explained():
            return [path[len(self._root) + 1 :] for path in self._system.find(self._root)]

    def check_unused(self) -> None:
        if self.files():
            raise UserError(
                f"{self.uri} is already in use: choose another --storage, "
                f"or go on with `rlhf-ray resume {self.uri}`."
            )
        with self._explained():
            self._system.makedirs(self._root, exist_ok=True)

    def check_present(self) -> None:
        if not self.files():
            raise UserError(f"There is nothing at {self.uri}: check the address.")

    def fetch(self, folder: Path, *, with_checkpoints: bool = True) -> None:
        self.check_present()
        for name in self.files():
            parts = PurePosixPath(name).parts
            is_wanted = with_checkpoints or not {"checkpoints", "tensorboard"} & set(parts)
            if is_wanted and name != _INDEX and not any(part[0] in "./" for part in parts):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with self._explained():
                    self._system.get_file(f"{self._root}/{name}", str(folder / name))
        write_atomically(folder / _NOTE, self.uri.encode())

    @contextmanager
    def following(self, run: Run) -> Iterator[None]:
        """Keep it up to date in the background, and once more at the end."""
        self._check_owner(run)
        write_atomically(run.path / _NOTE, self.uri.encode())
        self.sync(run)
        stop = threading.Event()
        thread = threading.Thread(target=self._follow, args=(run, stop), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self.sync(run)

    def _follow(self, run: Run, stop: threading.Event) -> None:
        pause, is_failing = _SYNC_SECONDS, False
        while not stop.wait(pause):
            started = time.monotonic()
            try:
                self.sync(run)
                is_failing = False
            except UserError as error:
                if not is_failing:
                    logger.warning("%s Training goes on, and the mirror will catch up.", error)
                is_failing = True
            pause = min(max(_SYNC_SECONDS, 10 * (time.monotonic() - started)), 10 * _SYNC_SECONDS)

    def sync(self, run: Run) -> None:
        """Send what changed, answers first. Old files go only once the new ones are there."""
        local = _stamps(run.path)
        changed = [name for name, stamp in local.items() if self._sent.get(name) != stamp]
        if not changed:
            return
        with self._explained():
            for name in sorted(
                changed, key=lambda n: (n != run.feedback_path.name, n.endswith(".json"))
            ):
                with suppress(FileNotFoundError):  # retention removed it meanwhile
                    self._send(run, name)
                    self._sent[name] = local[name]
            if any(name not in self._sent for name in local):
                return
            for name in set(self.files()) - local.keys():
                if name.startswith(("checkpoints/", "snapshots/", run.policy_path.name)):
                    self._system.rm_file(f"{self._root}/{name}")
                    self._sent.pop(name, None)

    def _send(self, run: Run, name: str) -> None:
        path = run.path / name
        if path != run.feedback_path:
            self._put(path, name)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, name)
            # A plain copy could catch it in the middle of a write.
            with (
                closing(sqlite3.connect(path, 60)) as live,
                closing(sqlite3.connect(copy)) as backup,
            ):
                live.backup(backup)
            self._put(copy, name)
            index = {"run": run.identity, "answers": _count_answers(copy)}
        self._system.pipe_file(f"{self._root}/{_INDEX}", json.dumps(index).encode())

    def _put(self, path: Path, name: str) -> None:
        target = f"{self._root}/{name}"
        with path.open("rb") as source:
            self._system.makedirs(target.rpartition("/")[0], exist_ok=True)
            # Object stores replace a file whole. Where there are real folders, a rename does.
            partial = f"{target}.partial" if getattr(self._system, "local_file", False) else target
            with self._system.open(partial, "wb") as sink:
                shutil.copyfileobj(source, sink)
        if partial != target:
            self._system.mv(partial, target)

    def _check_owner(self, run: Run) -> None:
        if _INDEX not in self.files():
            self.check_unused()
            return
        with self._explained():
            index = json.loads(self._system.cat_file(f"{self._root}/{_INDEX}"))
        if index["run"] != run.identity:
            raise UserError(f"{self.uri} holds another run: choose another --storage.")
        if index["answers"] > _count_answers(run.feedback_path):
            raise UserError(
                f"{self.uri} holds answers that {run.path} lacks: "
                f"go on with `rlhf-ray resume {self.uri}` instead."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # each backend has errors of its own
            raise UserError(f"Can't use the storage {self.uri}: {one_line(error)}.") from error


@contextmanager
def mirrored(run: Run, uri: str | None = None) -> Iterator[None]:
    """Keep the run's mirror, if it has one, up to date."""
    mirror = Mirror.of(run, uri)
    with mirror.following(run) if mirror else nullcontext():
        yield


@contextmanager
def readable(location: Any) -> Iterator[Path]:
    """A local folder as it is, or a temporary copy of a mirror without its checkpoints."""
    if not is_uri(location):
        yield Path(location)
        return
    with tempfile.TemporaryDirectory() as folder:
        Mirror(location).fetch(Path(folder), with_checkpoints=False)
        yield Path(folder)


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
                    stamps[path.relative_to(folder).as_posix()] = (
                        status.st_size,
                        status.st_mtime_ns,
                    )
    return stamps


def _count_answers(path: Path) -> int:
    with closing(sqlite3.connect(path, 60)) as database:
        return database.execute("SELECT count(*) FROM answers").fetchone()[0]
