"""An env as training sees it."""

import logging
import math
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rlhf_ray.config.task import EnvSettings
from rlhf_ray.envs.actions import Action
from rlhf_ray.envs.fitting import spaces_of
from rlhf_ray.envs.frames import as_rgb
from rlhf_ray.envs.making import make_env
from rlhf_ray.envs.memory import remembered
from rlhf_ray.envs.mujoco import check_can_draw, draw_plainly
from rlhf_ray.envs.spaces import MASK, Spaces, cameras_in
from rlhf_ray.errors import UserError, one_line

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
    """A Gymnasium env with encoded observations, recorded actions, and checked rewards."""

    def __init__(
        self, settings: EnvSettings, *, render: bool = False, spaces: Spaces | None = None
    ) -> None:
        """Where its `spaces` are known already, they save a reset."""
        self.name, self.settings = settings.env, settings
        self.gym_env = make_env(settings, render)
        limits = _declared_limits(self.gym_env, settings)
        self._declares_limit = bool(limits)
        self.episode_limit = min(limits, default=settings.fallback_episode_steps)
        spec = self.gym_env.spec
        self.reward_threshold = spec.reward_threshold if spec else None
        if settings.reward_threshold is not None:
            self.reward_threshold = settings.reward_threshold
        self.frames_per_second: float = self.gym_env.metadata.get("render_fps") or 30
        self.spaces = spaces or spaces_of(
            self.gym_env, settings, self.frames_per_second, self.episode_limit
        )
        if render and not cameras_in(self.spaces.observation):  # or the agent would see the change
            draw_plainly(self.gym_env)
        self.mask: np.ndarray | None = None  # of the choices that are allowed now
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
        observation, info = self._returned("reset", self.gym_env.reset(seed=seed))
        encoded = self._encoded(observation)
        self._note_mask(observation, info, is_last=False)
        return encoded

    def step(self, action: Action) -> tuple[np.ndarray, float, bool, bool]:
        """Returns the observation, the reward, and whether it terminated or timed out."""
        result = self.gym_env.step(self.spaces.actions.own(action))
        observation, reward, terminated, truncated, info = self._returned("step", result)
        self._steps += 1
        if self._steps >= self.episode_limit and not (terminated or truncated):
            truncated = True
            if not self._declares_limit:
                _announce_cut(self.name, self.episode_limit)
        timed_out = bool(truncated and not terminated)
        encoded = self._encoded(observation, action)
        self._note_mask(observation, info, bool(terminated or truncated))
        return encoded, self._checked(reward), bool(terminated), timed_out

    def render(self) -> np.ndarray:
        """The current picture, as height x width x RGB."""
        check_can_draw(self.gym_env)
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

    def _encoded(self, observation: Any, action: Action = None) -> np.ndarray:
        try:
            encoded = self.spaces.encode(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UserError(
                f"{self.name} gave an observation that doesn't fit its observation_space "
                f"({one_line(error)}): fix reset() and step(), or the space."
            ) from None
        if self.spaces.memory:
            encoded = self._seen = remembered(encoded, self.spaces.actions, self._seen, action)
        return encoded

    def _note_mask(self, observation: Any, info: dict | None, is_last: bool) -> None:
        spaces, given = self.spaces, info.get(MASK) if info else None
        try:
            if spaces.is_masked:
                given = observation[MASK] if spaces.observes_mask else given
                actions = spaces.actions
                self.mask = actions.real_choices if given is None else actions.mask(given, is_last)
            elif given is not None and self.settings.action_masks:
                raise ValueError("reset() must give one too")
        except ValueError as error:
            raise UserError(
                f"{self.name}'s action_mask can't be used: {error}. "
                "To ignore it, set action_masks=false."
            ) from None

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
        except ValueError, TypeError:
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
