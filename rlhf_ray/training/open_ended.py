"""The pace of `teach`: a few queries are always ready, and each answer earns some training."""

import math
from dataclasses import dataclass
from functools import cached_property

from rlhf_ray.config.feedback import ScheduleSettings
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.interventions import EXPLORING_STEPS, Interventions

_LEAST_GAP = 0.1  # of `steps_per_answer`, or quick answers would leave no time to learn
_RECENT_ANSWERS = 10  # by which the team's size is judged


@dataclass
class _Pace:
    """In online steps."""

    next_query_at: int
    rest_at: int = 0


class OpenEndedInterventions(Interventions):
    """No query is waited for, so each answer is fitted as it comes."""

    @cached_property
    def _pace(self) -> _Pace:
        return _Pace(0 if self._settings.demos else min(EXPLORING_STEPS, self._settings.steps // 4))

    @property
    def next_step(self) -> float:
        labellers = {answer.labeller for answer in self.own_answers[-_RECENT_ANSWERS:]}
        has_spare = self.open_count > max(1, len(labellers))
        has_room = self.queries_left and self._progress.env_steps < self._settings.steps
        return self._pace.next_query_at if has_room and not has_spare else math.inf

    @property
    def answers_due_by(self) -> float:
        return self._pace.rest_at if self.next_step == math.inf else math.inf

    @property
    def is_over(self) -> bool:
        return self._progress.online_steps >= self.answers_due_by and not self.open_count

    @property
    def planned_queries(self) -> int | None:
        return self._settings.max_queries

    @property
    def _is_sparing(self) -> bool:
        return False

    def must_wait(self) -> bool:
        is_spent = self._progress.env_steps >= self._settings.steps
        has_rested = is_spent or self._progress.online_steps >= self.answers_due_by
        return has_rested and self.open_count > 0

    def intervene(self) -> None:
        # A simulation answers at once, so it is given the time that a person would take.
        share = _LEAST_GAP if self._teacher.watches_videos else 1
        self._ask_unscheduled(1)
        gap = math.ceil(share * self._settings.steps_per_answer)
        self._pace.next_query_at = self._progress.online_steps + gap

    def own_up_to_unasked_queries(self, is_solved: bool) -> None:
        if self._settings.max_queries is not None:
            super().own_up_to_unasked_queries(is_solved)

    def catch_up(self, saved: ScheduleSettings) -> bool:
        if not saved.open_ended:  # its queries' numbers are taken
            self._counters.unscheduled_made += len(saved.schedule())
            self._counters.interventions_made, self._counters.added_steps = 0, []
            self.stop_waiting()
        return super().catch_up(saved)

    def _await(self, intervention: int) -> None:
        pass

    def _plan_for_a_raised_budget(self) -> None:
        pass

    def _plan_for_a_new_goal(self) -> None:
        self._pace.next_query_at = self._progress.online_steps + EXPLORING_STEPS

    def _train_on_answers(self) -> None:
        self._pace.rest_at = self._progress.online_steps + self._settings.steps_per_answer
        super()._train_on_answers()

    def save(self, writer: CheckpointWriter) -> None:
        super().save(writer)
        writer.add_counters(self._pace)

    def load(self, reader: CheckpointReader) -> None:
        super().load(reader)
        reader.fill(self._pace)
