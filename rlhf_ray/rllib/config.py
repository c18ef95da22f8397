"""The run's settings as an RLlib AlgorithmConfig."""

import gc
import os
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

from ray.exceptions import RayActorError, RayTaskError
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_context import EnvContext

from rlhf_ray.cluster.capacity import Capacity, Demand, can_ever_place, counted
from rlhf_ray.cluster.hardware import NO_GPU, default_runner_count, has_local_gpu
from rlhf_ray.cluster.waiting import waiting_for
from rlhf_ray.config.config import Config
from rlhf_ray.dqn.network import Architecture
from rlhf_ray.envs.build import Env, EnvFacts, EnvSource, find_env, import_object
from rlhf_ray.errors import UserError, one_line
from rlhf_ray.ray_compat import ConfigHooks, registered_env
from rlhf_ray.rllib.learners import DQNLearner, QModule
from rlhf_ray.rllib.runners import DQNEnvRunner, last_line

# Settings that RLlib's own builder methods set, and their attributes there.
_RLLIB_NAMES = {
    "env_kwargs": "env_config",
    "gamma": "gamma",
    "learning_rate": "lr",
    "batch_size": ConfigHooks.BATCH_SIZE,
    "num_env_runners": "num_env_runners",
    "num_learners": "num_learners",
    "seed": "seed",
}
_LEARNER_STARTS = 3


class RLHFDQNConfig(ConfigHooks, AlgorithmConfig):
    """`.training()` takes any setting of `rlhf_ray.Config`. With none, there is no feedback."""

    env: Any
    algo_class: type | None
    num_gpus_per_learner: float

    def __init__(
        self,
        settings: Config | None = None,
        algo_class: type | None = None,
        env: EnvFacts | None = None,
    ) -> None:
        super().__init__(algo_class=algo_class)
        self.env_runner_cls = DQNEnvRunner
        self.create_env_on_local_worker = True
        self.validate_env_runners_after_construction = False
        self.min_time_s_per_iteration = None
        self.log_sys_usage = False
        self.merge_env_runner_states = self.broadcast_env_runner_states = False
        self.settings: Config
        self.env_facts: Any = env
        self.env_source: EnvSource
        self._adopt(settings or Config(feedback="none", teacher="oracle", stop_when_solved=False))

    def training(self, **values: Any) -> Self:
        ours = {name: values.pop(name) for name in list(values) if name in Config.model_fields}
        if "preset" in values:
            ours = Config(preset=values.pop("preset")).model_dump(exclude_unset=True) | ours
        if unknown := values.keys() - {"lr", "train_batch_size_per_learner"}:
            self.settings.replace(**dict.fromkeys(unknown))  # raises, naming the nearest setting
        super().training(**values)
        if ours:
            env = self.env
            self._adopt(self._current().replace(**ours))
            if not isinstance(env, str):
                self.env = env
        return self

    def build_algo(self, *args: Any, **kwargs: Any) -> Any:
        # By name, as RLlib does for its own: the algorithm imports this file.
        self.algo_class = self.algo_class or import_object(f"{__package__}.algorithm:RLHFDQN")
        return super().build_algo(*args, **kwargs)

    def resolve(self) -> None:
        """Fold in what RLlib's builder methods set, and find the env."""
        self.settings = settings = self._current()
        if creator := registered_env(self.env) if isinstance(self.env, str) else self.env:
            self.env_source = partial(_from_rllib_creator, creator)
        else:
            self.env_source = find_env(settings.env)
        if self.env_facts is None:
            with closing(self.make_env()) as env:
                self.env_facts = env.facts
        self.settings = settings.with_defaults_from(self.env_facts.spaces.preset)
        for name, attribute in _RLLIB_NAMES.items():
            setattr(self, attribute, getattr(self.settings, name))

    def fit_to_cluster(self) -> None:
        """Ask for GPUs if any can be had. Ray would wait for ever for what it can't provide."""
        settings = self.settings
        share = self.num_gpus_per_learner or settings.gpus_per_learner
        if settings.device == "cpu":
            has_gpus = False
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

    def make_env(self, render: bool = False) -> Env:
        return Env(self.settings, render=render, source=self.env_source)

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

    def _adopt(self, settings: Config) -> None:
        if settings.num_env_runners is None:
            settings = settings.replace(num_env_runners=default_runner_count())
        self.settings, self.env, self.input_ = settings, settings.env, settings.demos or "sampler"
        for name, attribute in _RLLIB_NAMES.items():
            setattr(self, attribute, getattr(settings, name))

    def _current(self) -> Config:
        values = {name: getattr(self, attribute) for name, attribute in _RLLIB_NAMES.items()}
        sources = self.input_ if isinstance(self.input_, list) else [self.input_]
        if len(sources) != 1:
            raise UserError("offline_data takes one input: give a folder or a glob for many files.")
        values["demos"] = None if sources == ["sampler"] else os.fspath(sources[0])
        values["env"] = self.env if isinstance(self.env, str) else self.env.__name__
        if self.num_envs_per_env_runner > 1:
            values["num_envs"] = self.num_envs_per_env_runner * max(1, self.num_env_runners)
        return self.settings.replace(
            **{k: v for k, v in values.items() if v != getattr(self.settings, k)}
        )


def _from_rllib_creator(creator: Any, **env_config: Any) -> Any:
    return creator(EnvContext(env_config, worker_index=0))
