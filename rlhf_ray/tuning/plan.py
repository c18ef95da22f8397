"""What a search will take, and how it fits the cluster."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from rlhf_ray.cluster.capacity import PARTS_OF_A_GPU, Capacity, Demand
from rlhf_ray.cluster.hardware import NO_GPU
from rlhf_ray.config.config import Config
from rlhf_ray.errors import UserError
from rlhf_ray.tuning.spec import Spec

# For a rough estimate: a quick env and a small network on one core.
_SECONDS_PER_STEP = 1.5e-4
_SECONDS_PER_UPDATE = 3e-4
_SECONDS_PER_PRODUCT = 5e-11
_SECONDS_PER_RUN = 2


@dataclass(frozen=True)
class Plan:
    trial: Demand
    at_once: int

    @classmethod
    def fit(cls, configs: Sequence[Config], capacity: Capacity) -> Plan:
        """Trials share GPUs evenly, unless `gpus_per_learner` says how."""
        runners = max(config.num_env_runners or 0 for config in configs)
        if any(config.num_learners for config in configs):
            raise UserError(
                "A search gives each trial one learner, inside the trial: leave num_learners at 0."
            )
        trial = Demand(1 + runners)
        if capacity.gpus and any(config.device != "cpu" for config in configs):
            trial = replace(trial, gpu_users=1, gpu_users_have_cpus=True)
            stated = [
                c.gpus_per_learner for c in configs if "gpus_per_learner" in c.model_fields_set
            ]
            trial = replace(trial, gpu_share=max(stated, default=_even_share(trial, capacity)))
        elif any(config.device == "cuda" for config in configs):
            raise UserError(NO_GPU)
        if not (at_once := capacity.copies(trial)):
            raise UserError(f"Each trial needs {trial}, and {capacity}: lower --num-env-runners.")
        return cls(trial, at_once)

    @property
    def bundles(self) -> list[dict[str, float]]:
        """What one trial reserves: for itself, then for each runner."""
        gpu = {"GPU": self.trial.gpu_share} if self.trial.gpu_users else {}
        return [{"CPU": 1.0} | gpu, *[{"CPU": 1.0}] * (self.trial.cpus - 1)]

    def describe(self, spec: Spec, configs: Sequence[Config]) -> str:
        runs = spec.candidate_count * spec.seeds + 2 * spec.confirm_seeds
        labels = runs * np.mean([sum(c.query_counts()) + c.last_query_count() for c in configs])
        at_once = min(self.at_once, runs)
        minutes = runs * np.mean([_rough_seconds(c) for c in configs]) / at_once / 60
        teachers = ", ".join(sorted({config.teacher for config in configs}))
        return (
            f"Trials: {spec.candidate_count:,} candidates on {spec.seeds} seeds, then the winner "
            f"and the default on {spec.confirm_seeds} more: "
            f"at most {runs:,} runs, {at_once} at a time.\n"
            f"Queries: at most about {labels:,.0f} ({teachers}).\n"
            f"Time:   roughly {math.ceil(minutes):,} min with a quick env if every run spends its "
            "budget, plus any waiting for people."
        )


def _even_share(trial: Demand, capacity: Capacity) -> float:
    """The share of a card that lets in as many trials as there are cores for."""
    trials = capacity.copies(replace(trial, gpu_share=1 / PARTS_OF_A_GPU))
    return PARTS_OF_A_GPU // max(1, math.ceil(trials / capacity.gpus)) / PARTS_OF_A_GPU


def _rough_seconds(config: Config) -> float:
    products = config.batch_size * sum(a * b for a, b in pairwise(config.hidden_sizes))
    updates = (
        config.steps * config.updates_per_step
        + bool(config.demos) * config.pretrain_updates
        + len(config.schedule()) * config.intervention_updates
    )
    update = _SECONDS_PER_UPDATE + products * _SECONDS_PER_PRODUCT
    return _SECONDS_PER_RUN + config.steps * _SECONDS_PER_STEP + updates * update
