"""A wish, and the wrapper that judges play by it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

# A viewer misjudges each episode by about this share of its merit, and of full marks.
RELATIVE_ERROR = 0.05
ABSOLUTE_ERROR = 0.01


class Step(NamedTuple):
    """What a viewer sees of one step."""

    before: list[float]
    action: int
    after: list[float]
    terminated: bool
    notes: dict[str, Any]  # what the viewer remembers of this episode


@dataclass(frozen=True)
class Wish:
    name: str
    kind: str
    words: str  # what a person would be told
    make_env: Callable[[str | None], gym.Env]  # from a render mode
    merit: Callable[[Step], float]  # 1 is full marks
    script: Callable[[list[float], dict[str, Any]], int] | None = None  # from a view and its notes
    memory: bool = False


def near(distance: float, reach: float) -> float:
    """1 at no distance, a half at `reach`, and little beyond."""
    return 1 / (1 + (distance / reach) ** 2)


def clamp(value: float, low: float = -1.0, high: float = 1.0) -> float:
    return min(high, max(low, value))


def apart(view: list[float], x: float, y: float) -> float:
    """How far the first two numbers are from a point."""
    return math.hypot(view[0] - x, view[1] - y)


class Judged(gym.Wrapper):
    """Pays a wish's merit in place of the env's reward, for the simulated teachers to read.

    A run from rankings alone gives that reward no weight. With `noisy`, each episode is misjudged
    at its end, each in its own way even from the same start. The errors have mean zero.
    """

    def __init__(self, wish: Wish, noisy: bool, render_mode: str | None = None) -> None:
        super().__init__(wish.make_env(render_mode))
        self._merit, self._noisy = wish.merit, noisy

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        observation, info = self.env.reset(seed=seed, options=options)
        self._view, self._notes, self._seed = observation.tolist(), {}, seed or 0
        self._actions, self._total = [], 0.0
        return observation, info

    def step(self, action: Any) -> tuple:
        observation, _, terminated, truncated, info = self.env.step(action)
        before, self._view = self._view, observation.tolist()
        merit = self._merit(Step(before, int(action), self._view, terminated, self._notes))
        self._actions.append(int(action))
        self._total += merit
        if self._noisy and (terminated or truncated):
            sizes = RELATIVE_ERROR * self._total, ABSOLUTE_ERROR * len(self._actions)
            merit += np.random.default_rng([self._seed, *self._actions]).standard_normal(2) @ sizes
        return observation, merit, terminated, truncated, info
