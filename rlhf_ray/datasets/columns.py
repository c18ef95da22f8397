"""RLlib's columns, however they were stored, as checked steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlhf_ray.datasets.formats import other_format
from rlhf_ray.datasets.packed import unpack
from rlhf_ray.datasets.steps import Steps

REQUIRED = ("obs", "new_obs", "actions", "rewards")
OPTIONAL = ("terminateds", "truncateds", "dones", "eps_id", "t", "reset_seed")


def to_steps(record: Mapping[str, Any]) -> Steps | None:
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
    return Steps.of(columns, dones)


def episode_record(
    observations: Any, actions: Any, rewards: Any, terminated: bool, truncated: bool
) -> dict[str, Any]:
    """The columns of one episode, or one piece of it, from its T + 1 observations."""
    observations = _column("obs", observations)
    is_last = np.arange(len(rewards)) == len(rewards) - 1
    return {
        "obs": observations[:-1],
        "new_obs": observations[1:],
        "actions": actions,
        "rewards": rewards,
        "terminateds": is_last & bool(terminated),
        "truncateds": is_last & bool(truncated),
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
