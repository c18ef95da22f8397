"""A search, as its YAML file states it. Nothing in it is run as code."""

import hashlib
import json
import math
from dataclasses import dataclass
from itertools import islice, product
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from rlhf_ray.config.base import Settings
from rlhf_ray.config.config import Config
from rlhf_ray.errors import UserError
from rlhf_ray.report.measures import RunResult

if TYPE_CHECKING:
    from ray.tune.search.sample import Domain

MAX_RUNS = 100_000
_MAX_CHECKED = 2_000
ARM = "arm"


class Axis(Settings):
    """The values of one setting: `grid`, `choice` or `range`."""

    grid: list[JsonValue] | None = None
    choice: list[JsonValue] | None = None
    range: tuple[int | float, int | float] | None = None  # whole numbers if both ends are
    log: bool = False

    @property
    def extremes(self) -> list[Any]:
        return self.grid or self.choice or list(self.range or ())

    def check(self, name: str) -> None:
        if sum(map(bool, (self.grid, self.choice, self.range))) != 1:
            raise UserError(
                f"Under search, {name} needs exactly one of grid, choice or range, with values."
            )
        if self.range and not (0 if self.log else -math.inf) < self.range[0] < self.range[1]:
            raise UserError(f"The range of {name} must be [low, high], and above 0 if log is true.")

    def domain(self) -> Domain:
        """Lists are drawn by position, as Optuna takes only plain values."""
        from ray import tune

        if not self.range:
            return tune.choice(list(range(len(self.extremes))))
        low, high = self.range
        if isinstance(low, int) and isinstance(high, int):
            return (tune.lograndint if self.log else tune.randint)(low, high + 1)
        return (tune.loguniform if self.log else tune.uniform)(low, high)

    def value(self, drawn: Any) -> Any:
        if not self.range:
            return self.extremes[drawn]
        return float(f"{drawn:.4g}") if isinstance(drawn, float) else drawn


class HeldEqual(Settings):
    queries: NonNegativeInt | None = None
    offline_updates: NonNegativeInt | None = None


@dataclass(frozen=True)
class Candidate:
    """Values for the searched settings, and for `arm` if the search has arms."""

    settings: dict[str, Any]

    @property
    def name(self) -> str:
        parts = [v if k == ARM else f"{k}={v}" for k, v in self.settings.items()]
        return ", ".join(parts) or "default"

    @property
    def key(self) -> str:
        """Names its folder, so that a search run again finds its finished runs."""
        return hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()[:12]


def on_device(config: Config, device: str) -> Config:
    """With `device` in place of `auto`."""
    return config.replace(device=device) if config.device == "auto" else config


