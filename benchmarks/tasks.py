"""Envs and teachers for the benchmarks."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from examples import hover
from rlhf_ray.episode import Episode

HOVER_STEPS = 300


class Paid(gym.Wrapper):
    """Pays a function of each observation in place of the env's reward."""

    def __init__(self, env: gym.Env, pay: Callable[[np.ndarray], Any]) -> None:
        super().__init__(env)
        self._pay = pay

    def step(self, action: Any) -> tuple:
        observation, _, *rest = self.env.step(action)
        return observation, float(self._pay(observation)), *rest


def parking(observations: np.ndarray) -> np.ndarray:
    """For CartPole: 1 with the cart at x = 1, falling towards 0 away from it."""
    return np.exp(-2 * np.abs(observations[..., 0] - 1))


def parking_teacher(clip: Episode) -> float:
    return float(parking(clip.observations[1:]).sum())


def hovering_lander() -> gym.Env:
    return Paid(gym.make("LunarLander-v3", HOVER_STEPS, True), hover.closeness)


def parking_cartpole() -> gym.Env:
    return Paid(gym.make("CartPole-v1", None, True), parking)


def constant(task: str, reward: float) -> gym.Env:
    """A control: that task with the same reward at every step."""
    return Paid(TASKS[task](), lambda _: reward)


class _Endless(gym.Wrapper):
    def step(self, action: Any) -> tuple:
        observation, reward, _, _, info = self.env.step(action)
        return observation, reward, False, False, info


def endless_lander(render_mode: str | None = None) -> gym.Env:
    """Its episodes run to the limit, so that clips have a known length."""
    return _Endless(gym.make("LunarLander-v3", None, True, render_mode=render_mode))


def sleepy() -> gym.Env:
    """Stands in for a slow simulator."""
    return Paid(gym.make("CartPole-v1", None, True), lambda _: time.sleep(0.005) or 1)


TASKS = {
    "lander": lambda: gym.make("LunarLander-v3", None, True),
    "hover": hovering_lander,
    "park": parking_cartpole,
}
