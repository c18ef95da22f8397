"""The wishes as settings for a run, and the anchors that gain is measured between."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.wishes import development, set_aside
from benchmarks.wishes.wish import Judged, Wish
from rlhf_ray.episode import Episode

WISHES = {wish.name: wish for wish in (*development.WISHES, *set_aside.WISHES)}
LANDER = {
    "preset": "preferences",
    "demos": "novice",
    "teacher": "benchmarks.wishes.suite:ending_teacher",
    "max_queries": 6,
    "offline_probe_episodes": 0,
}
_ANCHOR_EPISODES = 200


def make(wish: str, noisy: bool = True, render_mode: str | None = None) -> gym.Env:
    return Judged(WISHES[wish], noisy, render_mode)


def taught(wish: Wish) -> dict[str, Any]:
    """From 20 rankings. The oracle reads the merit as a viewer misjudged it."""
    return {
        "preset": "preferences",
        "env": "benchmarks.wishes.suite:make",
        "env_kwargs": {"wish": wish.name},
        "memory": wish.memory,
        "reward_threshold": 1e9,  # so that no check is played in full
        "teacher": "oracle",
        "max_queries": 20,
        "offline_probe_episodes": 0,
    }


def handed(wish: Wish) -> dict[str, Any]:
    """The same trainer and steps, with the exact merit as its reward."""
    exact = {"wish": wish.name, "noisy": False}
    return taught(wish) | {"env_kwargs": exact, "feedback": "none", "env_reward_weight": 1}


def mean_merit(wish: Wish, act: Callable[[list[float], dict[str, Any]], int]) -> float:
    total = 0.0
    with closing(Judged(wish, noisy=False)) as env:
        for seed in range(_ANCHOR_EPISODES):
            observation, notes, ends = env.reset(seed=seed)[0], {}, [False]
            while not any(ends):
                observation, merit, *ends, _ = env.step(act(observation.tolist(), notes))
                total += merit
    return total / _ANCHOR_EPISODES


def random_merit(wish: Wish) -> float:
    with closing(wish.make_env(None)) as env:
        actions = env.action_space
    actions.seed(0)
    return mean_merit(wish, lambda *_: int(actions.sample()))


def scripted_merit(wish: Wish) -> float:
    return mean_merit(wish, wish.script) if wish.script else -np.inf


def ending_teacher(clip: Episode) -> float:
    """For the lander: a simulated viewer who sees only how it ended, where, and how soon."""
    x = float(clip.observations[-1][0])
    # The env's last reward says whether it came to rest. A hard crash can also leave it still.
    has_landed = bool(clip.terminated and clip.rewards[-1] > 0)
    outcome = 2.0 if has_landed else 0.0 if clip.terminated else 1.0
    return outcome - min(abs(x), 1.0) - has_landed * len(clip) / 1_000
