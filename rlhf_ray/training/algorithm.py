"""The RLlib Algorithm that `train`, `resume` and RLlib's users all run."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_RETURN_MEAN,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)

from rlhf_ray.cluster import start_ray
from rlhf_ray.config import Config
from rlhf_ray.datasets.demonstrations import load_demonstrations
from rlhf_ray.dqn.network import Architecture
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.query import Teacher
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.hardware import cpu_count, cpus_needed
from rlhf_ray.policy import Policy
from rlhf_ray.training.algorithm_config import RLHFDQNConfig
from rlhf_ray.training.checkpoint import CheckpointReader
from rlhf_ray.training.learners import Learners
from rlhf_ray.training.loop import Loop
from rlhf_ray.training.loop_state import load_loop, save_loop
from rlhf_ray.training.progress import Outbox, Progress, Snapshot
from rlhf_ray.training.runner_pool import RunnerPool
from rlhf_ray.training.seeding import torch_mode_kept
from rlhf_ray.training.stage import Stage

__all__ = ["RLHFDQN", "RLHFDQNConfig"]


class RLHFDQN(Algorithm):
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
        env = config.make_env()
        self.reward_threshold = env.reward_threshold
        if teacher is None and self.settings.asks_people:
            raise UserError(
                "People answer through a run's page: use rlhf_ray.train, or teacher='oracle'."
            )
        self._teacher = teacher or SimulatedTeacher(self.settings, Store(None), env.episode_limit)
        if demonstrations is None:
            demonstrations = load_demonstrations(self.settings, env)
        self._demonstrations = demonstrations
        env.close()
        # RLlib would start Ray with its defaults, which query cloud metadata addresses.
        start_ray(cpus_needed(self.settings))
        config.fit_to_cluster()
        super().__init__(config=config, **kwargs)

    @classmethod
    def get_default_config(cls) -> RLHFDQNConfig:
        return RLHFDQNConfig(algo_class=cls)

    def _setup_logdir(self) -> None:
        if self._storage:  # outside Tune, RLlib would leave an empty folder in the home folder
            super()._setup_logdir()

    def setup(self, config: RLHFDQNConfig) -> None:
        # Runners are added afterwards: RLlib would wait for them, and pretraining needn't.
        with patch.object(EnvRunnerGroup, "add_workers"), torch_mode_kept():
            super().setup(config)
        # By value, so that restarting a runner depends on nothing in the object store.
        self.env_runner_group._remote_config_obj_ref = self.config
        self._runners = RunnerPool(
            self.env_runner_group, self.config.num_env_runners, self.settings.runner_timeout
        )
        self._architecture = Architecture.of(self.settings, config.spaces)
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
        learners = Learners(self.learner_group)
        stage = Stage(
            self.settings,
            self.config.spaces,
            self._runners,
            learners,
            Progress(),
            Outbox(),
            self._teacher.watches_videos,
        )
        on_gpu = self.settings.device != "cpu" and torch.cuda.is_available()
        return Loop(
            stage, self._teacher, self.reward_threshold, torch.device("cuda" if on_gpu else "cpu")
        )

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
        outbox = self.loop.stage.outbox
        if outbox.is_reported:
            outbox.clear()
        with self._own_threads():
            self.loop.advance()
        outbox.is_reported = True

    def step(self) -> dict[str, Any]:
        results = super().step()
        progress = self.loop.progress
        results[ENV_RUNNER_RESULTS] = {
            NUM_ENV_STEPS_SAMPLED_LIFETIME: progress.env_steps,
            EPISODE_RETURN_MEAN: np.nan
            if progress.recent_return is None
            else progress.recent_return,
        }
        return results | {
            NUM_ENV_STEPS_SAMPLED_LIFETIME: progress.env_steps,
            "updates": progress.updates,
            "queries_answered": self.loop.interventions.queries_answered,
            "steps_to_solve": progress.steps_to_solve,
            "phase": self.loop.phase,
            "done": self.loop.phase == "finished",
        }

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The greedy policy's mean return on fresh episodes."""
        with self._own_threads():
            self.loop.checks.settle()
            returns = self.loop.checks.score(self.loop.delivered or self.loop.snapshot())
        return {ENV_RUNNER_RESULTS: {EPISODE_RETURN_MEAN: float(np.mean(returns))}}

    def policy(self, snapshot: Snapshot | None = None) -> Policy:
        """A snapshot's policy. By default, the delivered one, or else the newest."""
        snapshot = snapshot or self.loop.delivered or self.loop.snapshot()
        return Policy(self.config.spaces, self._architecture, snapshot.weights)

    def get_module(self, *args: Any, **kwargs: Any) -> Any:
        module = self.config.get_default_rl_module_spec().build()
        module.network.load_state_dict(self.policy().network.state_dict())
        return module

    def set_weights(self, weights: Any) -> None:
        self.learner_group.set_weights(weights)
        self.loop.learners.all("restart_averages")

    def restart_learners(self) -> None:
        """Replace them with empty ones. Load a checkpoint next."""
        self.learner_group._backend_executor.shutdown(graceful_termination=False)
        spec = self.config.get_multi_rl_module_spec(spaces=self.spaces, inference_only=False)
        self.learner_group = self.config.build_learner_group(rl_module_spec=spec)

    def save_checkpoint(self, checkpoint_dir: "str | os.PathLike[str]") -> None:
        save_loop(self.loop, Path(checkpoint_dir))

    def load_checkpoint(self, checkpoint_dir: "str | os.PathLike[str]") -> None:
        loop = self._new_loop()
        with self._own_threads():
            load_loop(loop, Path(checkpoint_dir))
        self.loop = loop

    def save_to_path(self, path: "str | os.PathLike[str]", **kwargs: Any) -> str:
        self.save_checkpoint(path)
        return os.fspath(path)

    def restore_from_path(self, path: "str | os.PathLike[str]", **kwargs: Any) -> None:
        self.load_checkpoint(path)

    @classmethod
    def from_checkpoint(cls, path: "str | os.PathLike[str]", **kwargs: Any) -> "RLHFDQN":
        settings = Config(**CheckpointReader(Path(path)).values["settings"])
        algorithm = cls(RLHFDQNConfig(settings), demonstrations=(), **kwargs)
        algorithm.load_checkpoint(path)
        return algorithm
