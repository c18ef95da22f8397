"""RLlib's columns, however they were stored, as checked steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlhf_ray.data.formats.packed import unpack
from rlhf_ray.data.formats.refusal import other_format
from rlhf_ray.data.formats.steps import StepColumns
from rlhf_ray.episode import Episode

REQUIRED = ("obs", "new_obs", "actions", "rewards")
OPTIONAL = ("terminateds", "truncateds", "dones", "eps_id", "t", "reset_seed")


def to_steps(record: Mapping[str, Any]) -> StepColumns | None:
    """None if there are no rows. ValueError with the cause if they can't be used."""
    if missing := [name for name in REQUIRED if name not in record]:
        raise ValueError(
            f"the column {missing[0]} is missing. Each batch needs {', '.join(REQUIRED)}"
        )
    # Not RLlib's reader, which unpickles any string and takes all `dones` for terminations.
    columns = {name: _column(name, record[name]) for name in REQUIRED + OPTIONAL if name in record}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} {len(column)}" for name, column in columns.items())
        raise ValueError(f"the columns differ in length ({lengths}). Give each one row a step")
    if not len(columns["obs"]):
        return None
    dones = columns.pop("dones", None)
    return StepColumns.of(columns, dones)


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


def _column(name: str, stored: Any) -> np.ndarray:
    try:
        values = unpack(stored) if isinstance(stored, str) else np.asarray(stored)
    except ValueError as error:
        raise ValueError(f"can't read the column {name}: {error}") from None
    if name == "eps_id" and values.ndim == 1:
        return values.astype(str) if values.dtype == object else values
    if name in ("obs", "new_obs") and values.dtype.kind == "U":
        raise ValueError(other_format(f"each row of {name} is text, or is compressed by itself"))
    if values.ndim == 0 or values.dtype.kind not in "biuf":
        raise ValueError(f"the column {name} must be a list of numbers, with a row for each step")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"the column {name} holds NaN or infinity. Mend or remove those steps")
    return values
