"""CSV with a row for each step, as programs and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlhf_ray.data.formats.arrays import Lazy
from rlhf_ray.data.formats.columns import Part
from rlhf_ray.data.formats.files import READ_ERRORS, DataFile
from rlhf_ray.data.formats.names import HINT, Given, find_columns
from rlhf_ray.errors import one_line

_OPENING_BYTES, _OPENING_LINES = 2**20, 50
_GROUPED = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+$"  # as in 1,234
_NUMBER = r"(?i)\d|^(true|false)$"


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def parts(entry: DataFile, given: Given) -> Iterator[Part]:
    yield entry.path, partial(_record, entry, given)


def _record(entry: DataFile, given: Given) -> Mapping[str, Any]:
    import pyarrow as pa

    try:
        with entry.open() as stream:
            header = _find_header(stream.read(_OPENING_BYTES), given)
        with entry.open() as stream:
            cells, lines = _cells(stream, header)
    except (*READ_ERRORS, pa.ArrowException) as error:
        raise ValueError(f"it can't be read as CSV UTF-8 ({one_line(error)})") from None
    named = {
        name for names in find_columns(cells, given, is_table=False).values() for name in names
    }
    cells = {name: each for name, each in cells.items() if name in named or not _is_remarks(each)}
    roles = find_columns(cells, given, is_table=True)
    ids = roles.pop("eps_id", ())
    numeric = {name: cells[name] for names in roles.values() for name in names}
    has_commas = _has_decimal_commas(numeric, lines, header.delimiter)

    def column(name: str) -> np.ndarray:
        if name in ids:
            return cells[name].to_numpy().astype(str)
        return _numbers(name, cells[name], lines, has_commas)

    return Lazy(cells, column)


def _find_header(opening: bytes, given: Given) -> _Header:
    """The first line that names observations and actions. Any above it are a title."""
    lines = opening.decode("utf-8-sig", "replace").splitlines()[:_OPENING_LINES]
    found, cause = [], f"no line names a column of actions. Save it as CSV UTF-8. {HINT}"
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            names = [name.strip(" #\xa0") for name in next(csv.reader([line], delimiter=delimiter))]
            try:
                if {"obs", "actions"} <= find_columns(names, given, is_table=True).keys():
                    found.append(_Header(number, delimiter, names))
            except ValueError as error:
                cause = str(error) if len(names) > 2 else cause
    if not found:
        raise ValueError(cause)
    return max(found, key=lambda header: sum(map(bool, header.names)))


def _cells(stream: Any, header: _Header) -> tuple[dict[str, Any], np.ndarray]:
    """The text of each named column, without the empty rows, and each row's line."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv as arrow_csv

    named = [name for name in header.names if name]
    if twice := next((name for name in named if named.count(name) > 1), None):
        raise ValueError(f"two columns are named {twice}. Rename one")
    misfits = []

    def note(row: Any) -> str:
        if row.text.strip(f" \r{header.delimiter}"):
            misfits.append(row)
        return "skip"

    keys = [str(position) for position in range(len(header.names))]
    table = arrow_csv.read_csv(
        stream,
        arrow_csv.ReadOptions(
            use_threads=False, block_size=2**24, skip_rows=header.line, column_names=keys
        ),
        arrow_csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,  # NumPy wraps long rows
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
    )
    for row in misfits[:1]:
        raise ValueError(
            f"line {row.number} has {row.actual_columns} cells, and the header has {len(keys)}. "
            "Mend or delete it"
        )
    columns = zip(header.names, map(pc.utf8_trim_whitespace, table.columns), strict=True)
    cells = {name: column for name, column in columns if name}
    is_filled = np.any([pc.not_equal(column, "").to_numpy() for column in cells.values()], axis=0)
    lines = header.line + 1 + np.flatnonzero(is_filled)
    return {name: column.filter(is_filled) for name, column in cells.items()}, lines


def _has_decimal_commas(cells: Mapping[str, Any], lines: np.ndarray, delimiter: str) -> bool:
    import pyarrow.compute as pc

    examples: dict[str, str] = {}
    may_group = {",": True, ".": True}
    for name, column in cells.items():
        for mark in may_group:
            is_marked = pc.match_substring(column, mark)
            if (row := pc.index(is_marked, True).as_py()) < 0 or _is_list(column):
                continue
            examples.setdefault(mark, f"{column[row]} (line {lines[row]}, {name})")
            if may_group[mark]:
                grouped = pc.match_substring_regex(column, _GROUPED % re.escape(mark))
                may_group[mark] = pc.all(grouped.filter(is_marked)).as_py()
    if len(examples) > 1:
        cause = f"{examples[',']} has a comma and {examples['.']} a point"
    elif "," in examples and may_group[","] and delimiter == ",":
        cause = f"the comma in {examples[',']} may mark decimals or thousands"
    else:
        return "," in examples
    raise ValueError(f"{cause}. Save it with one decimal mark, and no thousands separator")


def _is_remarks(column: Any) -> bool:
    import pyarrow.compute as pc

    return bool(len(column)) and not pc.any(pc.match_substring_regex(column, _NUMBER)).as_py()


def _is_list(column: Any) -> bool:
    return bool(len(column)) and column[0].as_py().startswith("[")


def _numbers(name: str, column: Any, lines: np.ndarray, has_commas: bool) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    text, shape = column, [len(column)]
    if _is_list(column):
        inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, r"[\[\],\s]+", " "))
        rows = pc.split_pattern(inner, " ")
        widths = pc.list_value_length(rows).to_numpy()
        for row in np.flatnonzero(widths != widths[0])[:1].tolist():
            raise ValueError(f"line {lines[row]}: {name} has {widths[row]} values, not {widths[0]}")
        text, shape = pc.list_flatten(rows), [len(column), widths[0]]
    elif has_commas:
        text = pc.replace_substring(text, ",", ".")
    with suppress(pa.ArrowInvalid):
        return pc.cast(text, pa.float64()).to_numpy().reshape(shape)
    values = np.empty(len(text))
    for at, cell in enumerate(text.to_pylist()):
        word = cell.casefold().replace("\N{MINUS SIGN}", "-")
        try:
            values[at] = {"true": 1, "false": 0}[word] if word in ("true", "false") else float(word)
        except ValueError:
            row = at * len(column) // len(text)
            raise ValueError(
                f"line {lines[row]}: {name} is {column[row].as_py()[:40]!r}, which is no number. "
                f"Mend it, unless that column isn't wanted. {HINT}"
            ) from None
    return values.reshape(shape)
