"""Learners in RLlib's LearnerGroup, and the RLModule that they train."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from ray.exceptions import RayTaskError
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule

from rlhf_ray.dqn.network import Architecture, QNetwork, masked, seeded
from rlhf_ray.envs.mujoco import choose_renderer
from rlhf_ray.envs.spaces import MASK, Spaces
from rlhf_ray.errors import UserError, one_line
from rlhf_ray.ray_compat import LearnerHooks, quiet_module_warning
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.learners import Learners

quiet_module_warning()


class LearnerLost(Exception):
    """A learner died, and its share of the replay with it."""


class DQNLearner(LearnerHooks, TorchLearner):
    """RLlib places it, gives it its device, and joins it to the others' process group."""

    def build(self) -> None:
        choose_renderer()  # it draws nothing, but RLlib may have loaded one
        super().build()
        config, network = self.config, self.module[DEFAULT_MODULE_ID].network
        self.learner = Learner(config.settings, config.env_facts.spaces, network, self.rank)

    def configure_optimizers(self) -> None:
        """The trainer has its own."""

    def compute_loss_for_module(self, **kwargs: Any) -> torch.Tensor:
        raise NotImplementedError("This learner draws batches from its own replay: call train().")


class RayLearners(Learners):
    def __init__(self, group: LearnerGroup, spaces: Spaces) -> None:
        super().__init__(max(1, len(group)), spaces)
        self._group = group

    def _run[T](self, call: Callable[[Learner], T], learners: list[int] | None = None) -> list[T]:
        replies = self._group.foreach_learner(
            partial(_on_learner, call), remote_actor_ids=learners, healthy_only=False
        )
        results = sorted(replies, key=lambda reply: reply.actor_id or 0)
        errors = [result.get() for result in results if not result.ok]
        # When one dies, the others fail in their next exchange of gradients.
        if lost := [error for error in errors if not isinstance(error, RayTaskError)]:
            raise LearnerLost(one_line(lost[0]))
        if errors:
            raise errors[0].cause if isinstance(errors[0].cause, UserError) else errors[0]
        return [result.get() for result in results]


def _on_learner[T](call: Callable[[Learner], T], holder: DQNLearner) -> T:
    return call(holder.learner)


class QModule(TorchRLModule):
    """Gives Q-values and greedy choices for encoded observations, by head if there are several."""

    def setup(self) -> None:
        with seeded(self.model_config["seed"]):  # alike on all learners
            self.network = QNetwork(Architecture.from_json(self.model_config["architecture"]))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        q = self.network(batch[Columns.OBS])
        if (mask := batch.get(MASK)) is not None:
            q = masked(q, mask.reshape(q.shape) > 0)
        return {"qf_preds": q.squeeze(1), Columns.ACTIONS: q.argmax(dim=2).squeeze(1)}
