"""How far a run has come, and what it has to report."""

from dataclasses import dataclass, field

import numpy as np

from rlhf_ray.dqn.network import Weights

RECENT_EPISODES = 20


@dataclass
class Progress:
    """All of a run's counters and schedules. A checkpoint stores it as JSON."""

    env_steps: int = 0  # episodes played for ranking included
    online_steps: int = 0  # without them: the schedules count these
    updates: int = 0
    online_updates: int = 0
    offline_updates_due: int = 0
    return_before_offline: float | None = None
    is_scaled: bool = False
    has_seen_reward: bool = False
    recent_returns: list[float] = field(default_factory=list)
    recent_lengths: list[int] = field(default_factory=list)
    rows_logged: int = 0
    wall_seconds: float = 0.0

    interventions_made: int = 0  # of the schedule
    unscheduled_made: int = 0
    added_steps: list[int] = field(default_factory=list)  # of those to come, for a raised budget
    # The interventions that still lack answers, each as its index and online step.
    unsettled: list[list[int]] = field(default_factory=list)
    queries_in_replay: list[str] = field(default_factory=list)
    answers_applied: int = 0
    has_untrained_answers: bool = False

    checked_at: int = 0  # the env step of the last check that was completed
    steps_to_solve: int | None = None
    confirmed_at: int | None = None  # the env step of the snapshot that passed twice
    final_returns: list[float] = field(default_factory=list)  # the delivered policy's

    rankings_fitted: int = 0
    held_out: list[list[int]] = field(default_factory=list)  # pairs right, of how many, by answer
    learned_return: float | None = None
    has_asked_last_queries: bool = False

    @property
    def recent_return(self) -> float | None:
        """The training return, exploration included."""
        return float(np.mean(self.recent_returns)) if self.recent_returns else None

    def note_lengths(self, lengths: list[int]) -> None:
        self.recent_lengths = (self.recent_lengths + lengths)[-RECENT_EPISODES:]


@dataclass(frozen=True, eq=False)
class Snapshot:
    env_steps: int
    weights: Weights


@dataclass
class Outbox:
    """What one iteration has for the run folder."""

    rows: list[dict[str, float]] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    is_reported: bool = False

    def clear(self) -> None:
        self.rows, self.snapshots, self.is_reported = [], [], False

    def log(self, env_steps: int, metrics: dict[str, float]) -> None:
        self.rows.append({"env_steps": env_steps} | metrics)
