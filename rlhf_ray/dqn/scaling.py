"""Bring observations and rewards of any size to the sizes that the networks learn best from."""

import numpy as np
import torch
from torch import Tensor

from rlhf_ray.config.training import LearningSettings
from rlhf_ray.data.table import StepTable

_SAMPLE_STEPS, _PICTURE_STEPS = 10_000, 100
_INPUT_SPREAD = 1 / 3  # smaller inputs make a smoother network
_RETURN_SIZE = 8.0  # root mean square of the first discounted returns, once scaled
_RETURN_STEPS = 100


def observation_statistics(observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each column's mean and a positive spread, and whether it is a flag of 0 or 1.

    A flag is on a good scale already, however seldom it is set.
    """
    center, spread = observations.mean(0), observations.std(0, correction=0)
    is_flag = ((observations == 0) | (observations == 1)).all(0)
    return center, torch.where(spread > 0, spread, center.abs().clamp(min=1)), is_flag


def fit_scaling(settings: LearningSettings, table: StepTable) -> dict[str, np.ndarray]:
    """From the first data seen. It then stays fixed, so that learned values keep their meaning."""
    rows = table.rows_since(0)
    rows = rows[
        :: max(1, len(rows) // (_PICTURE_STEPS if table.spaces.has_pictures else _SAMPLE_STEPS))
    ]
    # Env rewards alone, or the scale would depend on when answers arrive; and unweighted, or it
    # would undo the weight.
    with_feedback, without = (
        table.batch(rows, _RETURN_STEPS, settings.gamma, weight)
        for weight in (float(settings.uses_env_reward), 0)
    )
    size = float((with_feedback.returns - without.returns).double().square().mean().sqrt())
    fitted = (_RETURN_SIZE / size if size > 0 else 1.0) / settings.total_reward_weight
    reward_scale = np.array(settings.reward_scale or fitted)
    if table.spaces.is_image:
        return {"center": np.zeros(0), "spread": np.zeros(0), "reward_scale": reward_scale}
    observations = without.observations[:, table.spaces.number_columns].double()
    center, spread = torch.zeros_like(observations[0]), torch.ones_like(observations[0])
    if settings.observation_scaling == "pixel":
        spread *= 255
    elif settings.observation_scaling == "standardize":
        center, spread, is_flag = observation_statistics(observations)
        spread = torch.where(is_flag, 1, spread / _INPUT_SPREAD)
    arrays = {"center": center.cpu().numpy(), "spread": spread.cpu().numpy()}
    return arrays | {"reward_scale": reward_scale}
