"""Do rankings earn their cost where the env has a reward too?

    python -m benchmarks.joined [TASK...]

With --development it uses four seeds from 1,000. Every teacher is simulated.
"""

import argparse
import math
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.harness import markdown, run_all
from benchmarks.tasks import parking_teacher
from rlhf_ray.episode import Episode
from rlhf_ray.report.tables import comparison_table, results_table, steps_table, verdict_table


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


def parked_share(clip: Episode) -> float:
    return parking_teacher(clip) / 500


_QUICK = {"offline_probe_episodes": 0, "confirm_solved": False}
TASKS: dict[str, dict[str, Any]] = {
    "dense": _QUICK | {"demos": "novice", "teacher": "oracle", "steps": 60_000},
    "sparse-lander": _QUICK
    | {
        "demos": "novice",
        "wrappers": ["benchmarks.joined:PaidForLanding"],
        "reward_threshold": 0.8,
        "teacher": "benchmarks.joined:landing_viewer",
        "steps": 80_000,
    },
    "sparse-car": _QUICK
    | {"env": "MountainCar-v0", "teacher": "benchmarks.joined:climbing_viewer", "steps": 80_000},
    "style": {"env": "CartPole-v1", "teacher": "benchmarks.joined:parked_share", "steps": 80_000},
}
ARMS: dict[str, dict[str, Any]] = {
    "No feedback": {"feedback": "none"},
    "The default": {},
    "Random ranks": {"teacher": "random"},
    "`--feedback bonus`": {"feedback": "bonus"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="|".join(TASKS), default=list(TASKS))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--development", action="store_true")
    options = parser.parse_args()
    seeds = range(1_000, 1_004) if options.development else range(20)
    for task in options.tasks:
        methods = run_all({arm: (TASKS[task] | ARMS[arm], seeds) for arm in options.arms})
        print(f"\n## {task}")
        for make in (verdict_table, results_table, steps_table, comparison_table):
            print(f"\n{markdown(make(methods))}")


if __name__ == "__main__":
    main()
