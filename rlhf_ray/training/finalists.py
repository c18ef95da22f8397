"""With no env reward to go by, the learned reward chooses among the last snapshots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.envs.lockstep import evaluation_seeds
from rlhf_ray.episode import Episode
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.progress import Snapshot
from rlhf_ray.training.rollouts import Evaluation, Runners

Played = dict[Snapshot, list[Episode]]

_KEPT = 8
_SHOWN = 3  # the last rankings are of episodes by this many


@dataclass
class Finalists:
    settings: RewardModelSettings
    runners: Runners
    learned_returns: Callable[[Sequence[Episode]], np.ndarray]
    _snapshots: list[Snapshot] = field(default_factory=list)
    _played: Played = field(default_factory=dict)

    def add(self, snapshot: Snapshot) -> None:
        if not self._snapshots or self._snapshots[-1].env_steps < snapshot.env_steps:
            self._snapshots, self._played = [*self._snapshots, snapshot][-_KEPT:], {}

    def forget_last(self) -> None:
        del self._snapshots[-1:]

    def leaders(self) -> Played:
        """By mean learned return under the newest model; among equals, the latest first."""
        # The same seeds for all, so that luck in the start doesn't decide.
        seeds = evaluation_seeds(self.settings, "finalists", 0, self.settings.finalist_episodes)
        for snapshot in self._snapshots:
            if snapshot not in self._played:
                outcomes = Evaluation(self.runners, snapshot.weights, seeds, keep=True).finish()
                self._played[snapshot] = [o.episode for o in outcomes if o.episode is not None]
        means = {s: self.learned_returns(self._played[s]).mean() for s in reversed(self._snapshots)}
        return {s: self._played[s] for s in sorted(means, key=lambda s: -means[s])[:_SHOWN]}

    def save(self, writer: CheckpointWriter) -> None:
        writer.values["finalists"] = [snapshot.save(writer) for snapshot in self._snapshots]

    def load(self, reader: CheckpointReader) -> None:
        self._snapshots = [Snapshot.load(reader, at) for at in reader.values["finalists"]]
