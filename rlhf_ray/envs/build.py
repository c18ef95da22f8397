"""Make the env that a config names."""

import inspect
import logging
import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from rlhf_ray.config.named import Named, find_object, import_module
from rlhf_ray.config.task import EnvSettings
from rlhf_ray.envs.atari import make_atari
from rlhf_ray.envs.frames import as_rgb
from rlhf_ray.envs.memory import remembered
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.errors import UserError, one_line

EnvSource = EnvSpec | Callable[..., gym.Env]

_RETURNS = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}

logger = logging.getLogger(__name__)


class EnvFacts(NamedTuple):
    """What training must know of an env, without building one."""

    spaces: Spaces
    episode_limit: int
    reward_threshold: float | None
    frames_per_second: float


class Env:
    """A Gymnasium env with encoded observations, numbered actions and checked rewards."""

    def __init__(self, settings: EnvSettings, *, render: bool = False) -> None:
        self.name, self.settings = settings.env, settings
        self.gym_env = _wrapped(_make(find_env(settings.env), settings, render), settings)
        self.spaces = Spaces(self.gym_env.observation_space, self.gym_env.action_space)
        if self.spaces.is_image and isinstance(self.gym_env, gym.wrappers.FrameStackObservation):
            self.spaces = replace(self.spaces, history=self.gym_env.stack_size)
        self.spaces = replace(self.spaces, memory=settings.memory)
        limits = _declared_limits(self.gym_env, settings)
        self._declares_limit = bool(limits)
        self.episode_limit = min(limits, default=settings.fallback_episode_steps)
        spec = self.gym_env.spec
        self.reward_threshold = spec.reward_threshold if spec else None
        if settings.reward_threshold is not None:
            self.reward_threshold = settings.reward_threshold
        self.frames_per_second: float = self.gym_env.metadata.get("render_fps") or 30
        self._needs_reward = settings.uses_env_reward
        self.has_reward = True  # until a step gives None
        self._steps = 0
        self._seen: np.ndarray | None = None

    @property
    def facts(self) -> EnvFacts:
        return EnvFacts(
            self.spaces, self.episode_limit, self.reward_threshold, self.frames_per_second
        )

    def reset(self, seed: int) -> np.ndarray:
        self._steps, self._seen = 0, None
        observation, _ = self._returned("reset", self.gym_env.reset(seed=seed))
        return self._encoded(observation)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool]:
        """Returns the observation, the reward, and whether it terminated or timed out."""
        result = self.gym_env.step(self.spaces.env_actions[action])
        observation, reward, terminated, truncated, _ = self._returned("step", result)
        self._steps += 1
        if self._steps >= self.episode_limit and not (terminated or truncated):
            truncated = True
            if not self._declares_limit:
                _announce_cut(self.name, self.episode_limit)
        timed_out = bool(truncated and not terminated)
        return (
            self._encoded(observation, action),
            self._checked(reward),
            bool(terminated),
            timed_out,
        )

    def render(self) -> np.ndarray:
        """The current picture, as height x width x RGB."""
        drawn = self.gym_env.render() if self.gym_env.render_mode == "rgb_array" else None
        if drawn is None:
            raise UserError(
                f"{self.name} draws no pictures for people to watch: give it "
                "render_mode='rgb_array' and a render(), or use a simulated --teacher."
            )
        try:
            return as_rgb(drawn)
        except ValueError as error:
            raise UserError(
                f"{self.name}'s render() gave {error}: "
                "it must return height x width x RGB, from 0 to 255."
            ) from None

    def close(self) -> None:
        self.gym_env.close()

    def check_unwrapped(self) -> None:
        """A wrapper trips over a wrong return value before it gets here, so look beneath them."""
        bare = self.gym_env.unwrapped
        try:
            self._returned("reset", bare.reset(seed=0))
            self._returned("step", bare.step(bare.action_space.sample()))
        except UserError:
            raise
        except Exception:  # the caller has an error of its own to report
            return

    def _returned(self, method: str, result: Any) -> Any:
        names, is_sequence = _RETURNS[method], isinstance(result, tuple | list)
        if is_sequence and len(result) == len(names) and isinstance(result[-1], dict | None):
            return result
        given = type(result).__name__
        if is_sequence:
            given = f"({', '.join(type(each).__name__ for each in result[:8])})"
        raise UserError(
            f"{self.name}'s {method}() returned {given}: it must return ({', '.join(names)})."
        )

    def _encoded(self, observation: Any, action: int = 0) -> np.ndarray:
        try:
            encoded = self.spaces.encode(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UserError(
                f"{self.name} gave an observation that doesn't fit its observation_space "
                f"({one_line(error)}): fix reset() and step(), or the space."
            ) from None
        if self.spaces.memory:
            encoded = self._seen = remembered(encoded, self.spaces.action_count, self._seen, action)
        return encoded

    def _checked(self, reward: Any) -> float:
        if reward is None:
            if self._needs_reward:
                raise UserError(
                    f"{self.name} gives None as its reward: "
                    "use --preset preferences to learn from rankings alone."
                )
            self.has_reward = False
            return 0.0
        try:
            number = reward if isinstance(reward, float) else np.asarray(reward, float).item()
        except (ValueError, TypeError):
            number = math.nan
        if not math.isfinite(number):
            raise UserError(
                f"{self.name} gave a reward of {' '.join(str(reward).split()):.60}: "
                "its step() must give one finite number."
            )
        return float(number)


def layers(env: gym.Env) -> list[Any]:
    """The wrappers, outermost first, and then the env itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def _declared_limits(env: gym.Env, settings: EnvSettings) -> list[int]:
    """`TimeLimit` keeps its own under the second name, and is in no spec unless the env has one."""
    names = ("max_episode_steps", "_max_episode_steps")
    declared = [getattr(layer, name, None) for layer in layers(env) for name in names]
    declared += [settings.max_episode_steps, env.spec and env.spec.max_episode_steps]
    numbers = [float(each) for each in declared if isinstance(each, Real)]
    return [int(number) for number in numbers if 1 <= number < math.inf]


@cache
def _announce_cut(name: str, steps: int) -> None:
    logger.warning(
        f"An episode was cut off at {steps:,} steps, as {name} declares no limit. "
        "Set max_episode_steps to choose where."
    )


def _quiet_pygame() -> None:
    """It must need no screen, print no banner, and leave Ctrl-C and SIGTERM to us."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")


def with_version(name: str) -> str:
    """An id without a version means the newest, as it does to `gymnasium.make`."""
    _quiet_pygame()
    module, colon, env_id = name.rpartition(":")
    # Gymnasium's "module:Id-v0": importing registers it.
    if colon and env_id in vars(import_module(module, name)):
        return name
    try:
        namespace, bare_id, version = registration.parse_env_id(env_id)
    except gym.error.Error:
        return name
    newest = registration.find_highest_version(namespace, bare_id) if version is None else None
    return name if newest is None else f"{name}-v{newest}"


def find_env(name: str) -> EnvSource:
    """What makes the env of that name, in a form that can be sent to other processes."""
    _quiet_pygame()
    if isinstance(name, Named) or name.startswith("<"):
        return find_object(name, "env")
    _, colon, env_id = with_version(name).rpartition(":")
    if colon and env_id.isidentifier():
        return find_object(name, "env")
    if env_id.startswith("ALE/"):
        return partial(make_atari, env_id)
    try:
        spec = gym.spec(env_id)
        if isinstance(spec.entry_point, str):
            creator: Any = registration.load_env_creator(spec.entry_point)
            return replace(spec, entry_point=creator)
        return spec
    except (gym.error.Error, ImportError) as error:
        if "Box2D" in str(error):  # Gymnasium's own advice needs a compiler
            raise UserError(
                f"{name} needs Box2D, which has no wheel for this machine: install swig and a C++ "
                "compiler, then `pip install box2d-py`. Other envs work without it."
            ) from error
        raise UserError(
            f"Can't find the env {name}: {one_line(error)} "
            "--env takes a Gymnasium id or module:factory. One that a program registered must be "
            "registered again."
        ) from error


def _make(source: EnvSource, settings: EnvSettings, render: bool) -> gym.Env:
    arguments = dict(settings.env_kwargs)
    maker: Any = source.entry_point if isinstance(source, EnvSpec) else source
    try:
        parameters = inspect.signature(maker).parameters.values()
        if render and any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters):
            arguments["render_mode"] = "rgb_array"
        if isinstance(source, EnvSpec):
            return gym.make(source, settings.max_episode_steps, True, **arguments)
        env = source(**arguments)
    except (gym.error.Error, TypeError) as error:
        raise UserError(
            f"Can't make the env {settings.env}: {one_line(error)}. Check --env and env_kwargs."
        ) from error
    if not isinstance(env, gym.Env):
        raise UserError(
            f"{settings.env} returned {type(env).__name__}: it must make a gymnasium.Env."
        )
    return env


def _wrapped(env: gym.Env, settings: EnvSettings) -> gym.Env:
    for entry in settings.wrappers:
        for name, arguments in ({entry: {}} if isinstance(entry, str) else entry).items():
            wrapper = find_object(
                f"gymnasium.wrappers:{name}" if name.isidentifier() else name, "wrappers"
            )
            try:
                env = wrapper(env, **arguments)
            except (gym.error.Error, TypeError, ValueError, AssertionError) as error:
                raise UserError(
                    f"Can't apply the wrapper {name}: {one_line(error)}. Check its arguments."
                ) from error
    return env
