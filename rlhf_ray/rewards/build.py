"""The reward model that a config names."""

import torch

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.dqn.network import seeded
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.errors import UserError
from rlhf_ray.rewards.linear import LinearRewardModel
from rlhf_ray.rewards.model import RewardModel
from rlhf_ray.rewards.neural import NeuralRewardModel

# The linear model's fit takes time cubic in these.
_AUTO_LINEAR_VALUES = 48
_MAX_LINEAR_VALUES = 300


def build_reward_model(
    settings: RewardModelSettings, spaces: Spaces, device: torch.device
) -> RewardModel:
    values = float("inf") if spaces.is_image else spaces.shape[0] + spaces.action_count / 6
    if settings.reward_model == "linear" and values > _MAX_LINEAR_VALUES:
        raise UserError(
            f"reward_model=linear takes observations of up to {_MAX_LINEAR_VALUES} numbers, "
            "and no images: set reward_model=mlp."
        )
    is_linear = settings.reward_model == "linear" or (
        settings.reward_model == "auto" and values <= _AUTO_LINEAR_VALUES
    )
    with seeded(settings.seed):
        return (LinearRewardModel if is_linear else NeuralRewardModel)(settings, spaces).to(device)
