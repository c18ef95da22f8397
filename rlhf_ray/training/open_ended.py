"""The pace of `teach`: a few queries are always ready, and each answer earns some training."""

import math
import time
from dataclasses import dataclass
from functools import cached_property

from rlhf_ray.config.feedback import ScheduleSettings
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.interventions import EXPLORING_STEPS, Interventions

_LEAST_GAP = 0.1  # of `steps_per_answer`, or quick answers would leave no time to learn
_RECENT_ANSWERS = 10  # by which the team's size is judged
_PACE_ANSWERS = 3  # the quickest of these says how long the next may take
_SHARE_OF_PACE = 0.5  # by which the next query is to be ready


@dataclass
class _Pace:
    """In online steps."""

    next_query_at: int
    rest_at: int = 0


class OpenEndedInterventions(Interventions):
    """No query is waited for, so each answer is fitted as it comes."""

    # Of this process alone: how long a query takes to make, and until when it can be put off.
    _making_seconds, _put_off_until, _is_put_off = 0.0, -math.inf, False

    @cached_property
    def _pace(self) -> _Pace:
        return _Pace(0 if self._settings.demos else min(EXPLORING_STEPS, self._settings.steps // 4))

    @property
    def _team_size(self) -> int:
        return max(1, len({answer.labeller for answer in self.own_answers[-_RECENT_ANSWERS:]}))

    @property
    def next_step(self) -> float:
        has_room = self.queries_left and self._progress.env_steps < self._settings.steps
        if not has_room or self.open_count > self._team_size:
            return math.inf
        return max(self._pace.next_query_at, self._pace.rest_at * self._is_put_off)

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
        started = time.monotonic()
        self._ask_unscheduled(1)
        self._making_seconds = time.monotonic() - started
        gap = math.ceil(share * self._settings.steps_per_answer)
        self._pace.next_query_at = self._progress.online_steps + gap

    def sync(self) -> None:
        """While everyone has clips to rank, the next wait, so as to show what was just taught."""
        given, noticed_at = self._counters.answers_applied, time.monotonic()
        super().sync()
        if self._counters.answers_applied > given and self._teacher.watches_videos:
            pace = min((each.seconds or 0 for each in self.own_answers[-_PACE_ANSWERS:]), default=0)
            spare = _SHARE_OF_PACE * pace / self._team_size - self._making_seconds
            self._put_off_until = noticed_at + spare
        has_time = time.monotonic() < self._put_off_until
        self._is_put_off = has_time and self.open_count >= self._team_size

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
