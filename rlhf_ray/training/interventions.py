"""When to ask, whether to wait, and getting answers to the learners exactly once."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from rlhf_ray.config.feedback import ScheduleSettings
from rlhf_ray.envs.build import EnvFacts
from rlhf_ray.envs.memory import with_memory, without_memory
from rlhf_ray.feedback.query import IMPORTED_PREFIX, Answer, Edition, Query, Teacher, count_given
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.method import FeedbackMethod
from rlhf_ray.training.progress import Progress

_POLL_SECONDS = 0.2
_STEPS_MARGIN = 1.5  # episodes grow longer as the agent learns
_SPARING = 3  # after this many answers that add nothing, one intervention in this many asks
_WATCHABLE_SECONDS = 1.0
EXPLORING_STEPS = 1_024  # before a goal's first query
_ADDED_INTERVENTIONS = 6
_ADDED_SPAN = 0.85  # of the steps that are left

logger = logging.getLogger(__name__)


@dataclass
class _Counters:
    interventions_made: int = 0  # of the schedule
    unscheduled_made: int = 0
    added_steps: list[int] = field(default_factory=list)  # of those to come, for a raised budget
    # The interventions that still lack answers, each as its index and online step.
    unsettled: list[list[int]] = field(default_factory=list)
    answers_applied: int = 0
    has_untrained_answers: bool = False
    has_asked_last_queries: bool = False
    goal: int = 1
    amendments: int = 0


def query_key(intervention: int, position: int, goal: int) -> str:
    return f"intervention-{intervention}-{position}" + f"-goal-{goal}" * (goal > 1)


class Interventions:
    """The teacher's store is the truth. After a crash it is ahead, and the run catches up."""

    def __init__(
        self,
        settings: ScheduleSettings,
        env: EnvFacts,
        teacher: Teacher,
        method: FeedbackMethod,
        progress: Progress,
        on_answers: Callable[[], None],
    ) -> None:
        self._settings, self._env, self._teacher, self._method = settings, env, teacher, method
        self._progress, self._on_answers, self._counters = progress, on_answers, _Counters()
        self._schedule, self._scheduled = settings.schedule_in_budget(), len(settings.schedule())
        self._opened: Counter[int] = Counter()  # queries in the store, by intervention
        self._has_hurried = False
        self.queries: dict[str, Query] = {}
        self.answers: list[Answer] = []
        self.open_count = 0
        self._waiting_since: float | None = None
        self._polled_at = -math.inf
        self._applied: tuple[int, int] | None = None  # queries and answers, in this process

    @property
    def next_step(self) -> float:
        """The online step of the next intervention."""
        if not (upcoming := self._upcoming):
            return math.inf
        # The schedule doesn't count episodes played for ranking, but the budget does.
        settings, progress = self._settings, self._progress
        needed = _STEPS_MARGIN * self._method.steps_per_query * self._queries_to_spread
        last_chance = settings.steps - (progress.env_steps - progress.online_steps) - needed
        if upcoming[-1] < last_chance:
            return upcoming[0]
        return math.floor(upcoming[0] * last_chance / max(1, settings.steps))

    @property
    def made(self) -> int:
        return self._counters.interventions_made + self._counters.unscheduled_made

    @property
    def _upcoming(self) -> list[int]:
        return self._schedule[self._counters.interventions_made :] or self._counters.added_steps

    @property
    def queries_left(self) -> int:
        """Of the budget. Those opened after the last checkpoint count once they are reached."""
        counters = self._counters
        unscheduled = range(self._scheduled, self._scheduled + counters.unscheduled_made)
        made = (*range(counters.interventions_made), *unscheduled)
        return max(0, self._settings.query_budget - sum(self._opened[index] for index in made))

    @property
    def _queries_to_spread(self) -> int:
        return max(0, self.queries_left - self._settings.last_query_count())

    @property
    def answers_due_by(self) -> float:
        """The online step that training must not pass without the answers that are missing."""
        settings, unsettled = self._settings, self._counters.unsettled
        lead = 0 if settings.wait else settings.max_steps_ahead
        return min((step + lead for _, step in unsettled), default=math.inf)

    @property
    def is_over(self) -> bool:
        """Whether training is to end, whatever steps are left."""
        return False

    @property
    def pause_at(self) -> float:
        """The online step at which rounds must stop."""
        return min(math.inf if self._is_sparing else self.next_step, self.answers_due_by)

    @property
    def is_due_in_passing(self) -> bool:
        """While answers add nothing, they are asked for beside a round, so play is as without."""
        return self._is_sparing and (
            self.must_wait() or self._progress.online_steps >= self.next_step
        )

    @property
    def planned_queries(self) -> int | None:
        """Asked so far, and still to come. None if there is no end."""
        extra = sum(not key.startswith((IMPORTED_PREFIX, "intervention-")) for key in self.queries)
        to_come = self.queries_left if self._upcoming else self.last_queries_left
        return extra + self._settings.query_budget - self.queries_left + to_come

    @property
    def last_queries_left(self) -> int:
        wanted = 0 if self._counters.has_asked_last_queries else self._settings.last_query_count()
        return min(wanted, self.queries_left)

    @property
    def may_hide_a_wish(self) -> bool:
        """Answers about failures may repeat the env's reward, and yet those about success not."""
        is_free = not (self._counters.has_asked_last_queries or self._counters.unsettled)
        return (
            is_free
            and self._method.repeats_env_reward
            and self.queries_left > 1
            and bool(self._upcoming)
        )

    @property
    def awaits_last_answers(self) -> bool:
        return self._counters.has_asked_last_queries and bool(self._counters.unsettled)

    @property
    def _is_sparing(self) -> bool:
        """Unless the user said how much to ask, answers that add nothing are seldom asked for."""
        settings = self._settings
        is_default = settings.max_queries is None and settings.intervention_steps is None
        return is_default and self._method.repeats_env_reward

    @property
    def own_answers(self) -> list[Answer]:
        return [answer for answer in self.answers if not answer.query.startswith(IMPORTED_PREFIX)]

    @property
    def queries_answered(self) -> int:
        return len({answer.query for answer in self.own_answers})

    @property
    def steps_shown(self) -> int:
        """Of all the clips in all of this run's answers."""
        return sum(len(c) for answer in self.own_answers for c in self.queries[answer.query].clips)

    def must_wait(self) -> bool:
        is_spent = self._progress.env_steps >= self._settings.steps
        is_due = is_spent or self._progress.online_steps >= self.answers_due_by
        return is_due and bool(self._counters.unsettled)

    def save(self, writer: CheckpointWriter) -> None:
        writer.add_counters(self._counters)

    def load(self, reader: CheckpointReader) -> None:
        reader.fill(self._counters)

    def catch_up(self, saved: ScheduleSettings) -> bool:
        """With the answers and budgets given since a checkpoint. True if the answers changed."""
        settings, before = self._settings, (self._counters.answers_applied, self.edition)
        self.sync()
        has_more_queries = settings.query_budget > saved.query_budget
        self._counters.has_asked_last_queries &= not has_more_queries
        if has_more_queries or (settings.steps > saved.steps and self._schedule):
            self._plan_for_a_raised_budget()
        return (self._counters.answers_applied, self.edition) != before

    def _plan_for_a_raised_budget(self) -> None:
        """Once the schedule is spent, what is left is spread over the steps that are left."""
        if not self._upcoming:
            self._spread(_ADDED_INTERVENTIONS)

    def _spread(self, most: int, delay: int = 0) -> None:
        span = _ADDED_SPAN * max(0, self._settings.steps - self._progress.env_steps)
        count, delay = min(self._queries_to_spread, most if span else 1), min(delay, int(span / 4))
        first = self._progress.online_steps + delay
        self._counters.added_steps = [first + int((span - delay) * i / count) for i in range(count)]

    @property
    def edition(self) -> Edition:
        return Edition(self._counters.goal, self._counters.amendments)

    def _start_afresh(self, edition: Edition) -> None:
        counters, is_new_goal = self._counters, edition.goal != self._counters.goal
        counters.goal, counters.amendments = edition
        counters.answers_applied, self._applied = 0, None
        self._method.forget_answers()
        if is_new_goal:
            self.queries, self._opened, counters.unsettled = {}, Counter(), []
            counters.interventions_made, counters.has_asked_last_queries = self._scheduled, False
            self._progress.begin_goal()
            self._method.begin_goal()
            self._plan_for_a_new_goal()

    def _plan_for_a_new_goal(self) -> None:
        self._spread(max(1, self._scheduled), delay=EXPLORING_STEPS)

    def intervene(self) -> None:
        progress, counters, upcoming = self._progress, self._counters, self._upcoming
        count = math.ceil(self._queries_to_spread / len(upcoming))
        if self._is_sparing:
            count = int(min(count, self._spared_count()))
        if count and progress.online_steps < upcoming[0] and not self._has_hurried:
            self._has_hurried = True
            logger.warning("Asking ahead of the schedule, so that every query fits in --steps.")
        if counters.interventions_made < len(self._schedule):
            self._ask(counters.interventions_made, count)
            counters.interventions_made += 1
        else:
            self._ask_unscheduled(count)
            counters.added_steps.pop(0)

    def _spared_count(self) -> float:
        lengths = self._progress.recent_lengths
        is_brief = sum(lengths) < len(lengths) * self._env.frames_per_second * _WATCHABLE_SECONDS
        if is_brief and self.made < len(self._schedule) / 2:
            return 0  # the env's reward may soon make them longer
        return int(self.made % _SPARING == 0) if len(self.answers) >= _SPARING else math.inf

    def ask_last_queries(self, count: int) -> None:
        """Those about the policy that is to be delivered."""
        self._ask_unscheduled(count, is_last=True)
        self._counters.has_asked_last_queries = True

    def own_up_to_unasked_queries(self, is_solved: bool) -> None:
        is_expected = self._is_sparing or (is_solved and not self._settings.max_queries)
        if (left := self.queries_left) and not is_expected:
            cause = "the env was solved first" if is_solved else "--steps had no room for them"
            budget = self._settings.query_budget
            logger.warning(f"{left} of the {budget} queries were not asked: {cause}.")

    def _ask_unscheduled(self, count: int, is_last: bool = False) -> None:
        self._ask(self._scheduled + self._counters.unscheduled_made, count, is_last)
        self._counters.unscheduled_made += 1

    def _ask(self, index: int, count: int, is_last: bool = False) -> None:
        """Open an intervention's queries, less any that were opened before a crash."""
        self.sync()
        goal = self._counters.goal
        keys = [key for j in range(count) if (key := query_key(index, j, goal)) not in self.queries]
        drafts = self._method.propose(index, len(keys), self.queries, is_last) if keys else []
        for key, draft in zip(keys, drafts, strict=False):
            clips = tuple(without_memory(clip, self._env.spaces) for clip in draft.clips)
            self._teacher.ask(Query(key, self._progress.env_steps, clips), draft.videos)
        self._await(index)
        self.sync()

    def _await(self, intervention: int) -> None:
        self._counters.unsettled.append([intervention, self._progress.online_steps])

    def poll(self) -> None:
        """Between rounds. People answer in seconds, so the page isn't asked every time."""
        is_stale = time.monotonic() > self._polled_at + 5 * _POLL_SECONDS
        if is_stale if self._teacher.watches_videos else self.open_count:
            self.sync()

    def wait(self) -> None:
        """Wait a moment for answers. After `wait_timeout`, stop waiting for those that are open."""
        self._waiting_since = self._waiting_since or time.monotonic()
        if time.monotonic() > self._waiting_since + (self._settings.wait_timeout or math.inf):
            self.stop_waiting()
        self.sync()
        if self._teacher.watches_videos and self.must_wait():
            time.sleep(_POLL_SECONDS)

    def stop_waiting(self) -> None:
        """For the queries that are open. Late answers still count."""
        self._counters.unsettled.clear()
        self._waiting_since = None

    def sync(self) -> None:
        counters = self._counters
        # In this order, so that each closed query has its answers and each answer its query.
        if (edition := self._teacher.edition()) != self.edition:
            self._start_afresh(edition)
        open_keys = self._teacher.open_queries()
        self.answers = self._teacher.answers()
        for query in self._teacher.queries(list(self.queries)):
            clips = tuple(with_memory(clip, self._env.spaces) for clip in query.clips)
            self.queries[query.key] = replace(query, clips=clips)
            if query.key.startswith("intervention-"):
                self._opened[int(query.key.split("-")[1])] += 1
        self.open_count, self._polled_at = len(open_keys), time.monotonic()

        before = len(counters.unsettled)
        counters.unsettled = [
            entry
            for entry in counters.unsettled
            if any(key.startswith(f"intervention-{entry[0]}-") for key in open_keys)
        ]
        has_settled = len(counters.unsettled) < before
        if has_settled:
            self._waiting_since = None
        # While training waits, a batch of answers is applied as one, whenever each arrived.
        if self._settings.wait and counters.unsettled:
            return
        given = count_given(self.answers)
        if self._applied != (len(self.queries), given):
            self._applied = (len(self.queries), given)
            self._method.apply(self.queries, self.answers, given > counters.answers_applied)
        counters.has_untrained_answers |= given > counters.answers_applied
        counters.answers_applied = given
        if counters.has_untrained_answers and (has_settled or not counters.unsettled):
            self._train_on_answers()

    def _train_on_answers(self) -> None:
        self._counters.has_untrained_answers = False
        self._on_answers()
