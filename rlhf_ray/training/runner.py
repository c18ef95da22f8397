"""A runner: it steps many envs, and returns arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlhf_ray.config.config import Config
from rlhf_ray.data.steps import Segment
from rlhf_ray.dqn.network import Architecture, Weights, set_weights
from rlhf_ray.dqn.policy import Policy
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.exploration import Explorer, luck_for
from rlhf_ray.envs.lockstep import EnvPool, GreedyEpisodes
from rlhf_ray.envs.play import Outcome, Playthrough, play_episode
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.envs.video import film_again, play_and_film, replay_digest
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.selection import Excerpt


@dataclass(frozen=True)
class Sample:
    segments: list[Segment]
    outcomes: list[Outcome]  # of the episodes that ended

    @property
    def steps(self) -> int:
        return sum(len(segment.actions) for segment in self.segments)

    @property
    def returns(self) -> list[float]:
        return [outcome.total_reward for outcome in self.outcomes]


@dataclass(frozen=True)
class PlayJob:
    seed: int
    epsilon: float
    limit: int | None = None
    film: bool = False


class Runner:
    """Each call brings its weights and seeds, so a restarted runner needs no state."""

    def __init__(self, config: Config, spaces: Spaces, index: int = 0) -> None:
        self._config, self._spaces, self._index = config, spaces, index
        architecture = Architecture.of(config, spaces)
        self._policy, self._evaluated = Policy(spaces, architecture), Policy(spaces, architecture)
        self._envs = EnvPool(partial(Env, config, spaces=spaces))
        env_count = math.ceil(config.num_envs / max(1, config.num_env_runners or 0))
        self._plays: list[Playthrough | None] = [None] * env_count
        self._explorers: dict[int, Explorer] = {}  # by slot
        self._evaluation: tuple[int, GreedyEpisodes] | None = None
        self._solo_envs: dict[bool, Env] = {}  # by whether they draw

    def sample(
        self,
        weights: Weights,
        epsilon: float,
        steps: int,
        position: int,
        shared_seed: int | None = None,
    ) -> Sample:
        """Take `steps` steps in all. `position` is the run's step count, which seeds them.

        Some of the episodes begin from `shared_seed`.
        """
        set_weights(self._policy.network, weights)
        rng = self._config.rng("rollouts", self._index, position)
        actions = self._spaces.actions
        luck = luck_for(steps, actions, self._config.longest_random_action, rng)
        sample, env_count = Sample([], []), len(self._plays)
        for done in range(0, steps, env_count):
            # Rotated, so that every env gets its turn even in rounds shorter than one pass.
            slots = [(position + i) % env_count for i in range(min(env_count, steps - done))]
            plays = [self._plays[s] or self._begin(s, rng, epsilon, shared_seed) for s in slots]
            for slot, play, best, drawn in zip(
                slots, plays, self._policy.choices(plays), luck, strict=False
            ):
                action = play.last_action
                if best:
                    explorer, mask = self._explorers[slot], play.masks[-1]
                    action = actions.recorded(explorer.choices(best, epsilon, drawn, mask))
                if not self._envs.step(play, action) or play.over:
                    self._hand_over(slot, sample)
                    self._plays[slot] = None
        for slot in range(env_count):
            self._hand_over(slot, sample)
        return sample

    def _begin(
        self, slot: int, rng: np.random.Generator, epsilon: float, shared_seed: int | None
    ) -> Playthrough:
        factor = self._config.epsilon_spread ** rng.uniform(-1, 1)
        self._explorers[slot] = Explorer(self._spaces.actions, factor)
        seed, keep = int(rng.integers(2**31)), self._config.feedback == "reward-model"
        if shared_seed is not None and seed < self._config.shared_starts * 2**31:
            seed = shared_seed
        play = self._plays[slot] = self._envs.start(seed, min(1.0, epsilon * factor), keep)
        return play

    def _hand_over(self, slot: int, sample: Sample) -> None:
        if not (play := self._plays[slot]):
            return
        start, piece = play.steps_taken, play.take()
        if len(piece):
            stream = self._index * len(self._plays) + slot
            sample.segments.append(Segment.of(piece, self._spaces.history, stream, start))
        if play.over:
            sample.outcomes.append(play.outcome())

    def evaluate(
        self, job: int, weights: Weights, seeds: Sequence[int], keep: bool, **limits: float
    ) -> list[Outcome] | None:
        """Go on with a job of greedy episodes. Returns their outcomes once they are over."""
        if self._evaluation is None or self._evaluation[0] != job:
            set_weights(self._evaluated.network, weights)
            self._evaluation = (
                job,
                GreedyEpisodes(self._envs, self._evaluated.choose_all, seeds, keep),
            )
        return self._evaluation[1].advance(**limits)

    def play(self, weights: Weights, job: PlayJob) -> tuple[Episode, bytes]:
        """One episode and, if asked for, its video."""
        set_weights(self._policy.network, weights)
        seed, act = job.seed, self._policy.choose
        while True:
            try:
                env = self._solo_env(job.film)
                if job.film:
                    played = play_and_film(env, act, seed, job.epsilon, job.limit)
                else:
                    played = play_episode(env, act, seed, job.epsilon, limit=job.limit), b""
            except Exception as error:
                self._envs.note_failure(error)
                self._solo_envs.pop(job.film, None)
                seed += 1
            else:
                self._envs.note_success()
                return played

    def film(self, part: Excerpt, stride: int = 1) -> bytes | None:
        """The video of part of a past episode, if the env can play it again."""
        return self._drawing(
            lambda env: film_again(env, part.episode, part.start, part.stop, stride)
        )

    def digest(self, episode: Episode) -> int | None:
        return self._drawing(lambda env: replay_digest(env, episode))

    def _drawing(self, work: Callable[[Env], Any]) -> Any:
        try:
            return work(self._solo_env(render=True))
        except Exception as error:
            self._envs.note_failure(error)
            self._solo_envs.pop(True, None)
            return None

    def _solo_env(self, render: bool) -> Env:
        if render not in self._solo_envs:
            self._solo_envs[render] = Env(self._config, render=render, spaces=self._spaces)
        return self._solo_envs[render]

    def close(self) -> None:
        self._envs.close()
        for env in (*self._solo_envs.values(), *(play.env for play in self._plays if play)):
            env.close()
