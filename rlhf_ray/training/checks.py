"""Is it solved, and which snapshot is delivered?

Each use of episodes draws its own seeds, so the final score plays no part in any choice.
"""

from collections.abc import Sequence

import numpy as np

from rlhf_ray.config import Config
from rlhf_ray.envs.lockstep import Outcome, evaluation_seeds, standard_error
from rlhf_ray.training.progress import Outbox, Progress, Snapshot
from rlhf_ray.training.rollouts import Evaluation, PlayedBy
from rlhf_ray.training.runner_pool import RunnerPool

_FIRST_LOOK_EPISODES = 10
_PLAINLY_FAILING = 1.5  # standard errors below the threshold
_CONFIRMING_MARGIN = 3.0  # standard errors above it
# Rare crashes hide from one set of episodes, so both sets together must leave the score this many
# of its own standard errors to spare.
_SCORE_MARGIN = 4.0
_BEST_KEPT = 3
# Evaluation steps that a runner takes per training step, while the learner is busy.
_OVERLAP = 3


def _returns(outcomes: Sequence[Outcome]) -> list[float]:
    return [outcome.total_reward for outcome in outcomes]


class Checks:
    """A first look at each snapshot runs beside training. A promising one is played in full."""

    def __init__(
        self,
        config: Config,
        threshold: float | None,
        pool: RunnerPool,
        progress: Progress,
        outbox: Outbox,
    ) -> None:
        self._config, self._threshold, self._pool = config, threshold, pool
        self._progress, self._outbox = progress, outbox
        self._first_look: tuple[Snapshot, Evaluation] | None = None
        self.best: list[tuple[float, Snapshot]] = []  # by mean return, best first

    def is_due(self) -> bool:
        last = self._first_look[0].env_steps if self._first_look else self._progress.checked_at
        interval = self._config.eval_interval
        return self._progress.env_steps // interval > last // interval

    def begin(self, snapshot: Snapshot) -> None:
        self.settle()
        if self._progress.confirmed_at is None:
            self._outbox.snapshots.append(snapshot)
            seeds = self._seeds("check", snapshot)[:_FIRST_LOOK_EPISODES]
            look = Evaluation(self._pool, snapshot.weights, seeds, played_by="remote")
            self._first_look = snapshot, look

    def advance(self) -> None:
        """One round's share of the first look."""
        steps = _OVERLAP * self._config.steps_per_round / max(1, self._config.num_env_runners or 0)
        if self._first_look and self._first_look[1].advance(steps=steps) is not None:
            self.settle()

    def settle(self) -> None:
        """Complete the check under way."""
        if not self._first_look:
            return
        (snapshot, look), self._first_look = self._first_look, None
        config, progress = self._config, self._progress
        returns = _returns(look.finish())
        may_stop = config.stop_when_solved and config.uses_env_reward
        if may_stop or progress.steps_to_solve is None:
            returns = self._play_on(snapshot, "check", returns, margin=0)
            if self._passes(returns, margin=0):
                progress.steps_to_solve = progress.steps_to_solve or snapshot.env_steps
                if may_stop and (
                    not config.confirm_solved or self._is_confirmed(snapshot, returns)
                ):
                    progress.confirmed_at, self.best = snapshot.env_steps, []
        mean = float(np.mean(returns))
        progress.checked_at = snapshot.env_steps
        self._outbox.log(snapshot.env_steps, {"eval/return": mean, "eval/episodes": len(returns)})
        if config.uses_env_reward and all(s.env_steps != snapshot.env_steps for _, s in self.best):
            self.best = sorted([(mean, snapshot), *self.best], key=lambda pair: -pair[0])[
                :_BEST_KEPT
            ]

    def choose(self, latest: Snapshot) -> Snapshot:
        """The confirmed snapshot, or else the winner of a run-off among the best and the latest."""
        if self._progress.confirmed_at is not None:
            return self.best[0][1]
        rivals = [latest, *(s for _, s in self.best if s.env_steps != latest.env_steps)]
        if len(rivals) == 1:
            return latest
        seeds = self._seeds("run-off", latest)[: max(2, self._config.eval_episodes // 2)]
        return max(rivals, key=lambda rival: np.mean(self._play(rival, seeds)))

    def score(self, snapshot: Snapshot) -> list[float]:
        return self._play(snapshot, self._seeds("final score", snapshot))

    def probe(self, snapshot: Snapshot) -> float:
        seeds = evaluation_seeds(
            self._config, "probe", snapshot.env_steps, self._config.offline_probe_episodes
        )
        # Pretraining doesn't wait for the runners to start.
        played_by: PlayedBy = "all" if self._progress.env_steps else "local"
        return float(np.mean(self._play(snapshot, seeds, played_by)))

    def _is_confirmed(self, snapshot: Snapshot, first_pass: list[float]) -> bool:
        """A first pass is often luck, so stopping takes a second, with a margin, on new seeds."""
        returns = self._play_on(snapshot, "confirmation", [], _CONFIRMING_MARGIN)
        both = first_pass + returns
        least_score = np.mean(both) - _SCORE_MARGIN * np.std(both, ddof=1) / np.sqrt(len(returns))
        return self._passes(returns, _CONFIRMING_MARGIN) and least_score >= self._threshold

    def _play_on(
        self, snapshot: Snapshot, purpose: str, returns: list[float], margin: float
    ) -> list[float]:
        """Add episodes, in growing waves, until there are enough or it is plainly failing."""
        seeds = self._seeds(purpose, snapshot)
        while self._threshold is not None and len(returns) < len(seeds):
            if returns:
                error = standard_error(returns)
                needed = self._threshold + margin * error * np.sqrt(len(returns) / len(seeds))
                if np.mean(returns) + _PLAINLY_FAILING * error < needed:
                    break
            wave = seeds[len(returns) : max(3 * len(returns) + 4, 34)]
            returns = returns + self._play(snapshot, wave)
        return returns

    def _passes(self, returns: list[float], margin: float) -> bool:
        return (
            self._threshold is not None
            and len(returns) == self._config.eval_episodes
            and bool(np.mean(returns) - margin * standard_error(returns) >= self._threshold)
        )

    def _play(
        self, snapshot: Snapshot, seeds: list[int], played_by: PlayedBy = "all"
    ) -> list[float]:
        evaluation = Evaluation(self._pool, snapshot.weights, seeds, played_by=played_by)
        return _returns(evaluation.finish())

    def _seeds(self, purpose: str, snapshot: Snapshot) -> list[int]:
        return evaluation_seeds(
            self._config, purpose, snapshot.env_steps, self._config.eval_episodes
        )
