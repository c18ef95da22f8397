"""Which files a path, folder or glob means."""

import re
from pathlib import PurePosixPath

import fsspec
from fsspec.core import OpenFile

from rlhf_ray.errors import UserError, one_line

JSON_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")
PARQUET_SUFFIX = ".parquet"


def find_files(source: str) -> list[OpenFile]:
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
        raise UserError(f"Can't open {source}: {one_line(error)}") from None
    if not paths:
        raise UserError(
            f"No demonstrations at {source}: give a file, a glob, or a folder of .json or "
            ".parquet files."
        )
    # Numbers in names sort as numbers, since an episode may go on in the next file.
    paths.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    return [OpenFile(system, path, compression="infer") for path in paths]


def _is_data_file(path: str) -> bool:
    is_hidden = PurePosixPath(path).name.startswith(".")
    return path.lower().endswith((*JSON_SUFFIXES, PARQUET_SUFFIX)) and not is_hidden
