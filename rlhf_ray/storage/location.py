"""Files at an fsspec location, each replaced whole or not at all."""

import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from rlhf_ray.errors import UserError, one_line

_UPLOAD = ".upload"  # ends the hidden name of a file on its way in
_SET_ASIDE = ".replaced"  # ends the name of a file that is making room for its successor
_NOT_FILES = (
    "/",  # a folder made in S3's console
    "_$folder$",  # one made by Hadoop
    ".partial",  # an upload that an earlier version left unfinished
)


class Location:
    """Names are relative to the location. Use it inside `explained`."""

    def __init__(self, uri: str) -> None:
        import fsspec

        self._uri = uri
        with self.explained():
            self._system, root = fsspec.core.url_to_fs(uri, use_listings_cache=False)
        self._root = root.rstrip("/")
        # fsspec's own `find` takes a folder that it fails to list for an empty one.
        walks = type(self._system).find is fsspec.AbstractFileSystem.find
        self._find_options = {"on_error": _raise_unless_absent} if walks else {}
        self._puts_whole = "s3" in self._system.protocol

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # each backend has errors of its own
            raise UserError(f"Can't use the storage {self._uri}: {one_line(error)}.") from error

    def create(self) -> None:
        self._system.makedirs(self._root, exist_ok=True)

    def sizes(self) -> dict[str, int]:
        """Each file that isn't hidden, and its size."""
        listed = self._list()
        folders = {str(parent) for name in listed for parent in PurePosixPath(name).parents}
        sizes: dict[str, int] = {}
        for name in sorted(listed.keys() - folders):  # so a file comes before its set-aside one
            is_hidden = any(part[0] in "./" for part in PurePosixPath(name).parts)
            if name and not is_hidden and not name.endswith(_NOT_FILES):
                sizes.setdefault(name.removesuffix(_SET_ASIDE), listed[name])
        return sizes

    def read(self, name: str) -> bytes | None:
        for stored in (name, name + _SET_ASIDE):
            with suppress(FileNotFoundError):
                return self._system.cat_file(self._path(stored))
        return None

    def get(self, name: str, target: Path) -> bool:
        """False if there is no such file."""
        target.parent.mkdir(parents=True, exist_ok=True)
        for stored in (name, name + _SET_ASIDE):
            with suppress(FileNotFoundError):
                self._system.get_file(self._path(stored), str(target))
                return True
        return False

    def write(self, name: str, content: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "content")).write_bytes(content)
            self.put(source, name)

    def put(
        self,
        source: Path,
        name: str,
        check: Callable[[], None] = lambda: None,
        *,
        cancellable: bool = False,
    ) -> None:
        """`check` may raise to keep the old file.

        If `cancellable`, it runs after the upload, and `cancel_uploads` stops it even after that.
        """
        target = self._path(name)
        if self._puts_whole and not cancellable:
            check()
            self._system.put_file(str(source), target)
            return
        folder, _, base = target.rpartition("/")
        upload = f"{folder}/.{base}.{uuid.uuid4().hex[:8]}{_UPLOAD}"
        if not self._puts_whole:
            self._system.makedirs(folder, exist_ok=True)
        try:
            self._system.put_file(str(source), upload)
            check()
            self._replace(upload, target)
        except BaseException:
            with suppress(Exception):
                self._system.rm_file(upload)
            raise

    def cancel_uploads(self, sparing: tuple[str, ...]) -> None:
        """Whether they are under way or were abandoned, unless their names start so."""
        uploads = (name for name in self._list() if name.endswith(_UPLOAD))
        self.remove(name for name in uploads if not name.startswith(sparing))

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._system.rm_file(self._path(name))

    def _replace(self, upload: str, target: str) -> None:
        system = self._system
        try:
            system.mv(upload, target)
        except OSError:
            if not (system.exists(upload) and system.exists(target)):
                raise
        else:
            if not system.exists(upload):
                return
        # SMB won't rename over a file, and WebHDFS doesn't even say so.
        aside = target + _SET_ASIDE
        if system.exists(aside):
            system.rm_file(aside)
        system.mv(target, aside)
        system.mv(upload, target)
        if system.exists(target):
            system.rm_file(aside)

    def _list(self) -> dict[str, int]:
        found = self._system.find(self._root, detail=True, **self._find_options)
        return {
            path[len(self._root) + 1 :]: details.get("size") or 0
            for path, details in found.items()
            if details.get("type") != "directory"
        }

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
