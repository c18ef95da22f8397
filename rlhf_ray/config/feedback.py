"""The settings of queries and what is made of their answers."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rlhf_ray.config.base import Fraction, Settings
from rlhf_ray.config.named import Name
from rlhf_ray.config.task import DemoSettings

if TYPE_CHECKING:
    import numpy as np

MAX_QUERIES, MAX_INSTRUCTIONS = 100_000, 10_000
Epsilons = Annotated[tuple[Fraction, ...], Field(min_length=1)]


class FeedbackSettings(DemoSettings):
    """Feedback."""

    feedback: Literal["none", "bonus", "reward-model"] = "reward-model"
    """How rankings teach."""
    teacher: Name = "human"
    """`human`, a simulation such as `oracle`, or `module:function`. In `a,b,c` they take turns."""
    teacher_delay: NonNegativeFloat = 0
    """A simulated teacher answers each query this many rounds late on average, so out of order."""
    labels_from: Path | tuple[Path, ...] | None = None
    """Earlier runs or datasets to take answers from. They don't count towards the budget."""
    max_queries: Annotated[int, Field(ge=0, le=MAX_QUERIES)] | None = None
    """A goal's queries. Unset: 20; 50 with no env reward; for a bonus, one an intervention."""
    clips_per_query: Annotated[int, Field(ge=2, le=8)] = 5
    """How many clips a query shows."""
    query_epsilons: Epsilons = (0.05, 0.1, 0.2, 0.3, 0.5)
    """The epsilons of the episodes played for a query, spread over its clips."""
    bonus: NonNegativeFloat | None = None
    """The best clip's bonus; the worst gets minus this. Unset: the spread of the returns."""
    intervention_updates: NonNegativeInt = 192
    """Offline updates after each intervention."""

    @property
    def label_sources(self) -> tuple[Path, ...]:
        return (self.labels_from,) if isinstance(self.labels_from, Path) else self.labels_from or ()

    @property
    def needs_recorded_rewards(self) -> bool:
        """Most simulated teachers rank by them."""
        names = {name.strip() for name in self.teacher.split(",")} - {"human", "random"}
        reads_them = any(name.isidentifier() for name in names)
        return self.uses_env_reward or (reads_them and self.feedback != "none")

    def clip_epsilons(self) -> list[float]:
        """An epsilon for each clip of a query, spread evenly over `query_epsilons`."""
        stride = (len(self.query_epsilons) - 1) / (self.clips_per_query - 1)
        return [self.query_epsilons[round(i * stride)] for i in range(self.clips_per_query)]

    def clip_seeds(self, rng: np.random.Generator, queries: int, same_start: bool) -> list[int]:
        """A seed for each clip of that many queries."""
        size = self.clips_per_query
        seeds = rng.integers(2**31, size=queries * size)
        return (seeds[::size].repeat(size) if same_start else seeds).tolist()


