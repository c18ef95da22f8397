"""With no env reward to go by, the learned reward chooses among the last snapshots."""

from rlhf_ray.envs.lockstep import evaluation_seeds
from rlhf_ray.episode import Episode
from rlhf_ray.training.progress import Snapshot
from rlhf_ray.training.reward_method import RewardMethod
from rlhf_ray.training.rollouts import Evaluation
from rlhf_ray.training.stage import Stage

_KEPT = 8
_SHOWN = 3  # the last rankings are of episodes by this many


class Finalists:
    def __init__(self, stage: Stage, method: RewardMethod) -> None:
        self._stage, self._method = stage, method
        self.snapshots: list[Snapshot] = []
        self._episodes: dict[Snapshot, list[Episode]] = {}

    def add(self, snapshot: Snapshot) -> None:
        if not self.snapshots or self.snapshots[-1].env_steps < snapshot.env_steps:
            self.snapshots = [*self.snapshots, snapshot][-_KEPT:]
            self._episodes = {}

    def leaders(self) -> dict[Snapshot, list[Episode]]:
        return {snapshot: self._played(snapshot) for snapshot in self._ordered()[:_SHOWN]}

    def choose(self) -> Snapshot:
        return self._ordered()[0]

    def _ordered(self) -> list[Snapshot]:
        """By mean learned return under the newest model; among equals, the latest first."""
        return sorted(
            self.snapshots,
            key=lambda s: (self._method.learned_returns(self._played(s)).mean(), s.env_steps),
            reverse=True,
        )

    def _played(self, snapshot: Snapshot) -> list[Episode]:
        if snapshot not in self._episodes:
            config = self._stage.config
            # The same seeds for all, so that luck in the start doesn't decide.
            seeds = evaluation_seeds(config, "finalists", 0, config.finalist_episodes)
            outcomes = Evaluation(self._stage.runners, snapshot.weights, seeds, keep=True).finish()
            self._episodes[snapshot] = [o.episode for o in outcomes if o.episode is not None]
        return self._episodes[snapshot]
