"""How an env is to be seen and controlled, by what it is like."""

import math
from contextlib import suppress
from dataclasses import replace

import gymnasium as gym
from gymnasium import spaces

from rlhf_ray.config.task import EnvSettings
from rlhf_ray.envs.spaces import MASK, Spaces, cameras_in
from rlhf_ray.errors import UserError

FEW_JOINTS = 2
_FINE_BINS, _COARSE_BINS = 11, 3
_CHOICES_PER_SECOND = 22
_FEWEST_CHOICES = 100  # in an episode
_LONGEST_REPEAT = 4


def spaces_of(
    env: gym.Env, settings: EnvSettings, frames_per_second: float, episode_limit: int
) -> Spaces:
    action, (bins, repeat) = env.action_space, (0, 1)
    if isinstance(action, spaces.Box):
        # A body with many joints does well on coarse moves (Seyde et al. 2023), and an arm doesn't.
        bins = _FINE_BINS if math.prod(action.shape) <= FEW_JOINTS else _COARSE_BINS
        repeat = round(frames_per_second / _CHOICES_PER_SECOND)
        repeat = max(1, min(repeat, episode_limit // _FEWEST_CHOICES, _LONGEST_REPEAT))
    elif settings.action_bins:
        raise UserError(f"action_bins is for continuous actions, and {settings.env} has none.")
    if settings.joint_actions and isinstance(action, spaces.Box | spaces.MultiBinary):
        raise UserError(f"joint_actions is for a MultiDiscrete, and {settings.env} has none.")
    found = Spaces(
        env.observation_space,
        action,
        bins=settings.action_bins or bins,
        repeat=settings.action_repeat or repeat,
        is_joint=settings.joint_actions and isinstance(action, spaces.MultiDiscrete),
    )
    if found.is_image and isinstance(env, gym.wrappers.FrameStackObservation):
        found = replace(found, history=env.stack_size)
    has_cameras = not found.is_image and bool(cameras_in(found.observation))
    return replace(
        found,
        memory=settings.memory,
        is_masked=settings.action_masks and (found.observes_mask or _reports_mask(env)),
        sees_cameras=settings.dict_cameras and has_cameras,
    )


def _reports_mask(env: gym.Env) -> bool:
    with suppress(Exception):  # the env's own mistakes are named when it is tried out
        return env.reset(seed=0)[1].get(MASK) is not None
    return False
