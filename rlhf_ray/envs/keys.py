"""Which keys give which action, for people who play an env."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rlhf_ray.envs.build import Env
from rlhf_ray.errors import UserError

_KEY = re.compile(r"left|right|up|down|space|[a-z0-9]")


@dataclass(frozen=True)
class Binding:
    keys: tuple[str, ...]  # all of them held together
    action: int
    label: str


@dataclass(frozen=True)
class KeyMap:
    bindings: tuple[Binding, ...]
    # The actions taken in turn while no key is held. With none, the game waits for each key press.
    idle: tuple[int, ...]

    @property
    def is_turn_based(self) -> bool:
        return not self.idle

    def action(self, held: Sequence[str], step: int) -> int | None:
        """The action for the keys that are held, oldest first. None means wait.

        The binding with the most keys wins, and of those the one pressed last.
        """
        matching = [binding for binding in self.bindings if set(binding.keys) <= set(held)]
        if matching:
            return max(matching, key=lambda b: (len(b.keys), max(map(held.index, b.keys)))).action
        return self.idle[step % len(self.idle)] if self.idle else None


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


def key_map(env: Env, setting: str | None = None) -> KeyMap:
    """The keys that `setting` describes; else the env's usual ones; else number keys."""
    actions = env.spaces.action_count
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


def _parse(setting: str, actions: int, usual: KeyMap) -> KeyMap:
    labels = {binding.action: binding.label for binding in usual.bindings}
    bindings: dict[frozenset[str], Binding] = {}
    for entry in setting.lower().replace(" ", "").split(","):
        names, _, number = entry.partition("=")
        keys = tuple(names.split("+"))
        if entry == "none=wait":
            usual = replace(usual, idle=())
        elif not re.fullmatch(r"\d{1,6}", number) or int(number) >= actions:
            raise UserError(f"--keys can't hold {entry!r}: write KEY=N, N from 0 to {actions - 1}.")
        elif names == "none":
            usual = replace(usual, idle=(int(number),))
        elif not all(map(_KEY.fullmatch, keys)):
            raise UserError(
                f"--keys can't hold {entry!r}: a key is left, right, up, down, space, "
                "a letter or a digit, and + joins keys."
            )
        elif frozenset(keys) in bindings:
            raise UserError(f"--keys names {names} twice: keep one.")
        else:
            action = int(number)
            label = labels.get(action, f"Action {action}")
            bindings[frozenset(keys)] = Binding(keys, action, label)
    if not bindings:
        raise UserError("--keys names no key: write it like left=1,left+up=4,none=0.")
    return replace(usual, bindings=tuple(bindings.values()))
