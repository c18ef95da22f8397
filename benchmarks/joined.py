"""Do rankings earn their cost where the env has a reward too?

    python -m benchmarks.joined [TASK...]

With --development it uses four seeds from 1,000. Every teacher is simulated.
"""

import argparse
import math
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.harness import markdown, run_all
from benchmarks.tasks import parking_teacher
from benchmarks.wishes.envs import arena
from benchmarks.wishes.wish import apart
from rlhf_ray import Config, load_policy
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.episode import Episode
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.methods import Methods
from rlhf_ray.report.statistics import summarise
from rlhf_ray.report.tables import (
    comparison_table,
    results_table,
    spelled,
    steps_table,
    verdict_table,
)

_DOCK = (0.6, 0.5)
SEEDS = range(20, 40)  # the first twenty have shaped the defaults
_UNSEEN = range(2**31, 2**31 + 20)  # seeds


class PaidForLanding(gym.Wrapper):
    """1 for coming to rest between the flags, and nothing else."""

    def step(self, action: Any) -> tuple:
        observation, reward, terminated, *rest = self.env.step(action)
        has_landed = terminated and reward == 100 and abs(observation[0]) < 0.2
        return observation, float(has_landed), terminated, *rest


class CheckedForLanding(PaidForLanding):
    """A ceiling: training gets the lander's own dense reward, and only checks the sparse one."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self._is_check = (seed or 0) >= 2**31
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple:
        return (super() if self._is_check else self.env).step(action)


def landing_viewer(clip: Episode) -> float:
    """How near the pad it ended, how gently and upright it got there, and how soon it landed."""
    x, y, *_, angle = clip.observations[-1, :5].tolist()
    speed = float(np.hypot(*clip.observations[max(0, len(clip) - 2), 2:4]))
    is_at_rest = clip.terminated and speed < 0.05
    ending = 2 - len(clip) / 1_000 if is_at_rest else -0.5 * clip.terminated
    return ending - math.hypot(x, y) - speed - abs(angle)


def climbing_viewer(clip: Episode) -> float:
    """How high the car got on the right, and how soon it reached the flag."""
    return float(clip.observations[:, 0].max() + 1 - len(clip) / 200)


class Docking(gym.Wrapper):
    """The wishes' puck gets 1 for all but stopping at one spot, and nothing else."""

    def step(self, action: Any) -> tuple:
        observation, _, _, *rest = self.env.step(action)
        has_docked = apart(observation, *_DOCK) < 0.1 and math.hypot(*observation[2:4]) < 0.2
        return observation, float(has_docked), has_docked, *rest


def docking() -> gym.Env:
    return Docking(arena(None, wanderers=0))


def docking_viewer(clip: Episode) -> float:
    """How near the spot it ended, and how soon it docked."""
    return 1 - len(clip) / 100 - apart(clip.observations[-1], *_DOCK)


def parked_share(clip: Episode) -> float:
    return parking_teacher(clip) / 500


_QUICK = {"offline_probe_episodes": 0, "confirm_solved": False}
_SPARSE = _QUICK | {"steps": 80_000, "max_queries": 10}
TASKS: dict[str, dict[str, Any]] = {
    "dense": _QUICK | {"demos": "novice", "teacher": "oracle", "steps": 60_000},
    "sparse-lander": _SPARSE
    | {
        "demos": "novice",
        "wrappers": ["benchmarks.joined:PaidForLanding"],
        "reward_threshold": 0.8,
        "teacher": "benchmarks.joined:landing_viewer",
    },
    "sparse-car": _SPARSE
    | {"env": "MountainCar-v0", "teacher": "benchmarks.joined:climbing_viewer"},
    "sparse-dock": _SPARSE
    | {
        "env": "benchmarks.joined:docking",
        "reward_threshold": 0.9,
        "teacher": "benchmarks.joined:docking_viewer",
    },
    "style": {"env": "CartPole-v1", "teacher": "benchmarks.joined:parked_share", "steps": 80_000},
}
_ALONE = {"feedback": "none", "max_queries": None}
ARMS: dict[str, dict[str, Any]] = {
    "No feedback": _ALONE,
    "The default": {},
    "Random ranks": {"teacher": "random"},
}
OWN_ARMS: dict[str, dict[str, dict[str, Any]]] = {
    "dense": {"A viewer of the ending": {"teacher": "benchmarks.joined:landing_viewer"}},
    "sparse-lander": {
        "Handed the dense reward": _ALONE | {"wrappers": ["benchmarks.joined:CheckedForLanding"]}
    },
    "style": {
        "Handed the style": _ALONE
        | {"env": "benchmarks.tasks:parking_cartpole", "reward_threshold": 1e9}
    },
}


def rows(task: str, seeds: range) -> dict[str, tuple[dict[str, Any], range]]:
    arms = ARMS | OWN_ARMS.get(task, {})
    return {arm: (TASKS[task] | changes, seeds) for arm, changes in arms.items()}


def print_style(methods: Methods) -> None:
    """Its gain runs from no feedback (0) to the trainer handed the style as its reward (1)."""
    scores = {
        arm: np.array([parked_score(record) for record in records])
        for arm, records in methods.items()
    }
    floor, ceiling = (np.median(scores[arm]) for arm in ("No feedback", "Handed the style"))
    for arm, records in methods.items():
        gains = (scores[arm] - floor) / (ceiling - floor)
        solved = sum(record.summary["score"] >= 475 for record in records)
        print(
            f"{arm}: gain {spelled(summarise(gains), '.2f')}, median {np.median(gains):.2f}, "
            f"lowest {gains.min():.2f}; {solved} of {len(records)} score 475 or more"
        )


def parked_score(record: RunResult) -> float:
    """Only a run whose teacher has the wish records it."""
    if record.summary["teacher_score"] is not None:
        return record.summary["teacher_score"]
    policy = load_policy(record.path)
    with closing(Env(Config(env="CartPole-v1"))) as env:
        return float(np.mean([parked_share(play_episode(env, policy.choose, s)) for s in _UNSEEN]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="|".join(TASKS), default=list(TASKS))
    parser.add_argument("--development", action="store_true")
    options = parser.parse_args()
    seeds = range(1_000, 1_004) if options.development else SEEDS
    for task in options.tasks:
        methods = run_all(rows(task, seeds))
        print(f"\n## {task}")
        for make in (verdict_table, results_table, steps_table, comparison_table):
            print(f"\n{markdown(make(methods))}")
        if task == "style":
            print_style(methods)


if __name__ == "__main__":
    main()
