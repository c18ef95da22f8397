"""The RLModule."""

import logging
from typing import Any

from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from rlhf_ray.dqn.network import Architecture, QNetwork, seeded

# RLlib warns about a deprecated class that its own constructors use.
logging.getLogger("ray._common.deprecation").addFilter(
    lambda record: "RLModuleConfig" not in record.getMessage()
)


class QModule(TorchRLModule):
    """Gives Q-values and greedy actions for a batch of encoded observations."""

    def setup(self) -> None:
        with seeded(self.model_config["seed"]):  # alike on all learners
            self.network = QNetwork(Architecture.from_json(self.model_config["architecture"]))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        q = self.network(batch[Columns.OBS])
        return {"qf_preds": q, Columns.ACTIONS: q.argmax(dim=1)}
