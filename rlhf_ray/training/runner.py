"""The EnvRunner: it steps many envs, and returns arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner

from rlhf_ray.dqn.network import QNetwork, Weights, set_weights
from rlhf_ray.dqn.table import Segment
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.lockstep import EnvPool, GreedyEpisodes, Outcome, Tally
from rlhf_ray.envs.play import play_episode
from rlhf_ray.envs.video import film_again, play_and_film, replay_digest
from rlhf_ray.episode import Episode
from rlhf_ray.training.seeding import torch_mode_kept

if TYPE_CHECKING:
    from rlhf_ray.training.algorithm_config import RLHFDQNConfig


@dataclass(frozen=True)
class Sample:
    segments: list[Segment]
    outcomes: list[Outcome]  # of the episodes that ended


@dataclass(frozen=True)
class PlayJob:
    seed: int
    epsilon: float
    limit: int | None = None
    film: bool = False


class DQNEnvRunner(EnvRunner):
    """Each call brings its weights and seeds, so a restarted runner needs no state."""

    def __init__(self, *, config: "RLHFDQNConfig", **kwargs: Any) -> None:
        with torch_mode_kept():
            super().__init__(config=config, **kwargs)
        if self.worker_index:
            torch.set_num_threads(1)
        self._settings, self._spaces, self._make_env = (
            config.settings,
            config.spaces,
            config.make_env,
        )
        self.module = config.get_default_rl_module_spec().build()
        self._network: QNetwork = self.module.network
        self._evaluated = config.get_default_rl_module_spec().build().network
        self._envs = EnvPool(self._make_env)
        env_count = math.ceil(self._settings.num_envs / max(1, config.num_env_runners))
        self._tallies: list[Tally | None] = [None] * env_count
        self._epsilon_factors = [1.0] * env_count
        self._held_actions: list[list[int]] = [[] for _ in range(env_count)]
        self._evaluation: tuple[int, GreedyEpisodes] | None = None
        self._solo_envs: dict[bool, Env] = {}  # by whether they draw

    def sample(self, *, weights: Weights, epsilon: float, steps: int, position: int) -> Sample:
        """Take `steps` steps in all. `position` is the run's step count, which seeds them."""
        set_weights(self._network, weights)
        rng = self._settings.rng("rollouts", self.worker_index, position)
        explore_draws = rng.random(steps).tolist()
        random_actions = rng.integers(self._spaces.action_count, size=steps).tolist()
        holds = (1 + rng.integers(self._settings.longest_random_action, size=steps)).tolist()
        sample, env_count = Sample([], []), len(self._tallies)
        for done in range(0, steps, env_count):
            # Rotated, so that every env gets its turn even in rounds shorter than one pass.
            slots = [(position + i) % env_count for i in range(min(env_count, steps - done))]
            plays = [(self._tallies[s] or self._begin(s, rng, epsilon)).play for s in slots]
            actions = self._network.greedy(np.array([play.observations[-1] for play in plays]))
            for step, (slot, play, action) in enumerate(
                zip(slots, plays, actions, strict=True), done
            ):
                held = self._held_actions[slot]
                if not held and explore_draws[step] < epsilon * self._epsilon_factors[slot]:
                    held.extend([random_actions[step]] * holds[step])
                if held:
                    action = held.pop()
                if not self._envs.step(play, action) or play.over:
                    self._hand_over(slot, sample)
                    self._tallies[slot] = None
        for slot in range(env_count):
            self._hand_over(slot, sample)
        return sample

    def _begin(self, slot: int, rng: np.random.Generator, epsilon: float) -> Tally:
        factor = self._epsilon_factors[slot] = self._settings.epsilon_spread ** rng.uniform(-1, 1)
        self._held_actions[slot].clear()
        play = self._envs.start(int(rng.integers(2**31)), min(1.0, epsilon * factor))
        tally = self._tallies[slot] = Tally(play, keep=self._settings.feedback == "reward-model")
        return tally

    def _hand_over(self, slot: int, sample: Sample) -> None:
        if not (tally := self._tallies[slot]):
            return
        start, piece = tally.steps_taken, tally.take()
        if len(piece):
            stream = self.worker_index * len(self._tallies) + slot
            sample.segments.append(Segment.of(piece, self._spaces.history, stream, start))
        if tally.play.over:
            sample.outcomes.append(tally.outcome())

    def evaluate(
        self, *, job: int, weights: Weights, seeds: Sequence[int], keep: bool, **limits: float
    ) -> list[Outcome] | None:
        """Go on with a job of greedy episodes. Returns their outcomes once they are over."""
        if self._evaluation is None or self._evaluation[0] != job:
            set_weights(self._evaluated, weights)
            self._evaluation = job, GreedyEpisodes(self._envs, self._evaluated.greedy, seeds, keep)
        return self._evaluation[1].advance(**limits)

    def play(self, *, weights: Weights, job: PlayJob) -> tuple[Episode, bytes]:
        """One episode and, if asked for, its video."""
        set_weights(self._network, weights)

        def act(observation: np.ndarray) -> int:
            return self._network.greedy(observation[None])[0]

        seed = job.seed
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

    def film(self, *, episode: Episode, start: int, stop: int) -> bytes | None:
        """The video of part of a past episode, if the env can play it again."""
        return self._drawing(lambda env: film_again(env, episode, start, stop))

    def digest(self, *, episode: Episode) -> int | None:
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
            self._solo_envs[render] = self._make_env(render)
        return self._solo_envs[render]

    def assert_healthy(self) -> None:
        assert self.module is not None

    def get_spaces(self) -> dict[str, Any]:
        spaces = (self._spaces.observation, self._spaces.action)
        return {INPUT_ENV_SPACES: spaces, DEFAULT_MODULE_ID: spaces}

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """RLlib offers weights here, but each call brings its own."""

    def stop(self) -> None:
        self._envs.close()
        for env in (*self._solo_envs.values(), *(t.play.env for t in self._tallies if t)):
            env.close()
