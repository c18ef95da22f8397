"""Find and make the Gymnasium env that a config names."""

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from rlhf_ray.config.named import Named, find_object, import_module
from rlhf_ray.config.task import EnvSettings
from rlhf_ray.envs.atari import make_atari
from rlhf_ray.envs.mujoco import (
    DM_CONTROL,
    choose_renderer,
    make_dm_control,
    missing_extra,
)
from rlhf_ray.errors import UserError, one_line

EnvSource = EnvSpec | Callable[..., gym.Env]


def make_env(settings: EnvSettings, render: bool) -> gym.Env:
    return _wrapped(_make(find_env(settings.env), settings, render), settings)


def _without_a_screen() -> None:
    """Pygame must also print no banner, and leave Ctrl-C and SIGTERM to us."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    choose_renderer()


def with_version(name: str) -> str:
    """An id without a version means the newest, as it does to `gymnasium.make`."""
    _without_a_screen()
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
    _without_a_screen()
    if isinstance(name, Named) or name.startswith("<"):
        return find_object(name, "env")
    _, colon, env_id = with_version(name).rpartition(":")
    if colon and env_id.isidentifier():
        return find_object(name, "env")
    if env_id.startswith("ALE/"):
        return partial(make_atari, env_id)
    if env_id.startswith(DM_CONTROL):
        return partial(make_dm_control, env_id)
    try:
        spec = gym.spec(env_id)
        if isinstance(spec.entry_point, str):
            creator: Any = registration.load_env_creator(spec.entry_point)
            return replace(spec, entry_point=creator)
        return spec
    except (gym.error.Error, ImportError) as error:
        if "MuJoCo is not installed" in str(error):
            raise missing_extra(name) from error
        if "Box2D" in str(error):
            raise UserError(
                f"{name} needs the box2d extra: install swig and a C++ compiler, then "
                "pip install 'rlhf-ray[box2d]'. Other envs work without it."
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
