"""When to ask, whether to wait, and getting answers to the learners exactly once."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Protocol

from rlhf_ray.config import Config
from rlhf_ray.feedback.query import IMPORTED_PREFIX, Answer, Query, Teacher
from rlhf_ray.training.progress import Progress
from rlhf_ray.training.stage import Draft

_POLL_SECONDS = 0.2


class Method(Protocol):
    """How rankings are asked for and turned into rewards."""

    def draft(self, intervention: int, count: int, known: Mapping[str, Query]) -> list[Draft]:
        """Clips for `count` new queries, or for fewer if the step budget is nearly spent."""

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
        self._schedule, self._counts = config.schedule(), config.query_counts()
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
        made = self._progress.interventions_made
        return self._schedule[made] if made < len(self._schedule) else math.inf

    @property
    def answers_due_by(self) -> float:
        """The online step that training must not pass without the answers that are missing."""
        config, unsettled = self._config, self._progress.unsettled
        lead = 0 if config.wait else config.max_steps_ahead
        return min((step + lead for _, step in unsettled), default=math.inf)

    @property
    def planned_queries(self) -> int:
        """Asked so far, and still to come."""
        asked = sum(not key.startswith(IMPORTED_PREFIX) for key in self.queries)
        to_come = sum(self._counts[self._progress.interventions_made :])
        return asked + to_come + self.last_queries_left

    @property
    def last_queries_left(self) -> int:
        return 0 if self._progress.has_asked_last_queries else self._config.last_query_count()

    @property
    def own_answers(self) -> list[Answer]:
        return [answer for answer in self.answers if not answer.query.startswith(IMPORTED_PREFIX)]

    @property
    def queries_answered(self) -> int:
        return len({answer.query for answer in self.own_answers})

    def intervene(self) -> None:
        index = self._progress.interventions_made
        self._ask(index, self._counts[index])
        self._progress.interventions_made += 1

    def ask_last_queries(self) -> None:
        """Those that help to choose the policy."""
        self._ask(len(self._schedule), self.last_queries_left)
        self._progress.has_asked_last_queries = True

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
        self.queries |= {query.key: query for query in self._teacher.queries(list(self.queries))}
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
        if self._applied != (len(self.queries), len(self.answers)):
            self._applied = (len(self.queries), len(self.answers))
            self._method.apply(self.queries, self.answers)
        progress.has_untrained_answers |= len(self.answers) > progress.answers_applied
        progress.answers_applied = len(self.answers)
        if progress.has_untrained_answers and (has_settled or not progress.unsettled):
            progress.has_untrained_answers = False
            progress.offline_updates_due += self._config.intervention_updates
