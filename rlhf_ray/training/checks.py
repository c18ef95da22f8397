"""Is it solved, and which snapshot is delivered?

Each use of episodes draws its own seeds, so the final score plays no part in any choice.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rlhf_ray.config.training import CheckSettings
from rlhf_ray.dqn.network import Weights
from rlhf_ray.envs.lockstep import evaluation_seeds, scored, standard_error
from rlhf_ray.envs.play import Outcome
from rlhf_ray.episode import Episode
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.progress import History, Progress, Snapshot
from rlhf_ray.training.rollouts import Evaluation, PlayedBy, Runners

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


@dataclass
class _Counters:
    checked_at: int = 0  # the env step of the last check that was completed
    latest_return: float | None = None  # that check's mean, or at the end the score
    steps_to_solve: int | None = None
    confirmed_at: int | None = None  # the env step of the snapshot that passed twice
    final_returns: list[float] = field(default_factory=list)  # the delivered policy's
    teacher_score: float | None = None


class Checks:
    """A first look at each snapshot runs beside training. A promising one is played in full."""

    def __init__(
        self,
        settings: CheckSettings,
        threshold: float | None,
        runners: Runners,
        progress: Progress,
        history: History,
    ) -> None:
        self._settings, self._threshold, self._runners = settings, threshold, runners
        self._progress, self._history, self.counters = progress, history, _Counters()
        self._first_look: tuple[Snapshot, Evaluation] | None = None
        self.best: list[tuple[float, Snapshot]] = []  # by mean return, best first
        self._may_stop = False  # on the check under way
        self.delivered: Snapshot | None = None

    @property
    def is_solved(self) -> bool:
        """Surely enough to stop."""
        return self.counters.confirmed_at is not None

    def is_due(self) -> bool:
        last = self._first_look[0].env_steps if self._first_look else self.counters.checked_at
        interval = self._settings.eval_interval
        return self._progress.env_steps // interval > last // interval

    def begin(self, snapshot: Snapshot, may_stop: bool = True) -> None:
        self.settle()
        self._may_stop = (
            may_stop and self._settings.stop_when_solved and self._settings.uses_env_reward
        )
        if not self.is_solved:
            self._history.add_snapshot(snapshot)
            seeds = self._seeds("check", snapshot)[:_FIRST_LOOK_EPISODES]
            look = Evaluation(self._runners, snapshot.weights, seeds, "remote")
            self._first_look = snapshot, look

    def advance(self, round_steps: float) -> None:
        """One round's share of the first look. `round_steps` is what each runner samples."""
        steps = _OVERLAP * round_steps
        if self._first_look and self._first_look[1].advance(steps=steps) is not None:
            self.settle()

    def settle(self) -> None:
        """Complete the check under way."""
        if not self._first_look:
            return
        (snapshot, look), self._first_look = self._first_look, None
        settings, counters = self._settings, self.counters
        returns = _returns(look.finish())
        may_stop = self._may_stop
        if may_stop or counters.steps_to_solve is None:
            returns = self._play_on(snapshot, "check", returns, margin=0)
            if self._passes(returns, margin=0):
                counters.steps_to_solve = counters.steps_to_solve or snapshot.env_steps
                if may_stop and (
                    not settings.confirm_solved or self._is_confirmed(snapshot, returns)
                ):
                    counters.confirmed_at, self.best = snapshot.env_steps, []
        counters.latest_return = mean = float(np.mean(returns))
        counters.checked_at = snapshot.env_steps
        self._history.log(snapshot.env_steps, {"eval/return": mean, "eval/episodes": len(returns)})
        if settings.uses_env_reward and all(
            s.env_steps != snapshot.env_steps for _, s in self.best
        ):
            self.best = sorted([(mean, snapshot), *self.best], key=lambda pair: -pair[0])
            del self.best[_BEST_KEPT:]

    def finish(self, latest: Snapshot, may_stop: bool) -> None:
        """At the end of training, so that the newest policy has its check too."""
        self.settle()
        if self.counters.checked_at < latest.env_steps:
            self.begin(latest, may_stop)
            self.settle()

    @property
    def least_return(self) -> float | None:
        """What a policy must earn to be delivered for another merit. None until one has."""
        return self._threshold if self.counters.steps_to_solve else None

    def choose(self, latest: Snapshot, preferred: Snapshot | None) -> Snapshot:
        """The teacher's favourite, unless it has lost the task.

        Failing that, the confirmed snapshot, or the winner of a run-off among the best and latest.
        """
        if preferred and (self.least_return is None or not self._settings.uses_env_reward):
            return preferred
        if preferred and self._passes(self._play_on(preferred, "favourite", [], 0), margin=0):
            return preferred
        if self.is_solved:
            return self.best[0][1]
        rivals = [latest, *(s for _, s in self.best if s.env_steps != latest.env_steps)]
        if len(rivals) == 1:
            return latest
        seeds = self._seeds("run-off", latest)[: max(2, self._settings.eval_episodes // 2)]
        return max(rivals, key=lambda rival: np.mean(self._play(rival, seeds)))

    def score(self, snapshot: Snapshot) -> list[float]:
        return self._play(snapshot, self._seeds("final score", snapshot))

    def deliver(self, snapshot: Snapshot, scorer: Callable[[Episode], float] | None = None) -> None:
        outcomes, self.counters.teacher_score = scored(
            lambda some, keep: Evaluation(
                self._runners, snapshot.weights, some, keep=keep
            ).finish(),
            self._seeds("final score", snapshot),
            scorer,
        )
        self.counters.final_returns = returns = _returns(outcomes)
        self.delivered, self.counters.latest_return = snapshot, float(np.mean(returns))
        self._history.log(self._progress.env_steps, {"final/return": self.counters.latest_return})

    def withdraw(self) -> None:
        """A finished run goes on."""
        self.delivered, self.counters.confirmed_at, self.counters.final_returns = None, None, []
        self.counters.teacher_score = None

    def probe(self, weights: Callable[[], Weights]) -> float | None:
        """The greedy return on a few seeds, the same ones before and after an offline phase."""
        if not (count := self._settings.offline_probe_episodes):
            return None
        self.settle()
        env_steps = self._progress.env_steps
        seeds = evaluation_seeds(self._settings, "probe", env_steps, count)
        # Pretraining doesn't wait for the runners to start.
        played_by: PlayedBy = "all" if env_steps else "local"
        return float(np.mean(self._play(Snapshot(env_steps, weights()), seeds, played_by)))

    def save(self, writer: CheckpointWriter) -> None:
        writer.add_counters(self.counters)
        writer.values["best"] = [[score, snapshot.save(writer)] for score, snapshot in self.best]
        writer.values["delivered"] = self.delivered and self.delivered.save(writer)

    def load(self, reader: CheckpointReader) -> None:
        reader.fill(self.counters)
        self.best = [(score, Snapshot.load(reader, at)) for score, at in reader.values["best"]]
        if (at := reader.values["delivered"]) is not None:
            self.delivered = Snapshot.load(reader, at)

    def _is_confirmed(self, snapshot: Snapshot, first_pass: list[float]) -> bool:
        """A first pass is often luck, so stopping takes a second, with a margin, on new seeds."""
        returns = self._play_on(snapshot, "confirmation", [], _CONFIRMING_MARGIN)
        both = first_pass + returns
        least_score = np.mean(both) - _SCORE_MARGIN * np.std(both, ddof=1) / np.sqrt(len(returns))
        return self._passes(returns, _CONFIRMING_MARGIN) and self._is_enough(least_score)

    def _is_enough(self, score: float | np.floating) -> bool:
        return self._threshold is not None and bool(score >= self._threshold)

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
        is_whole = len(returns) == self._settings.eval_episodes
        return is_whole and self._is_enough(np.mean(returns) - margin * standard_error(returns))

    def _play(
        self, snapshot: Snapshot, seeds: list[int], played_by: PlayedBy = "all"
    ) -> list[float]:
        evaluation = Evaluation(self._runners, snapshot.weights, seeds, played_by)
        return _returns(evaluation.finish())

    def _seeds(self, purpose: str, snapshot: Snapshot) -> list[int]:
        return evaluation_seeds(
            self._settings, purpose, snapshot.env_steps, self._settings.eval_episodes
        )
