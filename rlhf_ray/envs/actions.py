"""An action in its three forms.

Its *own* form is what the env's `step` takes. Its *choices* are one for each head of the network.
Episodes *record* it as a number from 0, or, where there are too many to number, as a flat array of
its own values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from rlhf_ray.errors import UserError

Action = Any  # as it is recorded: an int or an array

MAX_CHOICES = 10_000  # over all heads; also the most combinations that are numbered
_BOUND_SLACK = 1e-5  # of the range, for a recording that was rounded


@dataclass(frozen=True)
class Actions:
    space: spaces.Space
    bins: int = 0  # for each dimension of a Box
    repeat: int = 1  # env steps for which a choice is held
    is_joint: bool = False  # one head for all the combinations of a MultiDiscrete

    def __post_init__(self) -> None:
        space, kinds = self.space, (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
        if not isinstance(space, (spaces.Box, *kinds)):
            raise UserError(
                f"This env's actions are a {type(space).__name__}: "
                "wrap it to take a Box, Discrete, MultiDiscrete or MultiBinary."
            )
        if isinstance(space, spaces.Box) and not space.is_bounded():
            raise UserError(
                "This env's actions are unbounded: give its action_space a finite low and high."
            )
        if self.count > MAX_CHOICES:
            raise UserError(
                f"This env's actions take {self.count:,} values in the network, and the limit is "
                f"{MAX_CHOICES:,}: wrap it to offer fewer."
            )

    @cached_property
    def is_continuous(self) -> bool:
        return isinstance(self.space, spaces.Box)

    @cached_property
    def combinations(self) -> int:
        return math.prod(self._part_sizes)

    @cached_property
    def is_numbered(self) -> bool:
        is_countable = isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)
        return is_countable and self.combinations <= MAX_CHOICES

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each part's lowest and highest value."""
        space: Any = self.space
        if isinstance(space, spaces.Box):
            return space.low.ravel().astype(float), space.high.ravel().astype(float)
        if isinstance(space, spaces.MultiBinary):
            return np.zeros(math.prod(space.shape), int), np.ones(math.prod(space.shape), int)
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low = np.ravel(space.start).astype(int)
        return low, low + np.ravel(sizes) - 1

    @cached_property
    def _part_sizes(self) -> tuple[int, ...]:
        low, high = self.bounds
        return (self.bins,) * len(low) if self.is_continuous else tuple((high - low + 1).tolist())

    @cached_property
    def head_sizes(self) -> tuple[int, ...]:
        return (self.combinations,) if self.is_joint else self._part_sizes

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Of a value for each choice. The smaller heads are padded."""
        return len(self.head_sizes), max(self.head_sizes)

    @cached_property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def feature_count(self) -> int:
        """Of `Transitions.actions`."""
        return 2 * len(self.head_sizes) if self.is_continuous else self.count

    @cached_property
    def dtype(self) -> np.dtype:
        """Of a recorded action."""
        own = np.dtype(self.space.dtype)
        return own if own.kind == "f" else np.dtype(np.int64)

    @property
    def recorded_shape(self) -> tuple[int, ...]:
        return () if self.is_numbered else (len(self._part_sizes),)

    @cached_property
    def levels(self) -> np.ndarray:
        """Each part's value at each choice. Bins are closest about 0, where fine control is."""
        low, high = (each[:, None] for each in self.bounds)
        if not self.is_continuous:
            return low + np.arange(max(self._part_sizes))
        even = np.linspace(-1, 1, self.bins)
        about_zero = even**2 * np.where(even < 0, low, high)
        values = np.where((low < 0) & (high > 0), about_zero, low + (high - low) * (even + 1) / 2)
        return (
            (values if self.dtype.kind == "f" else values.round())
            .clip(low, high)
            .astype(self.dtype)
        )

    @cached_property
    def _own_by_number(self) -> list[Any]:
        numbers = np.arange(self.combinations)
        parts = np.stack(np.unravel_index(numbers, self._part_sizes), axis=1) + self.bounds[0]
        if isinstance(self.space, spaces.Discrete):
            return parts[:, 0].tolist()
        return [self._shaped(row) for row in parts]

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.space.shape or ()).astype(self.space.dtype)

    def own(self, action: Action) -> Any:
        return self._own_by_number[action] if self.is_numbered else self._shaped(action)

    def recorded(self, choices: Sequence[int]) -> Action:
        if not self.is_numbered:
            return self.levels[np.arange(len(choices)), choices]
        if len(choices) == 1:
            return choices[0]
        return int(np.ravel_multi_index(choices, self.head_sizes))

    def from_own(self, column: np.ndarray) -> np.ndarray:
        """A column of the env's own actions, as recorded. ValueError if one isn't the env's."""
        low, high = self.bounds
        parts, slack = column.reshape(len(column), len(low)), _BOUND_SLACK * (high - low)
        if ((parts < low - slack) | (parts > high + slack)).any():
            raise ValueError("actions must be within the bounds")
        if self.dtype.kind != "f" and (parts != np.round(parts)).any():
            raise ValueError("actions must be whole numbers")
        if not self.is_numbered:
            return parts.clip(low, high).astype(self.dtype)
        return np.ravel_multi_index(tuple((parts - low).astype(np.int64).T), self._part_sizes)

    def could_have_recorded(self, column: np.ndarray) -> bool:
        if column.shape[1:] != self.recorded_shape:
            return False
        low, high = (0, self.combinations - 1) if self.is_numbered else self.bounds
        return bool(((column >= low) & (column <= high)).all())

    def places(self, column: np.ndarray) -> np.ndarray:
        """Each head's choice for each recorded action. One between two bins gets a fraction."""
        if self.is_numbered:
            return np.stack(np.unravel_index(column, self.head_sizes), axis=1)
        numbers = np.arange(self.shape[1])
        parts = zip(column.T, self.levels, strict=True)
        return np.stack([np.interp(values, levels, numbers) for values, levels in parts], axis=1)

    def one_hot(self, column: np.ndarray) -> np.ndarray:
        """Each head's nearest choice, in a flat row for each recorded action."""
        is_chosen = self.places(column).round()[..., None] == np.arange(self.shape[1])
        return is_chosen.reshape(len(column), self.count)

    @cached_property
    def middles_and_reaches(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.bounds
        return (low + high) / 2, np.where(high > low, (high - low) / 2, 1)

    def features(self, column: np.ndarray) -> np.ndarray:
        """`Transitions.actions`, for recorded actions."""
        if not self.is_continuous:
            return self.one_hot(column).astype(np.float32)
        middles, reaches = self.middles_and_reaches
        scaled = ((column - middles) / reaches).astype(np.float32)
        return np.concatenate([scaled, scaled * scaled], axis=1)

    def random(self, rng: np.random.Generator, mask: np.ndarray | None = None) -> Action:
        if mask is None:
            return self.recorded([int(rng.integers(size)) for size in self.head_sizes])
        return self.recorded([int(rng.choice(row.nonzero()[0])) for row in mask])

    @cached_property
    def real_choices(self) -> np.ndarray:
        """Those that aren't padding."""
        return np.arange(self.shape[1]) < np.array(self.head_sizes)[:, None]

    def mask(self, given: Any, is_last: bool = False) -> np.ndarray:
        """Which choices are allowed, from a flag for each. ValueError with the cause.

        Where an episode has ended, a head with none gets all.
        """
        if self.is_continuous or self.repeat > 1:
            raise ValueError("continuous and repeated actions can't be masked")
        flags = np.concatenate([np.ravel(x) for x in given]) if type(given) is tuple else given
        flags, size = np.ravel(flags), sum(self.head_sizes)
        if len(flags) != size or not ((flags == 0) | (flags == 1)).all():
            kind = "action" if len(self.head_sizes) == 1 else "value of each part in turn"
            raise ValueError(f"it must be {size} flags of 0 or 1, one for each {kind}")
        mask = np.zeros(self.shape, bool)
        mask[self.real_choices] = flags
        if (is_empty := ~mask.any(axis=1)).any():
            if not is_last:
                raise ValueError("it allows no action, though the episode goes on")
            mask[is_empty] = self.real_choices[is_empty]
        return mask

    def allows(self, mask: np.ndarray, action: Action) -> bool:
        return bool(mask.ravel()[self.one_hot(np.array([action]))[0]].all())
