"""One batch of steps, in columns."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from rlhf_ray.data.formats.columns import Columns, check_lengths
from rlhf_ray.data.formats.frames import as_stored_by_others
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.errors import one_line


@dataclass(frozen=True)
class StepColumns:
    """A row for each step, from any episodes. Methods raise ValueError with the cause."""

    observations: np.ndarray
    next_observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    ended: np.ndarray  # older files say only this, and not how
    episode_ids: np.ndarray | None
    times: np.ndarray | None
    seeds: np.ndarray | None
    # For when episodes lack their last observations: which of them lose their last steps.
    cuts: Literal["none", "unless terminated", "all"] = "none"

    @classmethod
    def of(cls, batch: Columns) -> Self:
        check_lengths(batch)
        dones = batch.get("dones")
        if dones is None and "terminateds" not in batch:
            raise ValueError("nothing marks where episodes end. Add terminateds or dones")
        count = len(batch["obs"])

        def scalars(name: str, column: np.ndarray | None) -> np.ndarray:
            if column is not None and column.size != count:
                raise ValueError(f"the column {name} must have one value for each step")
            return np.zeros(count) if column is None else column.reshape(count)

        if batch["obs"].shape != batch["new_obs"].shape:
            raise ValueError("obs and new_obs differ in shape")
        terminated = scalars("terminateds", batch.get("terminateds")).astype(bool)
        truncated = scalars("truncateds", batch.get("truncateds")).astype(bool)
        ended = terminated | truncated | scalars("dones", dones).astype(bool)
        if "terminateds" in batch:  # beside `dones`, either column implies the other
            truncated = truncated | (ended & ~terminated)
        elif "truncateds" in batch:
            terminated = ended & ~truncated
        actions = batch["actions"]
        if actions.dtype.kind == "f" and (actions % 1 == 0).all() and abs(actions).max() < 2**31:
            actions = actions.astype(np.int64)  # 1.0 is the action 1
        ids, times, seeds = (
            scalars(k, batch[k]) if k in batch else None for k in ("eps_id", "t", "reset_seed")
        )
        return cls(
            batch["obs"],
            batch["new_obs"],
            actions,
            scalars("rewards", batch.get("rewards")),
            terminated,
            truncated,
            ended,
            ids,
            times,
            seeds,
        )

    @property
    def is_numbered(self) -> bool:
        """Whether the file says which step follows which."""
        return self.episode_ids is not None and self.times is not None

    def count_moves(self) -> int:
        """How many steps change the observation."""
        return int(np.count_nonzero(rows_differ(self.observations, self.next_observations)))

    def fitted_to(self, spaces: Spaces) -> Self:
        """With observations and actions encoded as they are for that env."""
        try:
            actions = spaces.actions.from_own(self.actions)
        except ValueError:
            cure = ", and record them as its step() gets them" * spaces.actions.is_continuous
            raise ValueError(
                f"its actions, from {self.actions.min()} to {self.actions.max()}, aren't all in "
                f"the env's {one_line(spaces.action)}. Check --env{cure}"
            ) from None
        return replace(
            self,
            observations=_encoded(self.observations, spaces),
            next_observations=_encoded(self.next_observations, spaces),
            actions=actions,
            rewards=_as_float32(self.rewards),
        )


def rows_differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.any(first != second, axis=tuple(range(1, first.ndim)))


def _encoded(observations: np.ndarray, spaces: Spaces) -> np.ndarray:
    shape = observations.shape[1:]
    if spaces.is_image:
        if (pictures := as_stored_by_others(observations, spaces)) is not None:
            return pictures
    elif shape == spaces.shape or (shape, spaces.shape) == ((), (1,)):
        return _as_float32(observations).reshape(-1, *spaces.shape)
    elif math.prod(shape) == math.prod(spaces.observation.shape or ()) and (
        spaces.observation.shape is not None
    ):
        own = observations.reshape(-1, *spaces.observation.shape)
        if np.dtype(spaces.observation.dtype).kind == "f":
            return _as_float32(own).reshape(-1, *spaces.shape)
        with suppress(IndexError):
            if (own % 1 == 0).all():  # CSV has no types
                return np.array([spaces.encode(each) for each in own.astype(np.int64)])
    raise ValueError(
        f"its observations, {observations.dtype} of shape {shape}, don't fit the env's "
        f"{type(spaces.observation).__name__} of shape {spaces.observation.shape or spaces.shape}. "
        "Check --env, and which columns are observed"
    )


def _as_float32(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.float64 and np.abs(values).max() > np.finfo(np.float32).max:
        raise ValueError("it holds numbers too large for 32-bit floats")
    return values.astype(np.float32, copy=False)
