"""The envs that the wishes are about. Each gives a vector and has a few discrete actions."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation

from benchmarks.wishes.wish import clamp

_PIXELS = 160
_PUSHES = ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))


def _picture(discs: list[tuple[float, float, float, tuple[int, int, int]]]) -> np.ndarray:
    """Discs, each with its x, y, radius and colour, on a square from -1.1 to 1.1."""
    xs = np.linspace(-1.1, 1.1, _PIXELS)
    picture = np.full((_PIXELS, _PIXELS, 3), 245, np.uint8)
    for x, y, radius, colour in discs:
        picture[np.hypot(xs - x, xs[::-1, None] - y) < radius] = colour
    return picture


class Arena(gym.Env):
    """A puck is pushed about a square, in which other things wander.

    It observes its x, y and velocity, and then each wanderer's x and y. The first is drawn red.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}

    def __init__(self, wanderers: int, render_mode: str | None = None) -> None:
        self.observation_space = Box(-1, 1, (4 + 2 * wanderers,))
        self.action_space = Discrete(len(_PUSHES))
        self.render_mode, self._wanderers = render_mode, wanderers

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self._puck = [*self.np_random.uniform(-0.8, 0.8, 2).tolist(), 0.0, 0.0]
        # Each coordinate of a wanderer swings at a pace of its own.
        self._phases = self.np_random.uniform(0, math.tau, 2 * self._wanderers)
        self._paces = self.np_random.uniform(0.02, 0.06, 2 * self._wanderers)
        return self._observe(), {}

    def step(self, action: Any) -> tuple:
        puck = self._puck
        for axis, push in enumerate(_PUSHES[action]):
            velocity = 0.8 * puck[axis + 2] + 0.2 * push
            place = puck[axis] + 0.12 * velocity
            puck[axis], puck[axis + 2] = clamp(place), velocity if abs(place) < 1 else 0.0
        self._phases += self._paces
        return self._observe(), 0.0, False, False, {}

    def _observe(self) -> np.ndarray:
        return np.concatenate([self._puck, 0.8 * np.sin(self._phases)], dtype=np.float32)

    def render(self) -> np.ndarray:
        puck, _, *others = self._observe().reshape(-1, 2).tolist()
        discs = [(x, y, 0.03, (190, 190, 190)) for x, y in others[1:]]
        discs += [(x, y, 0.07, (210, 50, 40)) for x, y in others[:1]]
        return _picture([*discs, (puck[0], puck[1], 0.06, (30, 90, 200))])


def push_towards(view: list[float], vx: float, vy: float) -> int:
    """The push that brings the puck nearest to that velocity."""
    misses = [
        math.hypot(0.8 * view[2] + 0.2 * x - vx, 0.8 * view[3] + 0.2 * y - vy) for x, y in _PUSHES
    ]
    return misses.index(min(misses))


def push_to(view: list[float], x: float, y: float) -> int:
    return push_towards(view, 4 * (x - view[0]), 4 * (y - view[1]))


class Belt(gym.Env):
    """Parcels come one at a time, each to go in one of three bins.

    It observes the parcel's size, its shade, and where it lies across the belt.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space, self.action_space = Box(0, 1, (3,)), Discrete(3)
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self._parcel, self._binned = self.np_random.random(3, np.float32), []
        return self._parcel, {}

    def step(self, action: Any) -> tuple:
        self._binned = [self._disc(0.7 * (action - 1), -0.6)]
        self._parcel = self.np_random.random(3, np.float32)
        return self._parcel, 0.0, False, False, {}

    def _disc(self, x: float, y: float) -> tuple:
        size, shade, _ = self._parcel.tolist()
        return x, y, 0.05 + 0.2 * size, (int(200 * shade),) * 3

    def render(self) -> np.ndarray:
        bins = [(x, -0.6, 0.32, (240, 210, 150)) for x in (-0.7, 0.0, 0.7)]
        return _picture([*bins, *self._binned, self._disc(float(self._parcel[2]) - 0.5, 0.5)])


def arena(render_mode: str | None, wanderers: int = 1) -> gym.Env:
    return TimeLimit(Arena(wanderers, render_mode), 100)


def belt(render_mode: str | None) -> gym.Env:
    return TimeLimit(Belt(render_mode), 20)


def registered(name: str, steps: int, render_mode: str | None, **arguments: Any) -> gym.Env:
    return gym.make(name, steps, True, render_mode=render_mode, **arguments)


def pendulum(render_mode: str | None) -> gym.Env:
    """Full torque either way, or none."""
    env = registered("Pendulum-v1", 150, render_mode)
    return TransformAction(env, lambda action: np.array([2.0 * (action - 1)]), Discrete(3))


def flappy_bird(render_mode: str | None) -> gym.Env:
    return registered("flappy_bird_gymnasium:FlappyBird-v0", 200, render_mode, use_lidar=False)


def gap_ahead(view: list[float]) -> tuple[float, float]:
    """The top and bottom of the first gap that the bird has not cleared. Down is positive."""
    pipe = 0 if view[0] > 0.02 else 3
    return (view[pipe + 1], view[pipe + 2]) if view[pipe] < 1 else (0.3, 0.5)


def grid_room(render_mode: str | None) -> gym.Env:
    """MiniGrid's empty room as a viewer sees it: the agent's column, row and heading."""
    env = registered("minigrid:MiniGrid-Empty-Random-6x6-v0", 40, render_mode, agent_view_size=3)
    room: Any = env.unwrapped

    def view(_: Any) -> np.ndarray:
        return np.array([*room.agent_pos, *room.dir_vec], np.float32)

    moves = TransformAction(env, lambda action: action, Discrete(3))
    return TransformObservation(moves, view, Box(-1, 5, (4,)))
