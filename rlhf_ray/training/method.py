"""What the loop asks of a way of learning from rankings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rlhf_ray.episode import Episode
from rlhf_ray.feedback.balance import Task
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.verdict import Verdict
from rlhf_ray.rewards.model import RewardModel
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.clip_player import Draft
from rlhf_ray.training.progress import Snapshot


class RewardFigures(NamedTuple):
    rankings_fitted: int = 0
    # The share of pairs in recent answers that the model got right before seeing the clips.
    held_out_accuracy: float | None = None
    learned_return: float | None = None


class Findings(NamedTuple):
    verdict: Verdict = Verdict()
    memory_would_help: bool = False
    trust: Mapping[str, float] = {}


class FeedbackMethod(ABC):
    @property
    def model(self) -> RewardModel | None:
        return None

    @property
    def figures(self) -> RewardFigures:
        return RewardFigures()

    @property
    def shared_seed(self) -> int | None:
        """What some of the next episodes should be reset with."""
        return None

    def observe(self, episodes: Sequence[Episode], *, are_demonstrations: bool = False) -> None:
        """Whole episodes that could be asked about."""

    def observe_task(self, task: Task) -> bool:
        """True if that changes the rewards."""
        return False

    def observe_policy(self, snapshot: Snapshot) -> None:
        """One that could be delivered."""

    @property
    @abstractmethod
    def steps_per_query(self) -> float:
        """About how many env steps must be played for each."""

    @abstractmethod
    def propose(
        self, intervention: int, count: int, known: Mapping[str, Query], is_last: bool
    ) -> list[Draft]:
        """Clips for `count` queries, or all that there are steps for. The last judge the policy."""

    @abstractmethod
    def apply(self, queries: Mapping[str, Query], answers: Sequence[Answer], is_new: bool) -> None:
        """Set the learners' rewards from all the answers. `is_new` unless a checkpoint had them."""

    @property
    def is_teaching(self) -> bool:
        """Whether the answers change any reward."""
        return True

    @property
    def repeats_env_reward(self) -> bool:
        """Whether the answers so far have said nothing that the env's reward doesn't."""
        return False

    def metrics(self) -> dict[str, float]:
        return {}

    def findings(self, keys: Sequence[str], answers: Sequence[Answer], is_final: bool) -> Findings:
        return Findings()

    def conclude(self, least_return: float | None) -> Snapshot | None:
        """The policy to deliver, of those that earn so much. None leaves it to the env's reward."""
        return None

    def forget_answers(self) -> None:
        """Some have been taken back, so the next `apply` starts afresh."""

    def begin_goal(self) -> None:
        """Earlier policies were for another."""

    def reopen(self, at_same_step: bool) -> None:
        """A finished run goes on."""

    @abstractmethod
    def save(self, writer: CheckpointWriter) -> None: ...

    @abstractmethod
    def load(self, reader: CheckpointReader) -> None: ...