class ScheduleSettings(FeedbackSettings):
    """When to intervene."""

    intervention_steps: tuple[NonNegativeInt, ...] | None = None
    """The online steps at which to intervene. If set, it replaces the next four."""
    first_intervention: NonNegativeInt | None = None
    """The online step of the first. Unset: 1,024, or 0 for a reward model with demonstrations."""
    interventions: Annotated[int, Field(ge=0, le=1_000)] | None = None
    """How many. Unset: one a query, up to 20, or 18 with no env reward; 3 for a bonus."""
    intervention_gap: PositiveInt | None = None
    """The first gap. Unset: 384; with no env reward, to fill 85% of steps; 1,024 for a bonus."""
    intervention_gap_growth: Annotated[float, Field(ge=1, le=2)] | None = None
    """Each gap over the last. Unset: 1.2; less with no env reward; 1 for a bonus or a set gap."""
    wait: bool = True
    """Wait for the answers at each intervention."""
    wait_timeout: PositiveFloat | None = None
    """Go on after waiting this many seconds. Late answers still count."""
    max_steps_ahead: NonNegativeInt = 5_000
    """When not waiting, how many online steps training may run past an unanswered query."""
    open_ended: bool = False
    """As in `teach`: there is no schedule, and queries are made as answers come."""
    steps_per_answer: PositiveInt = 10_000
    """When open-ended, how many online steps training runs past the last answer."""

    @property
    def asks_people(self) -> bool:
        return self.teacher == "human" and self.query_budget > 0

    @property
    def learns_offline(self) -> bool:
        """From rankings of the demonstrations, with no env steps."""
        wants_rankings = self.feedback == "reward-model" and not self.uses_env_reward
        return wants_rankings and self.steps == 0 and bool(self.demos) and not self.open_ended

    @property
    def query_budget(self) -> int:
        if self.feedback == "none":
            return 0
        if self.max_queries is not None:
            return self.max_queries
        if self.feedback == "bonus":
            return len(self.schedule_in_budget())
        return MAX_QUERIES if self.open_ended else 20 if self.uses_env_reward else 50

    @property
    def expected_queries(self) -> int:
        return 20 if self.open_ended and self.max_queries is None else self.query_budget

    def with_fixed_schedule(self) -> Self:
        """With the unset schedule settings filled in, so that a larger budget doesn't move them."""
        if self.open_ended:
            return self
        learns_reward, gap = self.feedback == "reward-model", 1_024
        if self.max_queries and self.steps <= 3 * gap:  # or some would never be asked
            gap = max(1, self.steps // 4)
        first, count, growth, span = gap, 3, 1.0, 0.85
        if learns_reward:
            first = 0 if self.demos else min(gap, self.steps // 4)
            # Beside the env's reward, answers are worth most early, before it has been found.
            count, growth = (
                (min(20, self.query_budget), 1.2) if self.uses_env_reward else (18, 1.03)
            )
            teaching = self.query_budget - self.last_query_count()
            if not self.uses_env_reward and self.interventions is None and 0 < teaching < count:
                # Or all would be spent before the policy shows what it makes of them.
                count, span = teaching, span * (1 - 1 / teaching)
                growth = 3 ** (1 / max(2, count - 2))
        first = first if self.first_intervention is None else self.first_intervention
        count = count if self.interventions is None else self.interventions
        growth = self.intervention_gap_growth or (1.0 if self.intervention_gap else growth)
        if learns_reward:
            gaps = sum(growth**i for i in range(count - 1)) or 1
            gap = max(1, round((span * self.steps - first) / gaps))
            gap = min(gap, 384) if self.uses_env_reward else gap
        return self.replace(
            first_intervention=first,
            interventions=count,
            intervention_gap=self.intervention_gap or gap,
            intervention_gap_growth=growth,
        )

    def schedule(self) -> list[int]:
        """The online step of each intervention."""
        if self.feedback == "none" or self.open_ended:
            return []
        if self.intervention_steps is not None:
            return sorted(self.intervention_steps)
        fixed: Any = self.with_fixed_schedule()
        steps: list[int] = []
        step, gap = fixed.first_intervention, fixed.intervention_gap
        while len(steps) < fixed.interventions and step < 2**53:
            steps.append(round(step))
            step, gap = step + gap, gap * fixed.intervention_gap_growth
        return steps

    def schedule_in_budget(self) -> list[int]:
        if self.learns_offline:
            return [0] * len(self.schedule())
        return [step for step in self.schedule() if step < self.steps]

    def query_counts(self) -> list[int]:
        """How many queries each intervention makes. The early ones get what doesn't divide."""
        interventions = len(self.schedule_in_budget())
        budget = self.query_budget - self.last_query_count()
        return [len(range(i, budget, interventions)) for i in range(interventions)]

    def last_query_count(self) -> int:
        """How many queries are kept back to test the policy, where no env reward can."""
        if self.feedback != "reward-model" or self.uses_env_reward or self.open_ended:
            return 0
        if self.learns_offline:
            return 0
        # Enough that random answers side with it every time only once in a hundred runs.
        orders = math.comb(self.clips_per_query, self.clips_per_query // 2)
        return min(math.ceil(math.log(99, orders)), (self.query_budget + 7) // 10)


class RewardModelSettings(ScheduleSettings):
    """The reward model."""

    reward_model: Literal["auto", "sparse", "linear", "mlp", "transformer"] = "auto"
    """`auto`: `sparse` for observations of up to 128 numbers, else `mlp`."""
    only_as_needed: bool = True
    """Beside the env's reward, it counts only as far as the answers differ from that reward."""
    query_selection: Literal["disagreement", "recent", "uniform"] = "disagreement"
    """Recent episodes that the ensemble disagrees on, any recent ones, or any at all."""
    clip_steps: PositiveInt | None = None
    """Rank clips of this many steps. Unset: whole episodes, up to `clip_seconds`."""
    clip_seconds: PositiveFloat | None = 30
    """Of an episode whose video is longer, a part this long is ranked. `null`: the whole."""
    shared_starts: Fraction = 0.5
    """The share of episodes that begin as their neighbours do, so that a query's clips can too."""
    label_noise: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of choices taken to be random."""
    reward_updates: PositiveInt = 150
    """Updates to each member of a neural ensemble, at each fit."""
    rune: NonNegativeFloat = 0
    """RUNE's beta_0: a bonus for the ensemble's disagreement. The paper uses 0.05."""
    surf: bool = False
    """SURF: crop the clips, and learn from confident guesses about unlabelled pairs."""
    prefer_demos: bool = False
    """Take demonstrations to be better than the first episodes. Wrong for poor demonstrators."""
    finalist_episodes: PositiveInt = 20
    """With no env reward, the episodes that each of the last snapshots plays to be chosen."""

    @property
    def adds_to_env_reward(self) -> bool:
        """Whether the learned reward is there for what the env's leaves out."""
        return self.uses_env_reward and self.only_as_needed

    def with_clip_steps(self, frames_per_second: float) -> Self:
        """With `clip_seconds` in steps."""
        if self.clip_steps or not self.clip_seconds or self.feedback != "reward-model":
            return self
        return self.replace(clip_steps=math.ceil(self.clip_seconds * frames_per_second))


class PeopleSettings(Settings):
    """People."""

    instructions: Annotated[str, Field(max_length=MAX_INSTRUCTIONS)] = ""
    """What labellers should prefer, shown on the page."""
    answers_per_query: PositiveInt | Literal["everyone"] = 1
    """How many people answer each query. `everyone`: all who are invited."""
    lease_seconds: PositiveFloat = 60
    """A query is offered to others once its labeller's page has been gone for this long."""
