"""Play whole episodes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rlhf_ray.envs.actions import Action
from rlhf_ray.envs.build import Env
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError

Act = Callable[["Playthrough"], Action]


@dataclass(frozen=True)
class Outcome:
    """How an episode went."""

    total_reward: float
    length: int
    episode: Episode | None  # the whole of it, where that was asked for


class Playthrough:
    """An episode under way in an env, written down as it goes."""

    def __init__(
        self, env: Env, seed: int, epsilon: float | None = None, keep: bool = True
    ) -> None:
        self.env, self.seed, self.epsilon, self._keep = env, seed, epsilon, keep
        self.steps_taken, self._reward_taken = 0, 0.0
        self.observations = [env.reset(seed)]
        self.masks = [env.mask]
        self.actions: list[Action] = []
        self.rewards: list[float] = []
        self.terminated = self.truncated = False
        self.last_action: Action = None
        self._steps = 0

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated

    @property
    def is_holding(self) -> bool:
        """Whether a policy would repeat `last_action` now."""
        return self._steps % self.env.spaces.repeat > 0

    def step(self, action: Action) -> None:
        observation, reward, self.terminated, self.truncated = self.env.step(action)
        self.observations.append(observation)
        self.masks.append(self.env.mask)
        self.actions.append(action)
        self.last_action, self._steps = action, self._steps + 1
        self.rewards.append(reward)

    def episode(self, start: int = 0) -> Episode:
        """What has been played since step `start`."""
        observations = np.array(self.observations[start:])
        if not np.isfinite(observations).all():
            raise UserError(
                f"{self.env.name} gave an observation with NaN or infinity after "
                f"reset(seed={self.seed}): fix the env, or wrap it to replace such values."
            )
        spaces = self.env.spaces
        actions = np.array(self.actions[start:], dtype=spaces.actions.dtype)
        masks = np.array(self.masks[start:]) if spaces.is_masked else None
        rewards = np.array(self.rewards[start:], dtype=np.float32)
        ending = self.terminated, self.truncated
        return Episode(observations, actions, rewards, *ending, self.seed, self.epsilon, masks)

    def take(self) -> Episode:
        """The steps since the last call. Unless it was made to keep them, they are freed."""
        piece = self.episode(self.steps_taken if self._keep else 0)
        self.steps_taken += len(piece)
        self._reward_taken += piece.total_reward
        if not self._keep:
            self.observations, self.actions, self.rewards = self.observations[-1:], [], []
            self.masks = self.masks[-1:]
        return piece

    def outcome(self) -> Outcome:
        """Once every step has been taken."""
        return Outcome(self._reward_taken, self.steps_taken, self.episode() if self._keep else None)


def play_episode(
    env: Env,
    act: Act,
    seed: int,
    epsilon: float | None = None,
    watch: Callable[[Playthrough], None] | None = None,
    limit: int | None = None,
) -> Episode:
    """One episode of `act`, which `epsilon` of the time is replaced by a random action.

    `watch` is called after the reset and after each step. After `limit` steps, play is cut off.
    """
    rng = np.random.default_rng([seed, round((epsilon or 0) * 1e6)])
    play = Playthrough(env, seed, epsilon)
    while True:
        if watch:
            watch(play)
        if play.over or len(play.actions) == limit:
            return play.episode()
        explores = epsilon and not play.is_holding and rng.random() < epsilon
        play.step(env.spaces.actions.random(rng, env.mask) if explores else act(play))
