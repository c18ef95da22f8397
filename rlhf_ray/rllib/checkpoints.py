"""RLlib's ways of saving and restoring, over this package's checkpoints, which hold no pickles."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow.fs
from ray.tune import Checkpoint

from rlhf_ray.storage.mirror import is_uri

type Place = str | os.PathLike[str] | Checkpoint


class SavedAnywhere:
    """For an Algorithm that saves to a local folder."""

    save_checkpoint: Callable[..., None]
    load_checkpoint: Callable[..., None]

    def get_state(self) -> dict[str, bytes]:
        """A checkpoint's files, by name. Its parts can't be had one by one."""
        with tempfile.TemporaryDirectory() as folder:
            self.save_checkpoint(folder)
            return {file.name: file.read_bytes() for file in Path(folder).iterdir()}

    def set_state(self, state: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            _write_files(state.items(), folder, None)
            self.load_checkpoint(folder)

    def save_to_path(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        state: dict[str, bytes] | None = None,
        filesystem: Any = None,
        use_msgpack: bool = False,  # its aim is always met: any Python reads these files
    ) -> str:
        path = os.fspath(path or tempfile.mkdtemp(prefix="rlhf-ray-checkpoint-"))
        if state:
            _write_files(state.items(), path, filesystem)
        elif filesystem or is_uri(path):
            with tempfile.TemporaryDirectory() as folder:
                self.save_checkpoint(folder)
                files = ((file.name, file.read_bytes()) for file in Path(folder).iterdir())
                _write_files(files, path, filesystem)
        else:
            self.save_checkpoint(path)
        return path

    def restore_from_path(self, path: Place, *, filesystem: Any = None) -> None:
        with local_folder(path, filesystem) as folder:
            self.load_checkpoint(folder)


def _write_files(
    files: Iterable[tuple[str, bytes]], path: str, filesystem: pyarrow.fs.FileSystem | None
) -> None:
    """A save that is cut short is found out by the index's checksums."""
    filesystem, folder = _located(path, filesystem)
    filesystem.create_dir(folder)
    for name, content in files:
        with filesystem.open_output_stream(f"{folder}/{name}") as stream:
            stream.write(content)


@contextmanager
def local_folder(place: Place, filesystem: pyarrow.fs.FileSystem | None) -> Iterator[Path]:
    """The checkpoint itself if it is on this disk, and otherwise a copy."""
    if not isinstance(place, Checkpoint):
        filesystem, folder = _located(os.fspath(place), filesystem)
        if filesystem.get_file_info(folder).type != pyarrow.fs.FileType.Directory:
            raise FileNotFoundError(f"There is no checkpoint at {os.fspath(place)}.")
        place = Checkpoint(folder, filesystem)
    with place.as_directory() as local:
        yield Path(local)


def _located(path: str, filesystem: Any) -> tuple[Any, str]:
    if filesystem:
        return filesystem, path
    return pyarrow.fs.FileSystem.from_uri(path if is_uri(path) else Path(path).absolute())
