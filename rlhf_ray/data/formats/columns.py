"""The one reader of columns, however they were named and stored."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlhf_ray.data.formats.names import HINT, Given, find_columns
from rlhf_ray.data.formats.packed import unpack
from rlhf_ray.episode import Episode

Columns = dict[str, np.ndarray]  # by role
# Where some columns are, and how to get them. Getting them raises ValueError with the cause.
Part = tuple[str, Callable[[], Mapping[str, Any]]]


def read_columns(record: Mapping[str, Any], given: Given, is_table: bool = False) -> Columns:
    """Only the columns that are used are looked up. ValueError with the cause."""
    found = find_columns(record, given, is_table)
    if missing := [role for role in ("obs", "actions") if role not in found]:
        raise ValueError(
            f"the column {missing[0]} is missing, among {', '.join(list(record)[:40])}. {HINT}"
        )
    columns = {}
    for role, names in found.items():
        # Not RLlib's reader, which unpickles any string.
        parts = [_column(name, record[name], is_id=role == "eps_id") for name in names]
        if len({len(part) for part in parts}) > 1:
            raise ValueError(f"the columns {', '.join(names)} differ in length")
        columns[role] = parts[0] if len(parts) == 1 else side_by_side(parts)
    if "t" in columns and columns["t"].dtype.kind == "f" and (columns["t"] % 1).any():
        del columns["t"]  # seconds, and no count of steps
    return columns


def side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    return np.column_stack([part.reshape(len(part), -1) if len(part) else part for part in parts])


def check_lengths(columns: Columns) -> None:
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} {len(column)}" for name, column in columns.items())
        raise ValueError(f"the columns differ in length ({lengths}). Give each one row a step")


def episode_record(episode: Episode) -> dict[str, Any]:
    """The columns of one episode, or one piece of it."""
    observations = _column("obs", episode.observations)
    is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
    return {
        "obs": observations[:-1],
        "new_obs": observations[1:],
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminateds": is_last & bool(episode.terminated),
        "truncateds": is_last & bool(episode.truncated),
    }


def _column(name: str, stored: Any, is_id: bool = False) -> np.ndarray:
    try:
        is_packed_by_row = isinstance(stored, list) and stored and type(stored[0]) in (str, bytes)
        if is_packed_by_row and not is_id:
            stored = list(map(unpack, stored))
        values = unpack(stored) if isinstance(stored, str) else np.asarray(stored)
    except ValueError as error:
        raise ValueError(f"can't read the column {name}: {error}") from None
    if is_id and values.ndim == 1:
        return values.astype(str) if values.dtype == object else values
    if values.ndim == 0 or values.dtype.kind not in "biuf":
        raise ValueError(f"the column {name} must be a list of numbers, with a row for each step")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"the column {name} holds NaN or infinity. Mend or remove those steps")
    return values
