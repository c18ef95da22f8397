"""The run's settings as an RLlib AlgorithmConfig."""

import gc
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np
import ray
from ray.exceptions import RayActorError, RayTaskError
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlhf_ray.cluster.capacity import Capacity, Demand, can_ever_place, counted
from rlhf_ray.cluster.hardware import NO_GPU, has_local_gpu
from rlhf_ray.cluster.waiting import waiting_for
from rlhf_ray.config.config import Config
from rlhf_ray.config.named import find_object
from rlhf_ray.dqn.network import Architecture
from rlhf_ray.envs.build import EnvFacts
from rlhf_ray.errors import UserError, one_line
from rlhf_ray.ray_compat import ConfigHooks
from rlhf_ray.rllib.learners import DQNLearner, QModule
from rlhf_ray.rllib.options import RLLIB_NAMES, SETTINGS, refusal, settings_from
from rlhf_ray.rllib.runners import DQNEnvRunner, last_line

_LEARNER_STARTS = 3
_SHARED = ("env", "seed", "gamma", "learning_rate", "num_env_runners", "num_learners")
# What `resolve` adds, and what Tune adds to a trial's config.
_NOT_OPTIONS = ("settings", "env_facts", "algo_class", "class", "_is_frozen")


class RLHFDQNConfig(ConfigHooks, AlgorithmConfig):
    """`.training()` takes any setting of `rlhf_ray.Config`. With none, there is no feedback.

    Each setting that is given is an attribute, so Tune can search it. Others are absent or None.
    """

    algo_class: type | None
    num_gpus_per_learner: float
    settings: Config
    env_facts: EnvFacts

    def __init__(self, settings: Config | None = None, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class)
        self.env_runner_cls = DQNEnvRunner
        self.create_env_on_local_worker = True
        self.validate_env_runners_after_construction = self.log_sys_usage = False
        self.merge_env_runner_states = self.broadcast_env_runner_states = False
        for name in ("min_time_s_per_iteration", *_SHARED):
            setattr(self, name, None)
        if settings:
            always = {"feedback", "teacher", "stop_when_solved"}
            self.training(**{name: getattr(settings, name) for name in always} | settings.given)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(
            RLLIB_NAMES.get(name, name), "sampler" if name == "demos" and not value else value
        )

    def training(self, **values: Any) -> Self:
        for name, value in values.items():
            if name not in {*SETTINGS, "lr", "train_batch_size_per_learner"}:
                raise refusal(name)
            setattr(self, name, value)
        return self

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        """Tune's dict holds all of RLlib's keys, and a user's may hold any setting."""
        changes = _differences(config_dict, self.to_dict())
        for name in changes.keys() & {*SETTINGS, *RLLIB_NAMES}:
            setattr(self, name, changes.pop(name))
        return super().update_from_dict(changes)

    def validate(self) -> None:
        if "settings" not in vars(self):  # RLlib validates altered copies of a resolved one
            self.to_settings(default_runners=0)

    def to_settings(self, default_runners: int) -> Config:
        options = _differences(vars(self), vars(RLHFDQNConfig()))
        if not issubclass(self.env_runner_cls, DQNEnvRunner):
            raise UserError("env_runner_cls must be a subclass of DQNEnvRunner: leave it out.")
        return settings_from({"num_env_runners": default_runners} | options)

    def resolve(self, settings: Config, env_facts: EnvFacts) -> None:
        """Fill in what RLlib and the workers read."""
        self.settings, self.env_facts = settings, env_facts
        self.training(**{name: getattr(settings, name) for name in (*_SHARED, "batch_size")})

    def build_algo(self, *args: Any, **kwargs: Any) -> Any:
        # By name, as RLlib does for its own: the algorithm imports this file.
        self.algo_class = self.algo_class or find_object(f"{__package__}.algorithm:RLHFDQN", "")
        return super().build_algo(*args, **kwargs)

    def trial_bundles(self) -> list[dict[str, float]]:
        """For the algorithm, each runner and each learner. A trial gets a GPU only by asking."""
        settings = self.to_settings(default_runners=0)
        asks = settings.device == "cuda" or "gpus_per_learner" in settings.given
        share = self.num_gpus_per_learner or asks * settings.gpus_per_learner
        core, card = {"CPU": 1.0}, {"GPU": share} if share and settings.device != "cpu" else {}
        runners = [core] * (settings.num_env_runners or 0)
        if settings.num_learners:
            return [core, *runners, *[card or core] * settings.num_learners]
        return [core | card, *runners]

    def fit_to_cluster(self) -> None:
        """Ask for GPUs if any can be had. Ray would wait for ever for what it can't provide."""
        settings = self.settings
        share = self.num_gpus_per_learner or settings.gpus_per_learner
        if settings.device == "cpu":
            has_gpus = False
        elif trial := ray.util.get_current_placement_group():
            has_gpus = any(bundle.get("GPU") for bundle in trial.bundle_specs)
        elif settings.num_learners:
            has_gpus = can_ever_place(Demand(0, settings.num_learners, share))
        else:
            has_gpus = has_local_gpu()
        insists = settings.device == "cuda" or self.num_gpus_per_learner
        if insists and not has_gpus and settings.device != "cpu":
            count = settings.num_learners
            several = f"Ray has too few GPUs for {count} learners: set device=cpu, or use fewer."
            raise UserError(several if count > 1 else NO_GPU)
        self.num_gpus_per_learner = share if has_gpus else 0
        learners = self.learner_demand()
        demand = replace(learners, cpus=learners.cpus + self.num_env_runners)
        if not can_ever_place(demand):
            raise UserError(
                f"These runners and learners need {demand}, and {Capacity.at_most()}: "
                "lower --num-env-runners or --num-learners."
            )

    def learner_demand(self) -> Demand:
        """RLlib reserves a CPU for a learner process only if it has no GPU."""
        if self.num_gpus_per_learner:
            return Demand(0, self.num_learners, self.num_gpus_per_learner)
        return Demand(self.num_learners)

    def build_learner_group(self, **kwargs: Any) -> Any:
        for _ in range(_LEARNER_STARTS):
            try:
                with self._waiting_for_learners():
                    return super().build_learner_group(**kwargs)
            except RayTaskError as error:
                if not self.num_gpus_per_learner:
                    raise
                raise UserError(
                    f"A learner couldn't start on its GPU ({one_line(error.cause)}): "
                    "check its node's driver and torch, or set device=cpu."
                ) from error
            except RayActorError as error:  # Ray takes seconds to notice that a node has gone
                cause = last_line(error)
            gc.collect()  # or the learners that did start would keep their room
        raise UserError(f"The learners can't start ({cause}): check their nodes.")

    def _waiting_for_learners(self) -> AbstractContextManager[None]:
        """Nothing can go on without them, so RLlib waits for their nodes without limit."""
        demand = self.learner_demand()
        if not self.num_learners:
            return nullcontext()
        if not can_ever_place(demand):  # their node was lost, and nothing replaces it
            raise UserError(
                f"The learners need {demand}, and {Capacity.at_most()}: "
                "add a node or lower --num-learners, then resume the run."
            )
        return waiting_for(
            demand,
            counted(self.num_learners, "learner"),
            "Stopped. To go on, `rlhf-ray resume` the run's folder.",
        )

    @property
    def is_offline(self) -> bool:
        return False  # RLlib's own offline pipeline can't read JsonWriter's default output

    def get_default_learner_class(self) -> type:
        return DQNLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        architecture = Architecture.of(self.settings, self.env_facts.spaces)
        return RLModuleSpec(
            module_class=QModule,
            observation_space=self.env_facts.spaces.observation,
            action_space=self.env_facts.spaces.action,
            model_config={"architecture": architecture.to_json(), "seed": self.settings.seed},
        )


def _differences(values: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if name not in _NOT_OPTIONS
        and not name.startswith("__")
        and (name not in usual or np.any(value != usual[name]))
    }
