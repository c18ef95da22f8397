"""A learner: it holds the replay, and makes many updates in one call."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from rlhf_ray.config.config import Config
from rlhf_ray.data.replay import Replay
from rlhf_ray.data.steps import Segment
from rlhf_ray.data.table import StepTable, segments_in
from rlhf_ray.dqn.network import (
    QNetwork,
    Weights,
    get_weights,
    repeatable_convolutions,
    set_weights,
)
from rlhf_ray.dqn.scaling import fit_scaling
from rlhf_ray.dqn.trainer import Trainer
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.rewards.build import build_reward_model
from rlhf_ray.rewards.model import RewardModel

Arrays = dict[str, np.ndarray]

_RELABEL_ROWS = 2**17


class Learner:
    """With several, each holds a shard of the online steps, and their gradients are averaged."""

    def __init__(self, config: Config, spaces: Spaces, network: QNetwork, rank: int = 0) -> None:
        self._config, self._spaces, self._device = config, spaces, network.head.weight.device
        at_once = max(config.steps_per_round, config.num_envs)
        self.replay = Replay(config, spaces, self._device, at_once)
        self.trainer = Trainer(config, network, self.replay, rank)
        self._parts: Sequence[torch.Tensor] = ()
        self._reward_model: RewardModel | None = None
        self._largest_env_scale: float | None = None
        self._online_steps = 0  # of the whole run, for RUNE's schedule

    def add_demonstrations(self, segments: Sequence[Segment]) -> None:
        self.replay.add_demonstrations(segments)

    def add_ranked(self, clips: Mapping[str, Sequence[Segment]]) -> None:
        first_new = self.replay.offline.steps_written
        self.replay.add_ranked(clips)
        self._relabel(self.replay.offline, first_new)

    def set_bonuses(self, bonuses: Mapping[str, np.ndarray]) -> None:
        self.replay.set_bonuses(bonuses)

    def set_reward_model(
        self, weights: Weights, largest_env_scale: float | None, online_steps: int
    ) -> None:
        """Relabel the whole replay."""
        self._reward_model = build_reward_model(self._config, self._spaces, self._device, weights)
        self._largest_env_scale, self._online_steps = largest_env_scale, online_steps
        self._relabel_all()

    def _relabel_all(self) -> None:
        self._relabel(self.replay.online, 0)
        self._relabel(self.replay.offline, 0)

    def _relabel(self, table: StepTable, first_step: int) -> None:
        if self._reward_model and table.steps_written > first_step:
            # Learned rewards have their size already, and replay holds rewards unscaled.
            scale = self.trainer.reward_scale * self._config.total_reward_weight
            for rows in table.rows_since(first_step).split(_RELABEL_ROWS):
                rewards = self._reward_model.rewards(table.steps(rows), self._online_steps) / scale
                if self._largest_env_scale:
                    excess = (1 - self._largest_env_scale / scale).clamp(min=0)
                    rewards -= excess * self._config.env_reward_weight * table.env_rewards[rows]
                table.feedback_rewards[rows] = rewards

    def count_offline_steps(self) -> int:
        return len(self.replay.offline)

    def add_online(self, segments: Sequence[Segment], online_steps: int = 0) -> int:
        """Returns how many online steps this learner now holds."""
        first_new, self._online_steps = self.replay.online.steps_written, online_steps
        self.replay.online.add(segments)
        self._relabel(self.replay.online, first_new)
        return len(self.replay.online)

    def fit_scaling(self) -> Arrays:
        replay = self.replay
        table = replay.offline if replay.demo_steps or not replay.online else replay.online
        return fit_scaling(self._config, table)

    def set_scaling(self, scaling: Arrays) -> None:
        self.trainer.set_scaling(scaling)
        self._relabel_all()

    def start_from(self, weights: Weights) -> None:
        set_weights(self.trainer.network, weights)
        self.restart_averages()

    def restart_averages(self) -> None:
        self.trainer.restart_averages()

    def learn(self, updates: int, offline: bool, penalty_share: float) -> dict[str, float]:
        with _denormals_flushed(), repeatable_convolutions():
            return self.trainer.update(updates, offline=offline, penalty_share=penalty_share)

    def acting_weights(self) -> Weights:
        return get_weights(self.trainer.network)

    def policy_weights(self) -> Weights:
        return get_weights(self.trainer.average)

    def shared_state(self) -> tuple[Arrays, Arrays, dict]:
        """What all learners have alike: the trainer, the offline steps and their layout."""
        return self.trainer.get_state(), *self.replay.offline_state()

    def set_shared_state(self, trainer: Arrays, offline: Arrays, layout: dict) -> None:
        self.trainer.set_state(trainer)
        self.replay.restore(offline, layout)
        self._reward_model = None

    def count_online_parts(self) -> int:
        self._parts = self.replay.online_parts()
        return len(self._parts)

    def online_part(self, index: int) -> Arrays:
        return self.replay.online.export(self._parts[index])

    def add_online_part(self, part: Arrays) -> int:
        return self.add_online(list(segments_in(part, self._spaces)))


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """Decayed optimiser state is otherwise very slow on CPUs. Envs must keep exact arithmetic."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
