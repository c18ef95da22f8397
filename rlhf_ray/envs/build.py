"""Make the env that a config names."""

import importlib
import inspect
import math
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlhf_ray.config import Config
from rlhf_ray.envs.atari import make_atari
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.errors import UserError, one_line

# For envs that set no limit of their own, so that an episode always ends.
DEFAULT_EPISODE_LIMIT = 2_000

EnvSource = EnvSpec | Callable[..., gym.Env]


class Env:
    """A Gymnasium env with encoded observations, numbered actions and checked rewards."""

    def __init__(
        self, config: Config, *, render: bool = False, source: EnvSource | None = None
    ) -> None:
        self.name = config.env
        self.gym_env = _wrapped(_make(source or find_env(config.env), config, render), config)
        self.spaces = Spaces(self.gym_env.observation_space, self.gym_env.action_space)
        if self.spaces.is_image and isinstance(self.gym_env, gym.wrappers.FrameStackObservation):
            self.spaces = replace(self.spaces, history=self.gym_env.stack_size)
        spec = self.gym_env.spec
        own_limit = spec.max_episode_steps if spec else None
        self.episode_limit = config.max_episode_steps or own_limit or DEFAULT_EPISODE_LIMIT
        self.reward_threshold = spec.reward_threshold if spec else None
        if config.reward_threshold is not None:
            self.reward_threshold = config.reward_threshold
        self.frames_per_second: float = self.gym_env.metadata.get("render_fps") or 30
        self._needs_reward = config.uses_env_reward
        self.has_reward = True  # until a step gives None
        self._steps = 0

    def reset(self, seed: int) -> np.ndarray:
        self._steps = 0
        return self.spaces.encode(self.gym_env.reset(seed=seed)[0])

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool]:
        """Returns the observation, the reward, and whether it terminated or timed out."""
        observation, reward, terminated, truncated, _ = self.gym_env.step(
            self.spaces.env_actions[action]
        )
        self._steps += 1
        timed_out = not terminated and bool(truncated or self._steps >= self.episode_limit)
        return self.spaces.encode(observation), self._checked(reward), bool(terminated), timed_out

    def render(self) -> np.ndarray:
        """The current picture, as height x width x RGB."""
        frame = self.gym_env.render() if self.gym_env.render_mode == "rgb_array" else None
        if not isinstance(frame, np.ndarray):
            raise UserError(
                f"{self.name} draws no pictures for people to watch: "
                "give it render_mode='rgb_array', or use a simulated --teacher."
            )
        return frame

    def close(self) -> None:
        self.gym_env.close()

    def _checked(self, reward: Any) -> float:
        if reward is None:
            if self._needs_reward:
                raise UserError(
                    f"{self.name} gives None as its reward: "
                    "use --preset preferences to learn from rankings alone."
                )
            self.has_reward = False
            return 0.0
        if not math.isfinite(reward):
            raise UserError(f"{self.name} gave a reward of {reward}: fix the env's step().")
        return float(reward)


def import_object(reference: str) -> Any:
    """What `module:name` refers to. The current folder is searched too."""
    module_name, _, name = reference.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module_name), name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise UserError(
            f"Can't load {reference}: {error}. Run from the module's folder, or install it."
        ) from error


def find_env(name: str) -> EnvSource:
    """What makes the env of that name, in a form that can be sent to other processes."""
    # pygame must need no screen, print no banner, and leave Ctrl-C and SIGTERM to us.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    module, colon, env_id = name.rpartition(":")
    if colon and env_id.isidentifier():
        return import_object(name)
    if colon:
        import_object(f"{module}:__name__")  # Gymnasium's "module:Id-v0": importing registers it
    if env_id.startswith("ALE/"):
        return partial(make_atari, env_id)
    try:
        spec = gym.spec(env_id)
        if isinstance(spec.entry_point, str):
            creator: Any = load_env_creator(spec.entry_point)
            return replace(spec, entry_point=creator)
        return spec
    except (gym.error.Error, ImportError) as error:
        raise UserError(
            f"Can't find the env {name}: {one_line(error)} "
            "--env takes a Gymnasium id or module:factory."
        ) from error


def _make(source: EnvSource, config: Config, render: bool) -> gym.Env:
    arguments = dict(config.env_kwargs)
    maker: Any = source.entry_point if isinstance(source, EnvSpec) else source
    try:
        parameters = inspect.signature(maker).parameters.values()
        if render and any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters):
            arguments["render_mode"] = "rgb_array"
        if isinstance(source, EnvSpec):
            return gym.make(source, config.max_episode_steps, True, **arguments)
        env = source(**arguments)
    except (gym.error.Error, TypeError) as error:
        raise UserError(
            f"Can't make the env {config.env}: {one_line(error)}. Check --env and env_kwargs."
        ) from error
    if not isinstance(env, gym.Env):
        raise UserError(
            f"{config.env} returned {type(env).__name__}: it must make a gymnasium.Env."
        )
    return env


def _wrapped(env: gym.Env, config: Config) -> gym.Env:
    for entry in config.wrappers:
        for name, arguments in ({entry: {}} if isinstance(entry, str) else entry).items():
            wrapper = import_object(name if ":" in name else f"gymnasium.wrappers:{name}")
            try:
                env = wrapper(env, **arguments)
            except (gym.error.Error, TypeError, ValueError, AssertionError) as error:
                raise UserError(
                    f"Can't apply the wrapper {name}: {one_line(error)}. Check its arguments."
                ) from error
    return env
