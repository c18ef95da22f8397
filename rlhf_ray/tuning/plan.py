"""What a search will take, and how it fits the cluster."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rlhf_ray.config import Config
from rlhf_ray.errors import UserError
from rlhf_ray.hardware import NO_GPU, capacity
from rlhf_ray.tuning.spec import Spec

# For a rough estimate: a quick env and a small network on one core.
_SECONDS_PER_STEP = 1.5e-4
_SECONDS_PER_UPDATE = 3e-4
_SECONDS_PER_PRODUCT = 5e-11
_SECONDS_PER_RUN = 2


@dataclass(frozen=True)
class Plan:
    bundles: list[dict[str, float]]  # what one trial reserves
    at_once: int

    @classmethod
    def fit(cls, configs: Sequence[Config]) -> "Plan":
        """Trials share GPUs evenly, unless `gpus_per_learner` says how."""
        runners = max(config.num_env_runners or 0 for config in configs)
        if any(config.num_learners for config in configs):
            raise UserError(
                "A search gives each trial one learner, inside the trial: leave num_learners at 0."
            )
        cpus, gpus = int(capacity("CPU")), int(capacity("GPU"))
        if 1 + runners > cpus:
            raise UserError(
                f"Each trial needs {1 + runners} CPUs, and there are {cpus}: "
                "lower --num-env-runners."
            )
        at_once, main = cpus // (1 + runners), {"CPU": 1.0}
        if gpus and any(config.device != "cpu" for config in configs):
            stated = [
                c.gpus_per_learner for c in configs if "gpus_per_learner" in c.model_fields_set
            ]
            main["GPU"] = max(stated, default=math.floor(1e4 / math.ceil(at_once / gpus)) / 1e4)
            at_once = min(at_once, gpus * int(1 / main["GPU"]))
        elif any(config.device == "cuda" for config in configs):
            raise UserError(NO_GPU)
        return cls([main, *[{"CPU": 1.0}] * runners], at_once)

    def describe(self, spec: Spec, configs: Sequence[Config]) -> str:
        runs = spec.candidate_count * spec.seeds + 2 * spec.confirm_seeds
        labels = runs * np.mean([sum(c.query_counts()) + c.last_query_count() for c in configs])
        minutes = runs * np.mean([_rough_seconds(c) for c in configs]) / self.at_once / 60
        teachers = ", ".join(sorted({config.teacher for config in configs}))
        return (
            f"Trials: {spec.candidate_count:,} candidates on {spec.seeds} seeds, then the winner "
            f"and the default on {spec.confirm_seeds} more: "
            f"at most {runs:,} runs, {self.at_once} at a time.\n"
            f"Labels: at most about {labels:,.0f} ({teachers}).\n"
            f"Time:   roughly {math.ceil(minutes):,} min with a quick env if every run spends its "
            "budget, plus any waiting for people."
        )


def _rough_seconds(config: Config) -> float:
    products = config.batch_size * sum(a * b for a, b in pairwise(config.hidden_sizes))
    updates = (
        config.steps * config.updates_per_step
        + bool(config.demos) * config.pretrain_updates
        + len(config.schedule()) * config.intervention_updates
    )
    update = _SECONDS_PER_UPDATE + products * _SECONDS_PER_PRODUCT
    return _SECONDS_PER_RUN + config.steps * _SECONDS_PER_STEP + updates * update
