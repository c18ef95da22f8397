"""The RLlib Algorithm that `train`, `resume` and RLlib's users all run."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_RETURN_MEAN,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)

from rlhf_ray.cluster.hardware import cpu_count, cpus_needed
from rlhf_ray.cluster.start import start_ray
from rlhf_ray.config.config import Config
from rlhf_ray.data.demonstrations import load_demonstrations
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.query import Teacher
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.ray_compat import AlgorithmHooks, kill_learners, runners_put_off, torch_mode_kept
from rlhf_ray.rllib.config import RLHFDQNConfig
from rlhf_ray.rllib.learners import RayLearners
from rlhf_ray.rllib.runners import RayRunners
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.learners import Learners, LocalLearners
from rlhf_ray.training.loop import Loop


class RLHFDQN(AlgorithmHooks, Algorithm):
    """DQN with demonstrations and rankings. One `train()` is at most 1,000 steps or updates."""

    learner_group: Any

    def __init__(
        self,
        config: RLHFDQNConfig | dict | None = None,
        *,
        teacher: Teacher | None = None,
        demonstrations: Sequence[Episode] | None = None,
        **kwargs: Any,
    ) -> None:
        """With no `teacher`, the config's simulated one answers, in memory."""
        if not isinstance(config, RLHFDQNConfig):
            config = RLHFDQNConfig().update_from_dict(config or {})
        config = config.copy(copy_frozen=False)
        config.resolve()
        self.settings: Config = config.settings
        if teacher is None and self.settings.asks_people:
            raise UserError(
                "People answer through a run's page: use rlhf_ray.train, or teacher='oracle'."
            )
        limit = config.env_facts.episode_limit
        self._teacher = teacher or SimulatedTeacher(self.settings, Store(None), limit)
        if demonstrations is None:
            with closing(config.make_env()) as env:
                demonstrations = load_demonstrations(self.settings, env)
        self._demonstrations = demonstrations
        # RLlib would start Ray with its defaults, which query cloud metadata addresses.
        start_ray(cpus_needed(self.settings))
        config.fit_to_cluster()
        super().__init__(config=config, **kwargs)

    @classmethod
    def get_default_config(cls) -> RLHFDQNConfig:
        return RLHFDQNConfig(algo_class=cls)

    def setup(self, config: RLHFDQNConfig) -> None:
        with runners_put_off(), torch_mode_kept():  # pretraining needn't wait for them
            super().setup(config)
        count, timeout = self.config.num_env_runners, self.settings.runner_timeout
        self._runners = RayRunners(self.env_runner_group, count, timeout)
        self._threads = self._fitting_thread_count()
        self.loop = self._new_loop()
        with self._own_threads():
            self.loop.begin(self._demonstrations)
        self._demonstrations = ()

    def cleanup(self) -> None:
        try:
            self._runners.close()
        finally:
            super().cleanup()

    def _new_loop(self) -> Loop:
        group, env = self.learner_group, self.config.env_facts
        learners: Learners = RayLearners(group, env.spaces)
        if group.is_local:
            learners = LocalLearners(learners.one(lambda learner: learner), env.spaces)
        return Loop(self.settings, env, learners, self._runners, self._teacher)

    def _fitting_thread_count(self) -> int:
        """A second thread only slows a light update."""
        is_heavy = self.env_runner.module.network.is_heavy(self.settings.batch_size)
        learns_here = self.settings.num_learners == 0 and not self.config.num_gpus_per_learner
        return max(1, cpu_count() - self.config.num_env_runners) if is_heavy and learns_here else 1

    @contextmanager
    def _own_threads(self) -> Iterator[None]:
        callers = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            yield
        finally:
            torch.set_num_threads(callers)

    def training_step(self) -> None:
        with self._own_threads():
            self.loop.run()
        self.rows, self.snapshots = self.loop.history.take()

    def step(self) -> dict[str, Any]:
        results = super().step()
        progress = self.loop.progress
        recent = np.nan if progress.recent_return is None else progress.recent_return
        steps = {NUM_ENV_STEPS_SAMPLED_LIFETIME: progress.env_steps}
        results |= steps | {ENV_RUNNER_RESULTS: steps | {EPISODE_RETURN_MEAN: recent}}
        return results | {
            "updates": self.loop.counters.updates,
            "queries_answered": self.loop.interventions.queries_answered,
            "steps_to_solve": self.loop.checks.counters.steps_to_solve,
            "phase": self.loop.phase,
            "done": self.loop.phase == "finished",
        }

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The greedy policy's mean return on fresh episodes."""
        with self._own_threads():
            self.loop.checks.settle()
            returns = self.loop.checks.score(self.loop.checks.delivered or self.loop.snapshot())
        return {ENV_RUNNER_RESULTS: {EPISODE_RETURN_MEAN: float(np.mean(returns))}}

    def get_module(self, *args: Any, **kwargs: Any) -> Any:
        module = self.config.get_default_rl_module_spec().build()
        module.network.load_state_dict(self.loop.policy().network.state_dict())
        return module

    def set_weights(self, weights: Any) -> None:
        self.learner_group.set_weights(weights)
        self.loop.learners.all(Learner.restart_averages)

    def restart_learners(self) -> None:
        """Replace them with empty ones. Load a checkpoint next."""
        kill_learners(self.learner_group)
        spec = self.config.get_multi_rl_module_spec(spaces=self.spaces, inference_only=False)
        self.learner_group = self.config.build_learner_group(rl_module_spec=spec)

    def save_checkpoint(self, checkpoint_dir: "str | os.PathLike[str]") -> None:
        self.loop.save(writer := CheckpointWriter(Path(checkpoint_dir)))
        writer.finish()

    def load_checkpoint(self, checkpoint_dir: "str | os.PathLike[str]") -> None:
        loop = self._new_loop()
        with self._own_threads():
            loop.load(CheckpointReader(Path(checkpoint_dir)))
        self.loop = loop

    def save_to_path(self, path: "str | os.PathLike[str]", **kwargs: Any) -> str:
        self.save_checkpoint(path)
        return os.fspath(path)

    def restore_from_path(self, path: "str | os.PathLike[str]", **kwargs: Any) -> None:
        self.load_checkpoint(path)

    @classmethod
    def from_checkpoint(cls, path: "str | os.PathLike[str]", **kwargs: Any) -> "RLHFDQN":
        settings = CheckpointReader(Path(path)).config
        algorithm = cls(RLHFDQNConfig(settings), demonstrations=(), **kwargs)
        algorithm.load_checkpoint(path)
        return algorithm
