"""Which keys give which action, for people who play an env."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlhf_ray.envs.actions import Action, Actions
from rlhf_ray.envs.build import Env
from rlhf_ray.errors import UserError, one_line

_KEY = re.compile(r"left|right|up|down|space|[a-z0-9]")


@dataclass(frozen=True)
class Binding:
    keys: tuple[str, ...]  # all of them held together
    action: float  # its number, or the value of a part
    label: str
    part: int | None = None  # the dimension of the action that it sets


@dataclass(frozen=True)
class KeyMap:
    bindings: tuple[Binding, ...]
    # The actions taken in turn while no key is held. With none, the game waits for each key press.
    idle: tuple[int, ...]

    @property
    def is_turn_based(self) -> bool:
        return not self.idle

    def action(self, held: Sequence[str], step: int) -> Action:
        """The action for the keys that are held, oldest first. None means wait.

        The binding with the most keys wins, and of those the one pressed last.
        """
        matching = [binding for binding in self.bindings if set(binding.keys) <= set(held)]
        if matching:
            return max(matching, key=lambda b: (len(b.keys), max(map(held.index, b.keys)))).action
        return self.idle[step % len(self.idle)] if self.idle else None


@dataclass(frozen=True)
class PartKeys:
    """Each key sets one dimension, and those with no key held are at rest."""

    bindings: tuple[Binding, ...]
    actions: Actions
    is_turn_based = False

    def action(self, held: Sequence[str], step: int) -> Action:
        """Of the keys for one dimension, the one pressed last wins."""
        values = np.clip(0.0, *self.actions.bounds)
        matching = [binding for binding in self.bindings if set(binding.keys) <= set(held)]
        for binding in sorted(matching, key=lambda b: (len(b.keys), max(map(held.index, b.keys)))):
            values[binding.part] = binding.action
        return self.actions.from_own(values[None])[0]


def _map(idle: tuple[int, ...], **bindings: tuple[int, str]) -> KeyMap:
    return KeyMap(tuple(Binding((key,), *meaning) for key, meaning in bindings.items()), idle)


_BY_ENV_CLASS = {
    "LunarLander": _map(
        (0,), left=(1, "Tilt left"), up=(2, "Main engine"), right=(3, "Tilt right")
    ),
    # The cart must always be pushed, so hands-off alternates.
    "CartPoleEnv": _map((0, 1), left=(0, "Push left"), right=(1, "Push right")),
    "MountainCarEnv": _map((1,), left=(0, "Drive left"), right=(2, "Drive right")),
    "AcrobotEnv": _map((1,), left=(0, "Swing left"), right=(2, "Swing right")),
    "FrozenLakeEnv": _map((), left=(0, "Left"), up=(3, "Up"), down=(1, "Down"), right=(2, "Right")),
    "CliffWalkingEnv": _map(
        (), left=(3, "Left"), up=(0, "Up"), down=(2, "Down"), right=(1, "Right")
    ),
    "TaxiEnv": _map(
        (),
        left=(3, "West"),
        up=(1, "North"),
        down=(0, "South"),
        right=(2, "East"),
        p=(4, "Pick up"),
        d=(5, "Drop off"),
    ),
    "BlackjackEnv": _map((), h=(1, "Hit"), s=(0, "Stick")),
}

_BY_ENV_CLASS_IF_CONTINUOUS = {
    "LunarLander": (
        Binding(("left",), -1, "Tilt left", 1),
        Binding(("up",), 1, "Main engine", 0),
        Binding(("right",), 1, "Tilt right", 1),
    )
}
# For each dimension in turn: its lowest value, and its highest.
_PAIRS = (("left", "right"), ("down", "up"), "aq", "sw", "de", "fr", "gt", "hy", "ju", "ki", "lo")


def key_map(env: Env, setting: str | None = None) -> KeyMap | PartKeys:
    """The keys that `setting` describes; else the env's usual ones; else number keys."""
    actions = env.spaces.actions.combinations
    if not env.spaces.actions.is_numbered or ":" in (setting or ""):
        bindings = _usual_parts(env) if setting is None else _parse_parts(setting, env)
        return PartKeys(bindings, env.spaces.actions)
    usual = _BY_ENV_CLASS.get(type(env.gym_env.unwrapped).__name__)
    if usual and len({binding.action for binding in usual.bindings} | set(usual.idle)) != actions:
        usual = None  # a wrapper has changed the actions
    if setting is not None:
        return _parse(setting, actions, usual or KeyMap((), (0,)))
    if usual:
        return usual
    if actions > 10:
        raise UserError(
            f"{env.name} has {actions} actions, too many for number keys: "
            "choose keys with --keys, such as --keys left=1,left+up=4,none=0."
        )
    return KeyMap(tuple(Binding((str(n),), n, f"Action {n}") for n in range(actions)), (0,))


def _usual_parts(env: Env) -> tuple[Binding, ...]:
    low, high = env.spaces.actions.bounds
    usual = _BY_ENV_CLASS_IF_CONTINUOUS.get(type(env.gym_env.unwrapped).__name__)
    if usual and env.gym_env.action_space == env.gym_env.unwrapped.action_space:
        return usual
    if len(low) > len(_PAIRS):
        raise UserError(
            f"{env.name}'s actions have {len(low)} dimensions, too many for the usual keys: "
            "choose some with --keys, such as --keys left=0:-1,right=0:1."
        )
    return tuple(
        _part_binding((key,), part, float(value))
        for part, ends in enumerate(zip(low, high, strict=True))
        for key, value in zip(_PAIRS[part], ends, strict=True)
        if value != np.clip(0, *ends)
    )


def _part_binding(keys: tuple[str, ...], part: int, value: float) -> Binding:
    return Binding(keys, value, f"Action {part} at {value:.3g}", part)


def _parse_parts(setting: str, env: Env) -> tuple[Binding, ...]:
    actions, bindings = env.spaces.actions, []
    for entry, keys, meaning in _entries(setting):
        try:
            part, value = meaning.split(":")
            bindings.append(binding := _part_binding(keys, int(part), float(value)))
            if keys == ("none",) or not part.isdecimal() or math.isnan(binding.action):
                raise ValueError
            PartKeys((binding,), actions).action(keys, 0)
        except ValueError, IndexError:
            raise UserError(
                f"--keys can't hold {entry!r}: write KEY=DIMENSION:VALUE, with a dimension from 0 "
                f"to {len(actions.bounds[0]) - 1} and a value of {one_line(actions.space)}."
            ) from None
    return tuple(bindings)


def _parse(setting: str, actions: int, usual: KeyMap) -> KeyMap:
    labels, bindings = {binding.action: binding.label for binding in usual.bindings}, []
    for entry, keys, number in _entries(setting):
        if entry == "none=wait":
            usual = replace(usual, idle=())
        elif not re.fullmatch(r"\d{1,6}", number) or int(number) >= actions:
            raise UserError(f"--keys can't hold {entry!r}: write KEY=N, N from 0 to {actions - 1}.")
        elif keys == ("none",):
            usual = replace(usual, idle=(int(number),))
        else:
            action = int(number)
            bindings.append(Binding(keys, action, labels.get(action, f"Action {action}")))
    if not bindings:
        raise UserError("--keys names no key: write it like left=1,left+up=4,none=0.")
    return replace(usual, bindings=tuple(bindings))


def _entries(setting: str) -> Iterator[tuple[str, tuple[str, ...], str]]:
    """Each one as it was written, its keys, and what follows them."""
    seen = set()
    for entry in setting.lower().replace(" ", "").split(","):
        names, _, meaning = entry.partition("=")
        keys = tuple(names.split("+"))
        if names != "none" and not all(map(_KEY.fullmatch, keys)):
            raise UserError(
                f"--keys can't hold {entry!r}: a key is left, right, up, down, space, "
                "a letter or a digit, and + joins keys."
            )
        if frozenset(keys) in seen:
            raise UserError(f"--keys names {names} twice: keep one.")
        seen.add(frozenset(keys))
        yield entry, keys, meaning
