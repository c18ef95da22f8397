"""Ranked interventions: play fresh episodes, and add a bonus to each by its rank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rlhf_ray.config.feedback import FeedbackSettings
from rlhf_ray.feedback.query import Answer, Query, mean_ranks
from rlhf_ray.rewards.bonus import bonuses
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.clip_player import ClipPlayer, Draft
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.method import FeedbackMethod


@dataclass
class _Counters:
    queries_in_replay: list[str] = field(default_factory=list)


class BonusMethod(FeedbackMethod):
    def __init__(self, settings: FeedbackSettings, player: ClipPlayer) -> None:
        self._settings, self._player, self._counters = settings, player, _Counters()

    @property
    def steps_per_query(self) -> float:
        return self._settings.clips_per_query * self._player.usual_length

    def propose(
        self, intervention: int, count: int, known: Mapping[str, Query], is_last: bool
    ) -> list[Draft]:
        return self._player.play(count, intervention, len(known))

    def apply(self, queries: Mapping[str, Query], answers: Sequence[Answer], is_new: bool) -> None:
        in_replay = set(self._counters.queries_in_replay)
        if new := {key: query.clips for key, query in queries.items() if key not in in_replay}:
            self._player.add_to_replay(new)
            self._counters.queries_in_replay += new
        ranked = mean_ranks(answers).items()
        given = {key: bonuses(queries[key], ranks, self._settings) for key, ranks in ranked}
        self._player.learners.all(Learner.set_bonuses, given)

    def save(self, writer: CheckpointWriter) -> None:
        writer.add_counters(self._counters)

    def load(self, reader: CheckpointReader) -> None:
        reader.fill(self._counters)
