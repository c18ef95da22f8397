"""When to ask, whether to wait, and getting answers to the learners exactly once."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

from rlhf_ray.config import Config
from rlhf_ray.feedback.query import IMPORTED_PREFIX, Answer, Query, Teacher, count_given
from rlhf_ray.training.progress import Progress
from rlhf_ray.training.stage import Draft

_POLL_SECONDS = 0.2
_STEPS_MARGIN = 1.5  # episodes grow longer as the agent learns
_ADDED_INTERVENTIONS = 6
_ADDED_SPAN = 0.85  # of the steps that are left

logger = logging.getLogger(__name__)


class Method(Protocol):
    """How rankings are asked for and turned into rewards."""

    @property
    def steps_per_query(self) -> float:
        """About how many env steps must be played for each."""

    def draft(self, intervention: int, count: int, known: Mapping[str, Query]) -> list[Draft]:
        """Clips for `count` new queries, or for fewer if the step budget has no room for more."""

    def apply(self, queries: Mapping[str, Query], answers: Sequence[Answer]) -> None:
        """Set the learners' rewards from all the answers so far."""


def query_key(intervention: int, position: int) -> str:
    return f"intervention-{intervention}-{position}"


class Interventions:
    """The teacher's store is the truth. After a crash it is ahead, and the run catches up."""

    def __init__(
        self, config: Config, teacher: Teacher, method: Method, progress: Progress
    ) -> None:
        self._config, self._teacher, self._method, self._progress = (
            config,
            teacher,
            method,
            progress,
        )
        self._schedule, self._scheduled = config.schedule_in_budget(), len(config.schedule())
        self._opened: Counter[int] = Counter()  # queries in the store, by intervention
        self._has_hurried = False
        self.queries: dict[str, Query] = {}
        self.answers: list[Answer] = []
        self.open_count = 0
        self._waiting_since: float | None = None
        self._polled_at = -math.inf
        self._applied: tuple[int, int] | None = (
            None  # how many queries and answers, in this process
        )

    @property
    def next_step(self) -> float:
        """The online step of the next intervention."""
        if not (upcoming := self._upcoming):
            return math.inf
        # The schedule doesn't count episodes played for ranking, but the budget does.
        config, progress = self._config, self._progress
        needed = _STEPS_MARGIN * self._method.steps_per_query * self._queries_to_spread
        last_chance = config.steps - (progress.env_steps - progress.online_steps) - needed
        if upcoming[-1] < last_chance:
            return upcoming[0]
        return math.floor(upcoming[0] * last_chance / max(1, config.steps))

    @property
    def made(self) -> int:
        return self._progress.interventions_made + self._progress.unscheduled_made

    @property
    def _upcoming(self) -> list[int]:
        return self._schedule[self._progress.interventions_made :] or self._progress.added_steps

    @property
    def queries_left(self) -> int:
        """Of the budget. Those opened after the last checkpoint count once they are reached."""
        progress = self._progress
        unscheduled = range(self._scheduled, self._scheduled + progress.unscheduled_made)
        made = (*range(progress.interventions_made), *unscheduled)
        return max(0, self._config.query_budget - sum(self._opened[index] for index in made))

    @property
    def _queries_to_spread(self) -> int:
        return max(0, self.queries_left - self._config.last_query_count())

    @property
    def answers_due_by(self) -> float:
        """The online step that training must not pass without the answers that are missing."""
        config, unsettled = self._config, self._progress.unsettled
        lead = 0 if config.wait else config.max_steps_ahead
        return min((step + lead for _, step in unsettled), default=math.inf)

    @property
    def planned_queries(self) -> int:
        """Asked so far, and still to come."""
        extra = sum(not key.startswith((IMPORTED_PREFIX, "intervention-")) for key in self.queries)
        to_come = self.queries_left if self._upcoming else self.last_queries_left
        return extra + self._config.query_budget - self.queries_left + to_come

    @property
    def last_queries_left(self) -> int:
        wanted = 0 if self._progress.has_asked_last_queries else self._config.last_query_count()
        return min(wanted, self.queries_left)

    @property
    def own_answers(self) -> list[Answer]:
        return [answer for answer in self.answers if not answer.query.startswith(IMPORTED_PREFIX)]

    @property
    def queries_answered(self) -> int:
        return len({answer.query for answer in self.own_answers})

    def plan_for_a_raised_budget(self) -> None:
        """Once the schedule is spent, what is left is spread over the steps that are left."""
        if not self._upcoming:
            progress = self._progress
            span = _ADDED_SPAN * max(0, self._config.steps - progress.env_steps)
            count = min(self._queries_to_spread, _ADDED_INTERVENTIONS if span else 1)
            progress.added_steps = [
                progress.online_steps + int(span * i / count) for i in range(count)
            ]

    def intervene(self) -> None:
        progress, upcoming = self._progress, self._upcoming
        count = math.ceil(self._queries_to_spread / len(upcoming))
        if count and progress.online_steps < upcoming[0] and not self._has_hurried:
            self._has_hurried = True
            logger.warning("Asking ahead of the schedule, so that every query fits in --steps.")
        if progress.interventions_made < len(self._schedule):
            self._ask(progress.interventions_made, count)
            progress.interventions_made += 1
        else:
            self._ask_unscheduled(count)
            progress.added_steps.pop(0)

    def ask_last_queries(self) -> None:
        """Those that help to choose the policy."""
        self._ask_unscheduled(self.last_queries_left)
        self._progress.has_asked_last_queries = True

    def _ask_unscheduled(self, count: int) -> None:
        self._ask(self._scheduled + self._progress.unscheduled_made, count)
        self._progress.unscheduled_made += 1

    def _ask(self, index: int, count: int) -> None:
        """Open an intervention's queries, less any that were opened before a crash."""
        self.sync()
        keys = [key for j in range(count) if (key := query_key(index, j)) not in self.queries]
        drafts = self._method.draft(index, len(keys), self.queries) if keys else []
        for key, draft in zip(keys, drafts, strict=False):
            self._teacher.ask(Query(key, self._progress.env_steps, draft.clips), draft.videos)
        self._progress.unsettled.append([index, self._progress.online_steps])
        self.sync()

    def poll(self) -> None:
        """Between rounds. People answer in seconds, so their desk isn't asked every time."""
        if self._teacher.watches_videos:
            if time.monotonic() > self._polled_at + 5 * _POLL_SECONDS:
                self.sync()
        elif self.open_count:
            self.sync()

    def wait(self) -> None:
        """Wait a moment for answers. After `wait_timeout`, stop waiting for those that are open."""
        self._waiting_since = self._waiting_since or time.monotonic()
        if self._teacher.watches_videos:
            time.sleep(_POLL_SECONDS)
        if time.monotonic() > self._waiting_since + (self._config.wait_timeout or math.inf):
            self._progress.unsettled.clear()
            self._waiting_since = None
        self.sync()

    def sync(self) -> None:
        progress = self._progress
        # In this order, so that each closed query has its answers and each answer its query.
        open_keys = self._teacher.open_queries()
        self.answers = self._teacher.answers()
        for query in self._teacher.queries(list(self.queries)):
            self.queries[query.key] = query
            if query.key.startswith("intervention-"):
                self._opened[int(query.key.split("-")[1])] += 1
        self.open_count, self._polled_at = len(open_keys), time.monotonic()

        before = len(progress.unsettled)
        progress.unsettled = [
            entry
            for entry in progress.unsettled
            if any(key.startswith(f"intervention-{entry[0]}-") for key in open_keys)
        ]
        has_settled = len(progress.unsettled) < before
        if has_settled:
            self._waiting_since = None
        # While training waits, a batch of answers is applied as one, whenever each arrived.
        if self._config.wait and progress.unsettled:
            return
        given = count_given(self.answers)
        if self._applied != (len(self.queries), given):
            self._applied = (len(self.queries), given)
            self._method.apply(self.queries, self.answers)
        progress.has_untrained_answers |= given > progress.answers_applied
        progress.answers_applied = given
        if progress.has_untrained_answers and (has_settled or not progress.unsettled):
            progress.has_untrained_answers = False
            progress.offline_updates_due += self._config.intervention_updates
