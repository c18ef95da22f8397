"""The RLlib Algorithm that `train`, `resume` and RLlib's users all run."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import ray
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_RETURN_MEAN,
    EVALUATION_RESULTS,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)
from ray.tune import PlacementGroupFactory

from rlhf_ray.cluster.hardware import cpu_count, cpus_needed, default_runner_count
from rlhf_ray.cluster.start import start_ray
from rlhf_ray.config.config import Config
from rlhf_ray.config.feedback import PeopleSettings
from rlhf_ray.config.training import SavingSettings
from rlhf_ray.envs.build import EnvFacts
from rlhf_ray.envs.probe import check_wrappers_keep_nothing, checked_env
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.database import Database
from rlhf_ray.feedback.imported import check_labels, import_labels
from rlhf_ray.feedback.query import Teacher
from rlhf_ray.feedback.simulated import SimulatedTeacher, check_rule_fits
from rlhf_ray.feedback.store import Store
from rlhf_ray.ray_compat import AlgorithmHooks, kill_learners, setup_cut_short, torch_mode_kept
from rlhf_ray.rllib.checkpoints import Place, SavedAnywhere, local_folder
from rlhf_ray.rllib.config import RLHFDQNConfig
from rlhf_ray.rllib.env_source import with_env_source
from rlhf_ray.rllib.head_start import demonstrations_for, first_weights, with_policy_s_settings
from rlhf_ray.rllib.learners import RayLearners
from rlhf_ray.rllib.runners import RayRunners
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.training.defaults import fitted_to
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.learners import Learners, LocalLearners
from rlhf_ray.training.loop import Loop

_ANSWERS = "feedback.sqlite"
_FOR_RUN_FOLDERS = {"out", *SavingSettings.model_fields, *PeopleSettings.model_fields}


class RLHFDQN(AlgorithmHooks, SavedAnywhere, Algorithm):
    """DQN with demonstrations and rankings. One `train()` is about 1,000 steps or updates."""

    learner_group: Any

    def __init__(
        self,
        config: AlgorithmConfig | dict | None = None,
        env: Any = None,
        *,
        env_facts: EnvFacts | None = None,
        demonstrations: Sequence[Episode] | None = None,
        teacher: Teacher | None = None,
        **kwargs: Any,
    ) -> None:
        """A run folder brings its `teacher`. Otherwise the answers are kept in the checkpoints."""
        if isinstance(config, RLHFDQNConfig):
            config = config.copy(copy_frozen=False)
        elif isinstance(config, AlgorithmConfig):
            raise UserError(
                f"RLHFDQN takes an RLHFDQNConfig or a dict, not a {type(config).__name__}."
            )
        else:
            config = self.get_default_config().update_from_dict(config or {})
        if env:
            config.environment(env)
        # A trial has reserved no room for runners that it didn't ask for.
        is_trial = ray.is_initialized() and ray.util.get_current_placement_group()
        settings = with_env_source(config.to_settings(0 if is_trial else default_runner_count()))
        self._teacher, self._store = teacher, Store(None)
        if teacher is None:
            _check_needs_no_run_folder(settings)
        is_new = env_facts is None  # a run folder starts its own
        if env_facts is None:
            settings = with_policy_s_settings(settings)
            env_facts, demonstrations = self._try_env(settings, demonstrations)
        self.settings = fitted_to(settings, env_facts)
        self._demonstrations = demonstrations or ()
        self._first_weights = first_weights(self.settings, env_facts.spaces) if is_new else None
        config.resolve(self.settings, env_facts)
        # RLlib would start Ray with its defaults, which query cloud metadata addresses.
        start_ray(cpus_needed(self.settings))
        config.fit_to_cluster()
        super().__init__(config=config, **kwargs)

    def _try_env(
        self, settings: Config, demonstrations: Sequence[Episode] | None
    ) -> tuple[EnvFacts, Sequence[Episode]]:
        with checked_env(settings) as env:
            check_wrappers_keep_nothing(env)
            check_rule_fits(settings, env)
            check_labels(settings, env)
            import_labels(settings, env.spaces, self._store)
            if demonstrations is None:
                demonstrations = demonstrations_for(settings, env)
            return env.facts, demonstrations

    @classmethod
    def get_default_config(cls) -> RLHFDQNConfig:
        return RLHFDQNConfig(algo_class=cls)

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        values = config if isinstance(config, dict) else config.to_dict()
        return PlacementGroupFactory(
            cls.get_default_config().update_from_dict(values).trial_bundles()
        )

    def setup(self, config: RLHFDQNConfig) -> None:
        # Pretraining needn't wait for the runners, and callbacks must wait for the loop.
        with setup_cut_short(), torch_mode_kept():
            super().setup(config)
        count, timeout = self.config.num_env_runners, self.settings.runner_timeout
        self._runners = RayRunners(self.env_runner_group, count, timeout)
        self._threads = self._fitting_thread_count()
        self.loop = self._new_loop()
        with self._own_threads():
            self.loop.begin(self._demonstrations)
            self.loop.start_from(self._first_weights)
        self._demonstrations = ()
        self._call_back("on_algorithm_init", metrics_logger=self.metrics)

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
        teacher = self._teacher or SimulatedTeacher(self.settings, self._store, env.episode_limit)
        return Loop(self.settings, env, learners, self._runners, teacher)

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
        if self._teacher is None:  # with no run folder to keep them
            self.loop.history.take()

    def step(self) -> dict[str, Any]:
        results, loop = super().step(), self.loop
        steps = {NUM_ENV_STEPS_SAMPLED_LIFETIME: loop.progress.env_steps}
        losses = {
            "total_loss": loop.losses.get("loss"),
            "mean_target": loop.losses.get("mean_target"),
        }
        figures = {
            ENV_RUNNER_RESULTS: steps | {EPISODE_RETURN_MEAN: _or_nan(loop.progress.recent_return)},
            EVALUATION_RESULTS: _as_evaluation(_or_nan(loop.checks.counters.latest_return)),
            LEARNER_RESULTS: {DEFAULT_MODULE_ID: {k: _or_nan(v) for k, v in losses.items()}},
            "reward_model": {k: _or_nan(v) for k, v in loop.method.figures._asdict().items()},
            "updates": loop.counters.updates,
            "queries_answered": loop.interventions.queries_answered,
            "steps_to_solve": loop.checks.counters.steps_to_solve,
            "phase": loop.phase,
            "done": loop.phase == "finished",
        }
        return results | steps | figures

    def evaluate(self) -> dict[str, Any]:
        """The greedy policy's mean return on fresh episodes."""
        self._call_back("on_evaluate_start", metrics_logger=self.metrics)
        with self._own_threads():
            self.loop.checks.settle()
            returns = self.loop.checks.score(self.loop.checks.delivered or self.loop.snapshot())
        results = _as_evaluation(float(np.mean(returns)))
        self._call_back("on_evaluate_end", metrics_logger=self.metrics, evaluation_metrics=results)
        return results

    def _call_back(self, hook: str, **arguments: Any) -> None:
        functions = getattr(self.config, f"callbacks_{hook}")
        make_callback(hook, self.callbacks, functions, kwargs={"algorithm": self} | arguments)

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

    def save_checkpoint(self, checkpoint_dir: str | os.PathLike[str]) -> None:
        writer = CheckpointWriter(folder := Path(checkpoint_dir))
        self.loop.save(writer)
        writer.values["iteration"] = self.training_iteration
        if self._teacher is None:
            with closing(Database(folder / _ANSWERS)) as file:
                self._store.database.overwrite(file)
        writer.finish()

    def load_checkpoint(self, checkpoint_dir: str | os.PathLike[str]) -> None:
        reader = CheckpointReader(folder := Path(checkpoint_dir))
        self.settings.check_goes_on_from(reader.config)
        if spaces := reader.values.get("spaces"):  # the first release's don't say
            self.config.env_facts.spaces.check_unchanged(spaces, self.settings.env)
        # A run's checkpoints leave the answers to its folder.
        places = (folder / _ANSWERS, Run(folder.absolute().parent.parent).feedback_path)
        if self._teacher is None and (answers := next(filter(Path.exists, places), None)):
            self._store = Store(None)
            with closing(Database(answers, read_only=True)) as file:
                file.overwrite(self._store.database)
        loop = self._new_loop()
        with self._own_threads():
            loop.load(reader)
        self.loop = loop
        self.set_iteration(reader.values.get("iteration", 0))
        self._call_back("on_checkpoint_loaded")

    @classmethod
    def from_checkpoint(cls, path: Place, filesystem: Any = None, **changes: Any) -> Self:
        """`changes` are settings or RLlib's options. No code is stored, so no `callbacks` are."""
        with local_folder(path, filesystem) as folder:
            stored = CheckpointReader(folder).config.given
            values = {name: v for name, v in stored.items() if name not in _FOR_RUN_FOLDERS}
            config = cls.get_default_config().update_from_dict(values | changes)
            with checked_env(with_env_source(config.to_settings(0))) as env:
                algorithm = cls(config, env_facts=env.facts)
            try:
                algorithm.load_checkpoint(folder)
            except BaseException:
                algorithm.stop()
                raise
        return algorithm


def _check_needs_no_run_folder(settings: Config) -> None:
    if settings.asks_people:
        raise UserError(
            "People answer through a run's page: use rlhf_ray.train, or teacher='oracle'."
        )
    for name in sorted(_FOR_RUN_FOLDERS):
        if getattr(settings, name) != Config.model_fields[name].default:
            raise UserError(f"{name} is a run folder's setting: use rlhf_ray.train, or drop it.")


def _or_nan(figure: float | None) -> float:
    """Tune wants every metric in every result."""
    return math.nan if figure is None else figure


def _as_evaluation(mean_return: float) -> dict[str, Any]:
    return {ENV_RUNNER_RESULTS: {EPISODE_RETURN_MEAN: mean_return}}
