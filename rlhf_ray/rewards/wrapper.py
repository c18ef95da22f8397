"""Gymnasium wrappers that pay a learned reward, for other trainers."""

import os
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from rlhf_ray.envs.memory import remembered
from rlhf_ray.envs.spaces import describe
from rlhf_ray.errors import UserError
from rlhf_ray.rewards.reward import Reward, load_reward

Source = str | os.PathLike[str] | Reward
ENV_REWARD = "env_reward"


def _fitting(run: Source, observations: gym.Space, actions: gym.Space) -> Reward:
    reward = run if isinstance(run, Reward) else load_reward(run)
    reward.step_function(np)  # it refuses a model that can't pay step by step
    own = reward.spaces
    for name, learned, given in (
        ("observations", own.observation, observations),
        ("actions", own.action, actions),
    ):
        is_bounded_alike = name == "observations" or learned == given
        if describe(learned) != describe(given) or not is_bounded_alike:
            raise UserError(
                f"The reward was learned on {name} of {describe(learned)}, and this env's are "
                f"{given}: wrap the env as the run did, and put other wrappers outside this one."
            )
    return reward


def _seen(reward: Reward, observation: Any, before: Any = None, action: Any = None) -> np.ndarray:
    spaces = reward.spaces
    seen = spaces.encode(observation)
    return remembered(seen, spaces.actions, before, action) if spaces.memory else seen


class LearnedReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Pays a run's learned reward, and puts the env's own in `info["env_reward"]`.

    It takes a vector env too.
    """

    def __new__(cls, env: Any = None, run: Any = None) -> Any:
        return _VectorReward(env, run) if isinstance(env, VectorEnv) else super().__new__(cls)

    def __init__(self, env: gym.Env, run: Source) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, run=run, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self._reward = _fitting(run, env.observation_space, env.action_space)
        self._known: dict[int, tuple[Any, np.ndarray]] = {}

    def _forms(self, action: Any) -> tuple[Any, np.ndarray]:
        """As recorded, and as features. Working them out would take a third of a step's time."""
        is_number = isinstance(action, int | np.integer)
        if is_number and action in self._known:
            return self._known[action]
        recorded = self._reward.record([action])
        forms = recorded[0], self._reward.spaces.actions.features(recorded)
        if is_number:
            self._known[action] = forms
        return forms

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._last = _seen(self._reward, observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, (recorded, features) = self._reward, self._forms(action)
        observation, own, terminated, truncated, info = self.env.step(action)
        before, self._last = self._last, _seen(reward, observation, self._last, recorded)
        [paid] = reward.pay(before[None], self._last[None], features, terminated).tolist()
        return observation, paid, terminated, truncated, info | {ENV_REWARD: own}


class _VectorReward(VectorWrapper):
    def __init__(self, env: VectorEnv, run: Source) -> None:
        super().__init__(env)
        self._reward = _fitting(run, env.single_observation_space, env.single_action_space)
        self._mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._last: list[Any] = [None] * env.num_envs
        self._is_over = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[Any, dict]:
        is_reset = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        observations, info = self.env.reset(seed=seed, options=options)
        self._begin(observations, is_reset)
        self._is_over &= ~is_reset
        return observations, info

    def _begin(self, observations: Any, which: np.ndarray) -> None:
        if which.any():
            for slot, observation in enumerate(iterate(self.observation_space, observations)):
                if which[slot]:
                    self._last[slot] = _seen(self._reward, observation)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        reward = self._reward
        recorded = reward.record(actions)
        observations, own, terminated, truncated, info = self.env.step(actions)
        reached, has_ended = (
            list(iterate(self.observation_space, observations)),
            terminated | truncated,
        )
        was_reset = self._is_over if self._mode == AutoresetMode.NEXT_STEP else None
        if self._mode == AutoresetMode.SAME_STEP:
            for slot in np.flatnonzero(has_ended):
                reached[slot] = info["final_obs"][slot]
        before = self._last
        self._last = [_seen(reward, *each) for each in zip(reached, before, recorded, strict=True)]
        features = reward.spaces.actions.features(recorded)
        paid = reward.pay(np.array(before), np.array(self._last), features, terminated)
        if was_reset is not None:
            paid[was_reset] = 0
            self._begin(observations, was_reset)
        elif self._mode == AutoresetMode.SAME_STEP:
            self._begin(observations, has_ended)
        self._is_over = has_ended
        noted = {ENV_REWARD: own, f"_{ENV_REWARD}": np.ones(self.num_envs, bool)}
        return observations, paid.astype(np.float64), terminated, truncated, info | noted
