"""One batch of steps, in columns."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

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

    @classmethod
    def of(cls, batch: dict[str, np.ndarray], dones: np.ndarray | None) -> Self:
        """From RLlib's columns."""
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
        return cls(
            batch["obs"],
            batch["new_obs"],
            actions,
            scalars("rewards", batch["rewards"]),
            terminated,
            truncated,
            ended,
            *(scalars(k, batch[k]) if k in batch else None for k in ("eps_id", "t", "reset_seed")),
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
    if shape in (spaces.shape, (math.prod(spaces.shape),)) and not (
        spaces.is_image and len(shape) == 1
    ):
        if not spaces.is_image:
            return _as_float32(observations)
        if observations.dtype.kind in "iu":
            return observations.astype(np.uint8, copy=False)
    elif shape == spaces.observation.shape and not (
        spaces.is_image and observations.dtype.kind == "f"
    ):
        try:
            return np.array([spaces.encode(observation) for observation in observations])
        except IndexError:
            pass
    raise ValueError(
        f"its observations, {observations.dtype} of shape {shape}, don't fit the env's "
        f"{type(spaces.observation).__name__} of shape {spaces.observation.shape or spaces.shape}. "
        "Check --env"
    )


def _as_float32(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.float64 and np.abs(values).max() > np.finfo(np.float32).max:
        raise ValueError("it holds numbers too large for 32-bit floats")
    return values.astype(np.float32, copy=False)
