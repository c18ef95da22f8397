"""A learned reward that stands alone. It needs neither Ray nor the env, and runs no stored code."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.data.steps import Transitions
from rlhf_ray.data.table import steps_of
from rlhf_ray.dqn.network import Weights, get_weights
from rlhf_ray.dqn.policy import load_policy
from rlhf_ray.envs.memory import with_memory
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.rewards.build import build_reward_model
from rlhf_ray.rewards.sparse.frozen import FrozenTerms
from rlhf_ray.rewards.sparse.model import SparseRewardModel
from rlhf_ray.storage.checkpoint import CheckpointReader
from rlhf_ray.storage.mirror import readable
from rlhf_ray.storage.run_folder import Run, check_version, write_atomically

FORMAT_VERSION = 1
_KEY = "rlhf_ray_reward"
_CPU = torch.device("cpu")
_ROWS_AT_ONCE = 512


class Reward:
    """The ensemble's mean at the size that the run paid it, with no bonus for exploring.

    Observations and actions are as the env has them.
    """

    def __init__(self, spaces: Spaces, kind: Any, weights: Weights) -> None:
        self.spaces, self._kind = spaces, kind
        self.model = build_reward_model(
            RewardModelSettings(reward_model=kind), spaces, _CPU, weights
        )
        self._paid = self.step_function(np) if kind != "transformer" else None

    def __reduce__(self) -> tuple:
        return Reward, (self.spaces, self._kind, get_weights(self.model))

    def __call__(
        self,
        observations: Sequence[Any],
        actions: Sequence[Any],
        next_observations: Sequence[Any],
        terminated: Sequence[bool],
    ) -> np.ndarray:
        """A reward for each transition."""
        if self.spaces.memory or not self._paid:
            raise UserError("This reward depends on the episode so far: use reward.of_episode.")
        if len({len(observations), len(actions), len(next_observations), len(terminated)}) > 1:
            raise UserError("Give each transition an observation, action, next one and ending.")
        parts = [np.zeros(0, np.float32)]
        for start in range(0, len(actions), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            before, after = self.encode(observations[some]), self.encode(next_observations[some])
            features = self.spaces.actions.features(self.record(actions[some]))
            parts.append(self.pay(before, after, features, terminated[some]))
        return np.concatenate(parts)

    def of_episode(
        self, observations: Sequence[Any], actions: Sequence[Any], terminated: bool
    ) -> np.ndarray:
        """A reward for each step. There is one more observation than there are actions."""
        if len(observations) != len(actions) + 1 or not len(actions):
            raise UserError("An episode has some actions, and one more observation than those.")
        unpaid = np.zeros(len(actions), np.float32)
        episode = Episode(
            self.encode(observations), self.record(actions), unpaid, terminated, False
        )
        steps = steps_of([with_memory(episode, self.spaces)], self.spaces, _CPU)
        return self.model.member_rewards(steps).mean(0).numpy()

    def encode(self, observations: Sequence[Any]) -> np.ndarray:
        try:
            return np.array([self.spaces.encode(each) for each in observations])
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UserError(f"An observation doesn't fit the reward's env: {error}") from None

    def record(self, actions: Any) -> np.ndarray:
        """One that is out of a Box's bounds counts as at them, as envs clip it."""
        known, column = self.spaces.actions, np.asarray(actions)
        try:
            if known.is_continuous:
                return column.reshape(len(column), len(known.head_sizes)).clip(*known.bounds)
            return known.from_own(column)
        except (ValueError, TypeError) as error:
            raise UserError(f"An action doesn't fit the reward's env: {error}.") from None

    def pay(self, before: Any, after: Any, actions: Any, terminated: Any) -> np.ndarray:
        """For the parts of `Transitions`."""
        assert self._paid
        return self._paid(before, after, actions, np.array(terminated, np.float32).reshape(-1, 1))

    def step_function(self, arrays: Any) -> Callable[..., Any]:
        """From the parts of `Transitions`, as arrays of the module numpy or torch, to rewards."""
        model = self.model
        if self._kind == "transformer":
            raise UserError(
                "A transformer's reward for a step depends on later steps: score whole episodes "
                "with reward.of_episode, or train with another reward_model."
            )
        if isinstance(model, SparseRewardModel):
            return FrozenTerms(model, arrays)
        if arrays is torch:
            return lambda *parts: model.mean_reward(Transitions(*parts))
        return lambda *parts: model.mean_reward(Transitions(*map(torch.from_numpy, parts))).numpy()

    def save(self, path: Path) -> None:
        description = {
            "version": FORMAT_VERSION,
            "spaces": self.spaces.to_json(),
            "kind": self._kind,
        }
        metadata = {_KEY: json.dumps(description)}
        write_atomically(path, safetensors.numpy.save(get_weights(self.model), metadata))


def load_reward(run: str | os.PathLike[str]) -> Reward:
    """A run's newest learned reward. Takes its reward.safetensors too."""
    with readable(run) as path:
        if path.is_file():
            return _from_file(path)
        if (folder := Run.open(path)).is_finished and folder.reward_path.exists():
            return _from_file(folder.reward_path)
    with readable(run, with_checkpoints=True) as path:
        return _from_checkpoint(Run(path), os.fspath(run))


def _from_file(path: Path) -> Reward:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description, weights = json.loads((file.metadata() or {})[_KEY]), file.get_tensors()
    except safetensors.SafetensorError, KeyError, ValueError:
        raise UserError(f"{path} isn't a whole rlhf-ray reward: give a run folder.") from None
    check_version(description["version"], FORMAT_VERSION, path)
    return Reward(Spaces.from_json(description["spaces"]), description["kind"], weights)


def _from_checkpoint(run: Run, name: str) -> Reward:
    if run.config.feedback != "reward-model":
        raise UserError(f"{name} learns no reward, as its feedback is {run.config.feedback}.")
    reader = CheckpointReader(run.checkpoints()[-1]) if run.checkpoints() else None
    if not reader or not (weights := reader.arrays("reward-model"))["scale"]:
        raise UserError(
            f"{name} holds no learned reward: it has had no answers, or they added nothing to "
            "the env's own reward."
        )
    stated = reader.values.get("spaces")  # the first release's don't say
    spaces = Spaces.from_json(stated) if stated else load_policy(run).spaces
    return Reward(spaces, run.config.reward_model, weights)
