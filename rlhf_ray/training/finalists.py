"""The learned reward chooses among the last snapshots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.envs.lockstep import evaluation_seeds, standard_error
from rlhf_ray.episode import Episode
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.progress import Snapshot
from rlhf_ray.training.rollouts import Evaluation, Runners

_KEPT, _KEPT_BESIDE_A_TASK = 8, 16  # those that fail the task drop out
_DOUBT = 2.0  # standard errors by which an env return may trail the best


@dataclass
class Finalists:
    settings: RewardModelSettings
    runners: Runners
    scores: Callable[[Sequence[Episode]], np.ndarray]  # a row for each member, in log odds
    _snapshots: list[Snapshot] = field(default_factory=list)

    def add(self, snapshot: Snapshot) -> None:
        if not self._snapshots or self._snapshots[-1].env_steps < snapshot.env_steps:
            kept = _KEPT_BESIDE_A_TASK if self.settings.uses_env_reward else _KEPT
            self._snapshots = [*self._snapshots, snapshot][-kept:]

    def forget_last(self) -> None:
        del self._snapshots[-1:]

    def forget_all(self) -> None:
        self._snapshots = []

    def choose(
        self, chosen_before: int | None = None, least_return: float | None = None
    ) -> Snapshot | None:
        """The likeliest to be preferred to the rest, by the newest model; of equals, the latest.

        By mean return, one member's doubtful guess about a very long episode could decide.
        """
        kept = [snapshot for snapshot in self._snapshots if snapshot.env_steps == chosen_before]
        if kept or not self._snapshots:
            return kept[0] if kept else None
        newest_first = self._snapshots[::-1]
        scores, returns = map(np.array, zip(*map(self._judge, newest_first), strict=True))
        merits = expit(scores[:, None] - scores).mean(axis=(1, 2, 3))
        if self.settings.uses_env_reward:
            means = returns.mean(1)
            if least_return is None:
                least_return = means.max() - _DOUBT * standard_error(returns[means.argmax()])
            if means.max() < least_return:
                return None
            merits[means < least_return] = -1
        return newest_first[merits.argmax()]

    def _judge(self, snapshot: Snapshot) -> tuple[np.ndarray, list[float]]:
        """Its episodes' scores, and their env returns."""
        # The same seeds for all, so that luck in the start doesn't decide.
        seeds = evaluation_seeds(self.settings, "finalists", 0, self.settings.finalist_episodes)
        outcomes = Evaluation(self.runners, snapshot.weights, seeds, keep=True).finish()
        episodes = [outcome.episode for outcome in outcomes if outcome.episode is not None]
        return self.scores(episodes), [episode.total_reward for episode in episodes]

    def save(self, writer: CheckpointWriter) -> None:
        writer.values["finalists"] = [snapshot.save(writer) for snapshot in self._snapshots]

    def load(self, reader: CheckpointReader) -> None:
        self._snapshots = [Snapshot.load(reader, at) for at in reader.values["finalists"]]
