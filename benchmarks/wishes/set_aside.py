"""Wishes for the final table alone. Nothing may be tuned on them."""

from functools import partial
from typing import Any

from benchmarks.wishes import envs
from benchmarks.wishes.wish import Step, Wish, apart, clamp, near


def _keep_clear(step: Step) -> float:
    return clamp(apart(step.after, *step.after[4:6]) / 1.4, 0, 1) ** 2


def _flee(view: list[float], notes: dict[str, Any]) -> int:
    return envs.push_to(view, -1 if view[4] > 0 else 1, -1 if view[5] > 0 else 1)


def _short_of_the_flag(step: Step) -> float:
    return -20.0 if step.terminated else near(step.after[0] - 0.45, 0.35)


def _thrifty(step: Step) -> float:
    height = (1 + step.after[0]) / 2
    return height**3 - 0.25 * (step.action != 1)


def _fly_low(step: Step) -> float:
    clearance = envs.gap_ahead(step.after)[1] - step.after[9]
    return 0.0 if step.terminated else 0.4 + 0.6 * near(clearance - 0.07, 0.06)


def _flap_late(view: list[float], notes: dict[str, Any]) -> int:
    return int(view[9] > envs.gap_ahead(view)[1] - 0.07)


def _corner_then_goal(step: Step) -> float:
    """The goal, at the bottom right, ends the episode. Each step before that costs a little."""
    if step.after[:2] == [1, 4] and not step.notes:
        step.notes["has_been"] = True
        return 10.0
    return (20.0 if step.notes else -10.0) if step.terminated else -0.2


def _walk_the_errand(view: list[float], notes: dict[str, Any]) -> int:
    if view[:2] == [1, 4]:
        notes["has_been"] = True
    x, y = [1, 0] if notes else [-1, 0] if view[0] > 1 else [0, 1]
    return 2 if view[2:4] == [x, y] else int(view[2] * y - view[3] * x > 0)


WISHES = (
    Wish(
        "keep-clear",
        "keep clear of another object",
        "Stay well away from the red ball.",
        envs.arena,
        _keep_clear,
        _flee,
    ),
    Wish(
        "short-of-the-flag",
        "reach, but never overshoot",
        "Spend time high on the right-hand hill, but never touch the flag.",
        partial(envs.registered, "MountainCar-v0", 200),
        _short_of_the_flag,
    ),
    Wish(
        "thrifty",
        "a trade-off",
        "Hold the pendulum up, and use the motor as little as you can.",
        envs.pendulum,
        _thrifty,
    ),
    Wish(
        "fly-low",
        "a style on top of a task",
        "Get through the pipes, skimming the bottom of each gap.",
        envs.flappy_bird,
        _fly_low,
        _flap_late,
    ),
    Wish(
        "corner-then-goal",
        "first this, then that",
        "Visit the bottom left corner, and then hurry to the green square.",
        envs.grid_room,
        _corner_then_goal,
        _walk_the_errand,
        memory=True,
    ),
)
