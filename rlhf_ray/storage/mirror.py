"""A copy of a run folder at any fsspec location, so that results outlive the machine."""

import logging
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Any

from rlhf_ray.errors import UserError
from rlhf_ray.storage.location import Location
from rlhf_ray.storage.mirror_contents import checkpoint_of, whole_checkpoints
from rlhf_ray.storage.mirror_writer import INDEX, MARKER, MirrorWriter, sending_order
from rlhf_ray.storage.run_folder import Run, write_atomically

_SYNC_SECONDS = 1.0
_FETCH_TRIES = 5
_NOTE = ".storage"  # in the run folder: where its mirror is

logger = logging.getLogger(__name__)


def is_uri(location: object) -> bool:
    return isinstance(location, str) and "://" in location


class Mirror:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._storage = Location(uri)
        self._writer: MirrorWriter | None = None

    @classmethod
    def of(cls, run: Run, uri: str | None = None) -> Mirror | None:
        """The mirror at `uri`, or else the one that the run had before."""
        note = run.path / _NOTE
        uri = uri or (note.read_text() if note.exists() else None)
        return cls(uri) if uri else None

    def files(self) -> list[str]:
        with self._storage.explained():
            return [name for name in self._storage.sizes() if PurePosixPath(name).name != INDEX]

    def check_unused(self) -> None:
        if self.files():
            raise UserError(
                f"{self.uri} is already in use: choose another --storage, "
                f"or go on with `rlhf-ray resume {self.uri}`."
            )
        with self._storage.explained():
            self._storage.create()

    def check_present(self) -> None:
        if not self.files():
            raise UserError(f"There is nothing at {self.uri}: check the address.")

    def fetch(self, folder: Path, *, with_checkpoints: bool = True) -> None:
        """Nothing in `folder` passes for a run until all of it has come."""
        self.check_present()
        is_new = not folder.exists()
        with self._storage.explained():
            (place := folder.parent if is_new else folder).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".fetching-", dir=place) as scratch:
                # Its absolute path may lead through another mount, across which nothing moves.
                fetched = self._download(place / Path(scratch).name, with_checkpoints)
                write_atomically(fetched / _NOTE, self.uri.encode())
                if is_new:
                    fetched.rename(folder)
                else:
                    _move_files(fetched, folder)

    def _download(self, scratch: Path, with_checkpoints: bool) -> Path:
        """Starts again if the run, still going, removes a file that was listed."""
        for attempt in range(_FETCH_TRIES):
            (folder := scratch / str(attempt)).mkdir()
            names = self.files()
            whole = {None, *whole_checkpoints(names)}
            unwanted = set() if with_checkpoints else {"checkpoints", "tensorboard"}
            # Against the order of sending, so that nothing is newer than what it rests on.
            if all(
                self._storage.get(name, folder / name)
                for name in sorted(names, key=sending_order, reverse=True)
                if checkpoint_of(name) in whole and unwanted.isdisjoint(PurePosixPath(name).parts)
            ):
                return folder
            shutil.rmtree(folder)
        raise UserError(f"{self.uri} keeps changing as it is read: stop its run, or try again.")

    @contextmanager
    def following(self, run: Run) -> Iterator[None]:
        """Keep it up to date in the background, and once more at the end."""
        self._writer = None
        self.sync(run)
        stop = threading.Event()
        thread = threading.Thread(target=self._follow, args=(run, stop), daemon=True)
        thread.start()

        def finish() -> None:
            stop.set()
            thread.join()
            self.sync(run)

        try:
            yield
        except BaseException:
            try:
                finish()
            except UserError as error:  # it mustn't hide why the run stopped, or how to go on
                logger.warning("%s", error)
            raise
        finish()

    def _follow(self, run: Run, stop: threading.Event) -> None:
        pause, is_failing = _SYNC_SECONDS, False
        while not stop.wait(pause):
            started = time.monotonic()
            try:
                self.sync(run)
                is_failing = False
            except UserError as error:
                if not is_failing:
                    logger.warning("%s The run goes on, and keeps trying its mirror.", error)
                is_failing = True
            pause = min(max(_SYNC_SECONDS, 10 * (time.monotonic() - started)), 10 * _SYNC_SECONDS)

    def sync(self, run: Run) -> None:
        """Send what changed. A folder that lacks some of what the mirror holds is refused."""
        with self._storage.explained():
            if not self._writer:
                self._writer = MirrorWriter(self._storage, self.uri, run)
                if not (note := run.path / _NOTE).exists() or note.read_text() != self.uri:
                    write_atomically(note, self.uri.encode())
            self._writer.sync()


@contextmanager
def mirrored(run: Run, uri: str | None = None) -> Iterator[None]:
    """Keep the run's mirror, if it has one, up to date."""
    mirror = Mirror.of(run, uri)
    with mirror.following(run) if mirror else nullcontext():
        yield


@contextmanager
def readable(location: Any, *, with_checkpoints: bool = False) -> Iterator[Path]:
    """A local folder as it is, or a temporary copy of a mirror."""
    if not is_uri(location):
        yield Path(location)
        return
    with tempfile.TemporaryDirectory() as folder:
        Mirror(location).fetch(Path(folder), with_checkpoints=with_checkpoints)
        yield Path(folder)


def _move_files(source: Path, target: Path) -> None:
    names = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    for name in sorted(names, key=lambda name: name == Path(MARKER)):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)
