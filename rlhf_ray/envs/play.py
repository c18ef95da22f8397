"""Play whole episodes."""

from collections.abc import Callable

import numpy as np

from rlhf_ray.envs.build import Env
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError


class Playthrough:
    """An episode under way in an env, written down as it goes."""

    def __init__(self, env: Env, seed: int, epsilon: float | None = None) -> None:
        self.env, self.seed, self.epsilon = env, seed, epsilon
        self.observations = [env.reset(seed)]
        self.actions: list[int] = []
        self.rewards: list[float] = []
        self.terminated = self.truncated = False

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated

    def step(self, action: int) -> None:
        observation, reward, self.terminated, self.truncated = self.env.step(action)
        self.observations.append(observation)
        self.actions.append(action)
        self.rewards.append(reward)

    def episode(self, start: int = 0) -> Episode:
        """What has been played since step `start`."""
        observations = np.array(self.observations[start:])
        if not np.isfinite(observations).all():
            raise UserError(
                f"{self.env.name} gave an observation with NaN or infinity after "
                f"reset(seed={self.seed}): fix the env, or wrap it to replace such values."
            )
        return Episode(
            observations,
            np.array(self.actions[start:], dtype=np.int64),
            np.array(self.rewards[start:], dtype=np.float32),
            self.terminated,
            self.truncated,
            self.seed,
            self.epsilon,
        )

    def forget(self) -> None:
        """Free the steps played so far. Play goes on from the newest observation."""
        self.observations, self.actions, self.rewards = self.observations[-1:], [], []


def play_episode(
    env: Env,
    act: Callable[[np.ndarray], int],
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
        explores = epsilon and rng.random() < epsilon
        play.step(
            int(rng.integers(env.spaces.action_count)) if explores else act(play.observations[-1])
        )
