"""The wishes that defaults may be tuned on, with seeds from 1,000."""

import math
from functools import partial
from typing import Any

from benchmarks.wishes import envs
from benchmarks.wishes.wish import Step, Wish, apart, clamp, near

_FIRST_STOP, _SECOND_STOP = (0.6, 0.5), (-0.5, -0.2)
_LINE = 1.0
_cartpole = partial(envs.registered, "CartPole-v1", 200)


def _hover(step: Step) -> float:
    return near(apart(step.after, 0.3, 0.8), 0.35)


def _follow(step: Step) -> float:
    return near(apart(step.after, *step.after[4:6]), 0.35)


def _chase(view: list[float], notes: dict[str, Any]) -> int:
    return envs.push_to(view, *view[4:6])


def _circle(step: Step) -> float:
    """The angle gained about the centre, which counts most on the ring."""
    (x0, y0), (x1, y1) = step.before[:2], step.after[:2]
    angle = math.atan2(x0 * y1 - y0 * x1, x0 * x1 + y0 * y1)
    return clamp(angle / 0.12) * near(math.hypot(x1, y1) - 0.6, 0.25)


def _orbit(view: list[float], notes: dict[str, Any]) -> int:
    radius = math.hypot(*view[:2]) + 1e-6
    x, y, outwards = view[0] / radius, view[1] / radius, 4 * (0.6 - radius) - 0.2
    return envs.push_towards(view, outwards * x - 0.8 * y, outwards * y + 0.8 * x)


def _cruise(step: Step) -> float:
    return near(math.hypot(*step.after[2:4]) - 0.55, 0.12)


def _right_bin(view: list[float], notes: dict[str, Any]) -> int:
    size, shade, _ = view
    return 0 if size < 0.35 else 1 if shade < 0.5 else 2


def _sort(step: Step) -> float:
    return float(step.action == _right_bin(step.before, step.notes))


def _up_to_the_line(step: Step) -> float:
    short = _LINE - step.after[0]
    return -1.0 if short < 0 else near(short, 0.5)


def _balance_at(place: float, view: list[float], notes: dict[str, Any]) -> int:
    x, speed, angle, turning = view[:4]
    return int(0.6 * (x - place) + 0.9 * speed + 10 * angle + 1.8 * turning > 0)


def _steady(step: Step) -> float:
    has_switched = step.notes.get("action", step.action) != step.action
    step.notes["action"] = step.action
    return near(step.after[2], 0.2) * (-0.5 if has_switched else 1.0)


def _balance_lazily(view: list[float], notes: dict[str, Any]) -> int:
    x, speed, angle, turning = view[:4]
    lean = 0.3 * x + 0.6 * speed + 10 * angle + 1.8 * turning
    if abs(lean) > 0.9 or not notes:
        notes["action"] = int(lean > 0)
    return notes["action"]


def _errand(step: Step) -> float:
    if apart(step.after, *_FIRST_STOP) < 0.3:
        step.notes["has_been"] = True
    if step.notes:
        return 0.3 + 0.7 * near(apart(step.after, *_SECOND_STOP), 0.4)
    return 0.2 * near(apart(step.after, *_FIRST_STOP), 0.6)


def _run_the_errand(view: list[float], notes: dict[str, Any]) -> int:
    if apart(view, *_FIRST_STOP) < 0.3:
        notes["has_been"] = True
    return envs.push_to(view, *(_SECOND_STOP if notes else _FIRST_STOP))


def _there_and_back(step: Step) -> float:
    if step.after[0] > 0.8:
        step.notes["has_been"] = True
    if step.notes:
        return 0.3 + 0.7 * near(apart(step.after, *_SECOND_STOP), 0.4)
    return 0.2 * near(step.after[0] - 0.8, 0.6)


def _go_and_return(view: list[float], notes: dict[str, Any]) -> int:
    if view[0] > 0.8:
        notes["has_been"] = True
    return envs.push_to(view, *(_SECOND_STOP if notes else (1.0, _SECOND_STOP[1])))


def _pace(step: Step) -> float:
    """Only a step forward along the top wall counts in full."""
    return (step.after[:2] != step.before[:2]) * near(step.after[1] - 1, 0.7)


def _walk_the_wall(view: list[float], notes: dict[str, Any]) -> int:
    if view[0] in (1, 4):
        notes["way"] = 1 if view[0] == 1 else -1
    x, y = [0, -1] if view[1] > 1 else [notes.get("way", view[2] or 1), 0]
    return 2 if view[2:4] == [x, y] else int(view[2] * y - view[3] * x > 0)


WISHES = (
    Wish(
        "hover",
        "be at a place",
        "Hover above the right-hand flag.",
        partial(envs.registered, "LunarLander-v3", 300),
        _hover,
    ),
    Wish("follow", "follow another object", "Stay on the red ball.", envs.arena, _follow, _chase),
    Wish(
        "circle",
        "go round",
        "Go round the middle anticlockwise, a little over half way to the walls.",
        envs.arena,
        _circle,
        _orbit,
    ),
    Wish(
        "cruise", "hold a speed", "Keep to about half speed, in any direction.", envs.arena, _cruise
    ),
    Wish(
        "sort",
        "the right action for the state",
        "Small parcels go left. Of the rest, dark ones go in the middle and pale ones right.",
        envs.belt,
        _sort,
        _right_bin,
    ),
    Wish(
        "up-to-the-line",
        "reach, but never overshoot",
        "Keep the pole up, and bring the cart close to x = 1 without passing it.",
        _cartpole,
        _up_to_the_line,
        partial(_balance_at, 0.9),
    ),
    Wish(
        "pace",
        "a style on top of a task",
        "Keep walking, and keep to the top wall.",
        envs.grid_room,
        _pace,
        _walk_the_wall,
    ),
    Wish(
        "steady",
        "don't jitter",
        "Keep the pole up, and change the direction of push as seldom as you can.",
        _cartpole,
        _steady,
        _balance_lazily,
        memory=True,
    ),
    Wish(
        "errand",
        "first this, then that",
        "Go to the upper right, and then wait left of the middle.",
        envs.arena,
        _errand,
        _run_the_errand,
        memory=True,
    ),
    Wish(
        "there-and-back",
        "first this, then that",
        "Go to the right-hand wall, and then wait left of the middle.",
        envs.arena,
        _there_and_back,
        _go_and_return,
        memory=True,
    ),
    Wish(
        "crowd",
        "56 numbers, most of them irrelevant",
        "Stay on the red ball, and ignore the grey ones.",
        partial(envs.arena, wanderers=26),
        _follow,
        _chase,
    ),
)
