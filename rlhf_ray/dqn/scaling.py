"""Bring observations and rewards of any size to the sizes that the networks learn best from."""

from dataclasses import dataclass

import numpy as np
import torch

from rlhf_ray.config import Config
from rlhf_ray.dqn.table import Table

_SAMPLE_STEPS = 10_000
_INPUT_SPREAD = 1 / 3  # smaller inputs make a smoother network
_RETURN_SIZE = 5.0  # root mean square of the first discounted returns, once scaled
_RETURN_STEPS = 100


@dataclass(frozen=True)
class Scaling:
    center: np.ndarray
    spread: np.ndarray
    reward_scale: float


def fit_scaling(config: Config, table: Table) -> Scaling:
    """From the first data seen. It then stays fixed, so that learned values keep their meaning."""
    rows = table.rows_since(0)
    rows = rows[:: max(1, len(rows) // (100 if table.spaces.is_image else _SAMPLE_STEPS))]
    # Env rewards alone: the scale mustn't depend on when answers arrive.
    with_feedback, without = (
        table.batch(rows, _RETURN_STEPS, config.gamma, weight)
        for weight in (config.env_reward_weight, 0)
    )
    size = float((with_feedback.returns - without.returns).double().square().mean().sqrt())
    reward_scale = config.reward_scale or (_RETURN_SIZE / size if size > 0 else 1.0)
    if table.spaces.is_image:
        return Scaling(np.zeros(0), np.zeros(0), reward_scale)
    observations = without.observations.double()
    center, spread = torch.zeros_like(observations[0]), torch.ones_like(observations[0])
    if config.observation_scaling == "pixel":
        spread *= 255
    elif config.observation_scaling == "standardize":
        center, spread = observations.mean(0), observations.std(0, correction=0) / _INPUT_SPREAD
        # Flags are on a good scale already, however seldom they are set; constants tell nothing.
        is_flag = ((observations == 0) | (observations == 1)).all(0)
        spread = torch.where(is_flag | (spread == 0), center.abs().clamp(min=1), spread)
    return Scaling(center.cpu().numpy(), spread.cpu().numpy(), reward_scale)
