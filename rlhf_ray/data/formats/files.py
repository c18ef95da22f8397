"""Which files a path, folder, glob or zip archive means."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any

import fsspec
from fsspec.compression import compr
from fsspec.utils import infer_compression

from rlhf_ray.data.formats.refusal import PICKLE, READABLE, other_format
from rlhf_ray.errors import UserError, one_line, say

JSON_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")
ARROW_SUFFIXES = (".parquet", ".arrow", ".feather")
CSV_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
HDF5_SUFFIXES = (".h5", ".hdf5")
NPZ_SUFFIX = ".npz"
PICKLE_SUFFIXES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".pkl.gz")
_SUFFIXES = (*JSON_SUFFIXES, *ARROW_SUFFIXES, *CSV_SUFFIXES, *HDF5_SUFFIXES, NPZ_SUFFIX)
_ZIP_SUFFIX = ".zip"
# zipfile raises RuntimeError for a password, or a compression that it lacks.
READ_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_NEVER_DATA = re.compile(
    r"(^|/)(readme|licen[cs]e|_success|\._|\.ds_store|\.git)|\.(md|partial|crc|mp4|gif|png|jpe?g)$",
    re.IGNORECASE,
)
# What Hugging Face's `datasets`, and so imitation, keeps beside the data.
_BESIDE_ARROW = re.compile(r"(^|/)((dataset_(info|dict)|state)\.json|cache-\w+\.arrow)$")
_MOST_NAMED = 5


@dataclass(frozen=True)
class DataFile:
    path: str
    open_stored: Callable[[], AbstractContextManager[IO[bytes]]]

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Its content, decompressed as its name says."""
        with self.open_stored() as stored:
            yield compr[infer_compression(self.path)](stored, mode="rb")


def find_files(source: str) -> Iterator[DataFile]:
    """In reading order. An archive's member can be opened only until the next file is asked for."""
    try:
        system, path = fsspec.core.url_to_fs(source)
        paths = []
        for match in [path] if system.exists(path) else system.glob(path):
            if system.isdir(match):
                paths += _data_among(system.find(match), match, (*_SUFFIXES, _ZIP_SUFFIX))
            else:
                paths.append(match)
    except (OSError, ValueError, ImportError) as error:
        raise UserError(f"Can't open {source}: {one_line(error)}") from None
    if not paths:
        raise UserError(f"No demonstrations at {source}: give {READABLE}.")
    files = {
        path: DataFile(path, partial(system.open, path, "rb"))
        for path in sorted(paths, key=reading_order)
    }
    for file in files.values():
        yield from _members(file, files) if file.path.lower().endswith(_ZIP_SUFFIX) else [file]


def reading_order(path: str) -> str:
    """Numbers in names sort as numbers, since an episode may go on in the next file."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)


def _data_among(paths: Sequence[str], container: str, suffixes: tuple[str, ...]) -> list[str]:
    """The files to read in a folder or archive. Any other that could be data is named."""
    read, skipped = [], []
    has_arrow = any(path.endswith(".arrow") for path in paths)
    for path in paths:
        name = path.removeprefix(container).lstrip("/")
        if has_arrow and _BESIDE_ARROW.search(name):
            continue
        is_hidden = any(part.startswith(".") for part in name.split("/"))
        if name.lower().endswith(suffixes) and not is_hidden:
            read.append(path)
        elif not _NEVER_DATA.search(name):
            skipped.append(name)
    if skipped:
        more = len(skipped) - _MOST_NAMED
        names = ", ".join(skipped[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
        endings = ", ".join(suffixes)
        if not read and skipped[0].lower().endswith(PICKLE_SUFFIXES):
            raise UserError(f"{container}/{skipped[0]}: {PICKLE}.")
        if not read:
            raise UserError(f"{container} holds {names}: {other_format()}, named {endings}.")
        say(f"Skipped in {container}: {names}. Only visible files named {endings} are read.")
    return read


def _members(archive: DataFile, files: Mapping[str, DataFile]) -> Iterator[DataFile]:
    try:
        with archive.open_stored() as stored, zipfile.ZipFile(stored) as opened:
            members = {
                f"{archive.path}/{m.filename}": m for m in opened.infolist() if not m.is_dir()
            }
            paths = _data_among(list(members), archive.path, _SUFFIXES)
            for path in sorted(paths, key=reading_order):
                member = members[path]
                # RLlib's JsonReader leaves an extracted copy beside each archive that it reads.
                beside = files.get(str(PurePosixPath(archive.path).parent / member.filename))
                if not beside or _checksum(beside) != member.CRC:
                    yield DataFile(path, partial(opened.open, member))
    except READ_ERRORS as error:
        raise UserError(f"Can't read {archive.path}: {one_line(error)}.") from None


def _checksum(file: DataFile) -> int:
    checksum = 0
    with file.open_stored() as stored:
        while block := stored.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum
