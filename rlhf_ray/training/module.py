"""The RLModule."""

from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from rlhf_ray.dqn.network import Architecture, QNetwork, seeded


class QModule(TorchRLModule):
    """Gives Q-values and greedy actions for a batch of encoded observations."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # RLlib warns about a deprecated class that its own constructor uses.
        with patch("ray.rllib.core.rl_module.rl_module.RLModuleConfig", SimpleNamespace):
            super().__init__(*args, **kwargs)

    def setup(self) -> None:
        with seeded(self.model_config["seed"]):  # alike on all learners
            self.network = QNetwork(Architecture.from_json(self.model_config["architecture"]))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        q = self.network(batch[Columns.OBS])
        return {"qf_preds": q, Columns.ACTIONS: q.argmax(dim=1)}
