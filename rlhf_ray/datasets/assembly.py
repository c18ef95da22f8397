"""Put episodes together from batches of steps that cut across them."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode


@dataclass(frozen=True)
class Steps:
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
            terminated | truncated | scalars("dones", dones).astype(bool),
            scalars("eps_id", batch["eps_id"]) if "eps_id" in batch else None,
            scalars("t", batch["t"]) if "t" in batch else None,
            scalars("reset_seed", batch["reset_seed"]) if "reset_seed" in batch else None,
        )

    def fitted_to(self, spaces: Spaces) -> Self:
        """With observations and actions encoded as they are for that env."""
        try:
            actions = spaces.action_numbers(self.actions)
        except ValueError:
            raise ValueError(
                f"its actions, from {self.actions.min()} to {self.actions.max()}, aren't all in "
                f"the env's {spaces.action}. Check --env"
            ) from None
        return replace(
            self,
            observations=_encoded(self.observations, spaces),
            next_observations=_encoded(self.next_observations, spaces),
            actions=actions,
            rewards=_as_float32(self.rewards),
        )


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


@dataclass
class _Partial:
    """The pieces of an episode so far."""

    observations: list[np.ndarray]
    actions: list[np.ndarray] = field(default_factory=list)
    rewards: list[np.ndarray] = field(default_factory=list)
    length: int = 0  # counted from the episode's true start, where the file tells it
    terminated: bool = False
    truncated: bool = False
    seed: int | None = None


class Assembler:
    """Steps join an episode if they have its id and start at the observation where it stopped."""

    def __init__(self, episode_limit: float | None) -> None:
        self._limit = episode_limit
        self._partials: list[_Partial] = []
        self._unfinished: dict[tuple[object, bytes], _Partial] = {}  # by id and last observation
        self._shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None

    def add(self, steps: Steps) -> None:
        shapes = (steps.observations.shape[1:], steps.actions.shape[1:])
        if self._shapes not in (None, shapes):
            raise ValueError(
                f"its observations and actions have shapes {shapes}, but earlier lines have "
                f"{self._shapes}. Keep each env's data apart"
            )
        self._shapes = shapes
        count, ids = len(steps.rewards), steps.episode_ids
        jumps = steps.observations[1:] != steps.next_observations[:-1]
        breaks = steps.ended[:-1] | jumps.any(axis=tuple(range(1, jumps.ndim)))
        if ids is not None:
            breaks |= ids[1:] != ids[:-1]
        for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), count]):
            self._add_run(steps, start, stop, None if ids is None else ids[start])

    def _add_run(self, steps: Steps, start: int, stop: int, episode_id: object) -> None:
        first, last = steps.observations[start : start + 1], stop - 1
        partial = None
        if steps.times is None or steps.times[start] != 0:
            partial = self._unfinished.pop((episode_id, _fingerprint(first)), None)
        if partial is None:
            partial = _Partial([first.copy()])
            partial.length = 0 if steps.times is None else int(steps.times[start])
            if steps.seeds is not None and partial.length == 0:
                partial.seed = int(steps.seeds[start])
            self._partials.append(partial)
        partial.observations.append(steps.next_observations[start:stop])
        partial.actions.append(steps.actions[start:stop])
        partial.rewards.append(steps.rewards[start:stop])
        partial.length += stop - start
        if not steps.ended[last]:
            self._unfinished[episode_id, _fingerprint(steps.next_observations[last])] = partial
        elif steps.terminated[last]:
            partial.terminated = True
        elif steps.truncated[last]:
            partial.truncated = True
        elif self._limit is None:
            raise ValueError(
                "its `dones` don't tell time-outs from terminations. "
                "Give --env, whose time limit does"
            )
        else:
            partial.truncated = partial.length >= self._limit
            partial.terminated = not partial.truncated

    def episodes(self) -> list[Episode]:
        """In order of their first steps. The pieces are let go one by one, to keep memory down."""
        self._unfinished.clear()
        self._partials.reverse()
        episodes = []
        while self._partials:
            partial = self._partials.pop()
            columns = (partial.observations, partial.actions, partial.rewards)
            observations, actions, rewards = map(np.concatenate, columns)
            episodes.append(
                Episode(
                    observations,
                    actions,
                    rewards,
                    partial.terminated,
                    partial.truncated,
                    partial.seed,
                )
            )
        return episodes


def _fingerprint(observation: np.ndarray) -> bytes:
    """The same for an observation stored compressed and as plain numbers."""
    with np.errstate(over="ignore"):
        return observation.astype(np.float32).tobytes()
