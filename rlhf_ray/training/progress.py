"""How far a run has come, and what it has to report."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rlhf_ray.dqn.network import Weights
from rlhf_ray.episode import Episode
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.runner import Sample

RECENT_EPISODES = 20


@dataclass(frozen=True, eq=False)
class Snapshot:
    env_steps: int
    weights: Weights

    def save(self, writer: CheckpointWriter) -> int:
        """Returns what `load` finds it by."""
        writer.add_arrays(f"snapshot-{self.env_steps}", self.weights)
        return self.env_steps

    @classmethod
    def load(cls, reader: CheckpointReader, env_steps: int) -> Self:
        return cls(env_steps, reader.arrays(f"snapshot-{env_steps}"))


@dataclass
class Progress:
    """What has been played. Other parts read it, and add to it only through its methods."""

    env_steps: int = 0  # episodes played for ranking included
    online_steps: int = 0  # without them: the schedules count these
    online_steps_before_goal: int = 0
    has_seen_reward: bool = False
    recent_returns: list[float] = field(default_factory=list)
    recent_lengths: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.steps_under_way = 0  # not saved, as a checkpoint drops that round

    @property
    def goal_steps(self) -> int:
        """The online steps since the current goal was set."""
        return self.online_steps - self.online_steps_before_goal

    def begin_goal(self) -> None:
        self.online_steps_before_goal = self.online_steps

    def begin_round(self, steps: int) -> None:
        self.steps_under_way = steps

    @property
    def recent_return(self) -> float | None:
        """The training return, exploration included."""
        return float(np.mean(self.recent_returns)) if self.recent_returns else None

    def add_online(self, sample: Sample) -> None:
        self.steps_under_way = 0
        self.env_steps += sample.steps
        self.online_steps += sample.steps
        self.has_seen_reward |= any(segment.rewards.any() for segment in sample.segments)
        self.recent_returns = (self.recent_returns + sample.returns)[-RECENT_EPISODES:]
        self.add_lengths([outcome.length for outcome in sample.outcomes])

    def add_ranked(self, clips: Iterable[Episode]) -> None:
        self.env_steps += sum(map(len, clips))

    def add_lengths(self, lengths: list[int]) -> None:
        self.recent_lengths = (self.recent_lengths + lengths)[-RECENT_EPISODES:]


@dataclass
class History:
    """Metrics and snapshots wait here until whoever drives the loop takes them."""

    rows_logged: int = 0
    wall_seconds: float = 0.0

    def __post_init__(self) -> None:
        self._rows: list[dict[str, float]] = []
        self._snapshots: list[Snapshot] = []

    def log(self, env_steps: int, metrics: dict[str, float]) -> None:
        self._rows.append({"env_steps": env_steps} | metrics)

    def add_snapshot(self, snapshot: Snapshot) -> None:
        self._snapshots.append(snapshot)

    def add_seconds(self, seconds: float) -> None:
        self.wall_seconds += seconds

    def take(self) -> tuple[list[dict[str, float]], list[Snapshot]]:
        taken, self._rows, self._snapshots = (self._rows, self._snapshots), [], []
        self.rows_logged += len(taken[0])
        return taken
