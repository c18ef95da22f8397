"""The numbers that describe one run."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rlhf_ray.config.config import Config
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.database import Database
from rlhf_ray.feedback.team import Labeller, Team
from rlhf_ray.storage.run_folder import Run

SMOOTHING = 0.97
_SINCE_THE_FIRST_RELEASE = ("video_seconds", "taught", "teacher_score")


@dataclass(frozen=True)
class RunResult:
    """What a run folder says of its run. Steps that were never reached are infinite."""

    path: Path
    config: Config
    summary: dict[str, Any]
    history: list[dict[str, float]]
    given_as: str = ""  # where that isn't `path`, as with a mirror

    @classmethod
    def read(cls, path: Path, given_as: str = "") -> RunResult:
        run = Run.open(path)
        if not (path / "summary.json").exists():
            raise UserError(f"{path} has no results yet: go on with `rlhf-ray resume {path}`.")
        return cls(path, run.config, run.summary, run.history(), given_as)

    @property
    def location(self) -> str:
        return self.given_as or str(self.path)

    def series(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        points = sorted((row["env_steps"], row[name]) for row in self.history if name in row)
        steps, values = np.array(points).reshape(-1, 2).T
        return steps, values

    @cached_property
    def greedy(self) -> tuple[np.ndarray, np.ndarray]:
        return self.series("eval/return")

    @cached_property
    def training(self) -> tuple[np.ndarray, np.ndarray]:
        """The return with exploration on, smoothed as TensorBoard does."""
        steps, values = self.series("train/return")
        total, weight, smoothed = 0.0, 0.0, []
        for value in values:
            total, weight = SMOOTHING * total + value, SMOOTHING * weight + 1
            smoothed.append(total / weight)
        return steps, np.array(smoothed)

    @cached_property
    def asked_at(self) -> list[int]:
        """The env steps at which queries were made."""
        sql = "SELECT DISTINCT step FROM queries WHERE NOT copied"
        return self._from_the_store(lambda database: [step for (step,) in database.run(sql)])

    @cached_property
    def labellers(self) -> list[Labeller]:
        """Those who answered."""
        everyone = self._from_the_store(lambda database: Team(database).table()[0])
        return [each for each in everyone if each.answers]

    def _from_the_store(self, read: Callable[[Database], list]) -> list:
        if not (path := Run(self.path).feedback_path).exists():
            return []
        with closing(Database(path, read_only=True)) as database:
            return read(database)

    @property
    def climbs_through_zero(self) -> bool:
        """Only then is a return of 0 a milestone."""
        first = self.training[1][:1].tolist() + self.greedy[1][:1].tolist()
        return min(first, default=0) < 0 < (self.summary["reward_threshold"] or 0)

    @property
    def steps_to_solve(self) -> float:
        steps = self.summary["steps_to_solve"]
        return math.inf if steps is None else steps

    @property
    def is_finished(self) -> bool:
        return self.summary["finished"]

    @cached_property
    def has_env_reward(self) -> bool:
        """False for a run from rankings alone whose env paid nothing."""
        return self.config.uses_env_reward or bool(self.greedy[1].any() or self.training[1].any())

    @property
    def steps_watched(self) -> int:
        """How far the run got. It says nothing of what later steps would have reached."""
        return min(self.summary["env_steps"], self.config.steps)

    @property
    def area(self) -> float:
        """The greedy return, averaged over the whole budget."""
        steps, values = self.greedy
        if not len(steps):  # an offline run, with a budget of 0
            return self.summary["score"]
        return float(np.interp(np.linspace(0, self.config.steps, 1_001), steps, values).mean())

    @property
    def offline_changes(self) -> list[tuple[int, float]]:
        """Each intervention (0 for none yet), and the change over the offline phases after it."""
        changes: dict[int, float] = {}
        intervention = 0
        for row in self.history:
            intervention = int(row.get("feedback/intervention", intervention))
            if "offline/return_after" in row:
                change = row["offline/return_after"] - row["offline/return_before"]
                changes[intervention] = changes.get(intervention, 0) + change
        return list(changes.items())

    def figures(self) -> dict[str, float]:
        threshold, score = self.summary["reward_threshold"], self.summary["score"]
        return {
            "greedy_steps_to_0": _first_reaching(self.greedy, 0),
            "steps_to_solve": self.steps_to_solve,
            "training_steps_to_0": _first_reaching(self.training, 0),
            "training_steps_to_threshold": _first_reaching(self.training, threshold),
            "final_return": score if self.is_finished and score is not None else math.nan,
            "queries_answered": self.summary["queries_answered"],
            "labeller_minutes": self.summary["labeller_seconds"] / 60,
            "env_steps": self.summary["env_steps"],
            "wall_seconds": self.summary["wall_seconds"],
            **{name: _or_nan(self.summary.get(name)) for name in _SINCE_THE_FIRST_RELEASE},
        }


def _or_nan(figure: float | None) -> float:
    return math.nan if figure is None else float(figure)


def _first_reaching(series: tuple[np.ndarray, np.ndarray], level: float | None) -> float:
    steps, values = series
    return math.inf if level is None else float(min(steps[values >= level], default=math.inf))
