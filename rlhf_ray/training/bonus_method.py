"""Ranked interventions: play fresh episodes, and add a bonus to each by its rank."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlhf_ray.feedback.bonus import bonuses
from rlhf_ray.feedback.query import IMPORTED_PREFIX, Answer, Query, mean_ranks
from rlhf_ray.training.stage import Draft, Stage


class BonusMethod:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    @property
    def steps_per_query(self) -> float:
        return self._stage.config.clips_per_query * self._stage.usual_length

    def draft(self, intervention: int, count: int, known: Mapping[str, Query]) -> list[Draft]:
        return self._stage.play(count, intervention, len(known))

    def apply(self, queries: Mapping[str, Query], answers: Sequence[Answer]) -> None:
        stage, progress = self._stage, self._stage.progress
        in_replay = set(progress.queries_in_replay)
        if new := [query for key, query in queries.items() if key not in in_replay]:
            stage.learners.all("add_ranked", {q.key: stage.segments(q.clips) for q in new})
            progress.queries_in_replay += [query.key for query in new]
            played_here = (query for query in new if not query.key.startswith(IMPORTED_PREFIX))
            progress.env_steps += sum(len(clip) for query in played_here for clip in query.clips)
        # A ranking that "can't tell" has replaced leaves no bonus behind.
        given = {answer.query: np.zeros(len(queries[answer.query].clips)) for answer in answers}
        for key, ranks in mean_ranks(answers).items():
            given[key] = bonuses(queries[key], ranks, stage.config)
        stage.learners.all("set_bonuses", given)
