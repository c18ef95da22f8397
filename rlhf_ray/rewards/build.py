"""The reward model that a config names."""

import math

import torch

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.dqn.network import Weights, get_weights, seeded, set_weights
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.errors import UserError
from rlhf_ray.rewards.linear import LinearRewardModel
from rlhf_ray.rewards.model import RewardModel
from rlhf_ray.rewards.neural import NeuralRewardModel
from rlhf_ray.rewards.sparse.model import SparseRewardModel

# The sparse model's fit takes time square in these, and the linear model's cubic.
_AUTO_SPARSE_VALUES = 128
_MAX_VALUES = 300


def build_reward_model(
    settings: RewardModelSettings,
    spaces: Spaces,
    device: torch.device,
    saved: Weights | None = None,
) -> RewardModel:
    """With `saved` weights, `auto` is whichever kind they are, so that a run keeps its model."""
    values = math.inf if spaces.has_pictures else spaces.shape[0] + spaces.actions.feature_count / 6
    kind: str = settings.reward_model
    if kind == "auto" and saved:
        kind = "sparse" if "terms" in saved else "linear" if "frequencies" in saved else "mlp"
    elif kind == "auto":
        kind = "sparse" if values <= _AUTO_SPARSE_VALUES else "mlp"
    kinds: dict[str, type[RewardModel]] = {"sparse": SparseRewardModel, "linear": LinearRewardModel}
    if kind in kinds and values > _MAX_VALUES:
        raise UserError(
            f"reward_model={kind} takes observations of up to {_MAX_VALUES} numbers, "
            "and no images: set reward_model=mlp."
        )
    with seeded(settings.seed):
        model = kinds.get(kind, NeuralRewardModel)(settings, spaces).to(device)
    if saved:
        # The first release saved no scaling of pictures, and a new model has none.
        set_weights(model, get_weights(model) | saved if spaces.has_pictures else saved)
    return model