class Spec(Settings):
    settings: dict[str, JsonValue] = {}
    arms: dict[str, dict[str, JsonValue]] = {}
    search: dict[str, Axis] = {}
    algorithm: Literal["grid", "random", "optuna"] | None = None
    samples: Annotated[int, Field(ge=1, le=MAX_RUNS)] = 20
    seeds: PositiveInt = 3
    first_seed: NonNegativeInt = 0
    objective: Literal["steps_to_solve", "area", "final_return", "teacher_score"] = "steps_to_solve"
    asha: bool = False
    hold_equal: HeldEqual = HeldEqual()
    confirm_seeds: NonNegativeInt = 10
    # Of the release that began the search. It is no part of what the file states.
    defaults: dict[str, JsonValue] = Field({}, exclude=True)

    @property
    def axes(self) -> dict[str, Axis]:
        return ({ARM: Axis(grid=list(self.arms))} if self.arms else {}) | self.search

    @property
    def method(self) -> str:
        return self.algorithm or ("grid" if all(a.grid for a in self.axes.values()) else "random")

    @property
    def candidate_count(self) -> int:
        grids = math.prod(len(axis.grid or [0]) for axis in self.axes.values())
        if self.method == "optuna":
            return self.samples
        return grids if all(axis.grid for axis in self.axes.values()) else grids * self.samples

    @property
    def search_seeds(self) -> list[int]:
        return list(range(self.first_seed, self.first_seed + self.seeds))

    @property
    def fresh_seeds(self) -> list[int]:
        return [self.first_seed + self.seeds + i for i in range(self.confirm_seeds)]

    def check(self) -> list[Config]:
        """Refuse what can't run. Returns the configs at the corners of the search."""
        if not self.axes:
            raise UserError("There is nothing to search: add `search` or `arms` to the file.")
        for name, axis in self.search.items():
            axis.check(name)
            if self.method == "grid" and not axis.grid:
                raise UserError(
                    f"A grid search needs grid values for {name}: or set algorithm to random."
                )
        named = set().union(self.settings, self.search, *self.arms.values())
        for name in ("seed", "out"):
            if name in named:
                raise UserError(
                    f"A search sets each run's {name} itself: use seeds, first_seed and --out."
                )
        if self.candidate_count * self.seeds + 2 * self.confirm_seeds > MAX_RUNS:
            raise UserError(f"That is over {MAX_RUNS:,} runs: search fewer values or seeds.")
        axes = self.axes
        corners = [
            dict(zip(axes, c, strict=True))
            for c in islice(product(*(a.extremes for a in axes.values())), _MAX_CHECKED)
        ]
        singles = [
            corners[0] | {name: value} for name, axis in axes.items() for value in axis.extremes
        ]
        return [self.config(Candidate(each), self.first_seed) for each in (*corners, *singles)]

    def candidate(self, drawn: dict[str, Any]) -> Candidate:
        return Candidate({name: axis.value(drawn[name]) for name, axis in self.axes.items()})

    def draws(self) -> list[dict[str, Any]]:
        """All of a grid or random search's. Each random draw is crossed with the grids."""
        grids = {name: range(len(axis.grid)) for name, axis in self.axes.items() if axis.grid}
        domains = {name: axis.domain() for name, axis in self.axes.items() if not axis.grid}
        rng = np.random.default_rng(self.first_seed)
        draws = []
        for _ in range(self.samples if domains else 1):
            drawn = {n: np.asarray(d.sample(random_state=rng)).item() for n, d in domains.items()}
            draws += [drawn | dict(zip(grids, c, strict=True)) for c in product(*grids.values())]
        return list({self.candidate(drawn).key: drawn for drawn in draws}.values())

    def values(self, candidate: Candidate) -> dict[str, Any]:
        """The candidate's settings, as a config file would hold them."""
        searched = dict(candidate.settings)
        arm = self.arms.get(searched.pop(ARM, ""), {})
        values: dict[str, Any] = {"teacher": "oracle"} | self.settings | arm | searched
        from_preset = Config(preset=values.get("preset")).given.keys()
        values = {k: v for k, v in self.defaults.items() if k not in from_preset} | values
        if self.objective != "steps_to_solve":
            values["stop_when_solved"] = False
        if self.hold_equal.queries is not None:
            values["max_queries"] = self.hold_equal.queries
        if (total := self.hold_equal.offline_updates) is not None:
            config = Config(**values)
            phases = sum(count > 0 for count in config.query_counts())
            if config.demos:  # pretraining gets what the interventions leave
                values["pretrain_updates"] = total - phases * config.intervention_updates
            elif phases:
                values["intervention_updates"] = total // phases
            if values.get("pretrain_updates", 0) < 0 or (
                not config.demos and "intervention_updates" in searched
            ):
                raise UserError(
                    f"{candidate.name} can't keep to {total:,} offline updates: raise hold_equal's "
                    "offline_updates, or don't search intervention_updates."
                )
        return values

    def config(self, candidate: Candidate, seed: int) -> Config:
        # A core for each trial fills a machine better than runners do.
        defaults: dict[str, Any] = {"num_env_runners": 0}
        if seed in self.search_seeds:  # nothing after its first pass changes a steps_to_solve
            defaults["confirm_solved"] = False
        values: dict[str, Any] = defaults | self.values(candidate) | {"seed": seed}
        return Config(**values)

    def score(self, record: RunResult) -> float:
        if self.objective == "steps_to_solve":
            unsolved = 2.0 * max(1, record.config.steps, self._largest_budget)
            return min(record.steps_to_solve, unsolved)
        if self.objective == "area":
            return record.area
        return record.summary["score" if self.objective == "final_return" else self.objective]

    @property
    def _largest_budget(self) -> int:
        """A run that never solves counts as twice this, so worse than any that does."""
        budgets: list[Any] = [arm["steps"] for arm in self.arms.values() if "steps" in arm]
        budgets += self.search["steps"].extremes if "steps" in self.search else []
        return int(max(budgets, default=0))

    @property
    def mode(self) -> str:
        return "min" if self.objective == "steps_to_solve" else "max"
