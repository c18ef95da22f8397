"""A ranking as a bonus on each episode's last reward (Budrys 2023)."""

import numpy as np

from rlhf_ray.config.feedback import FeedbackSettings
from rlhf_ray.feedback.query import Query


def bonuses(query: Query, ranks: np.ndarray, settings: FeedbackSettings) -> np.ndarray:
    """Linear in rank, from +size for first place to -size for last."""
    size = _spread(query, settings.uses_env_reward) if settings.bonus is None else settings.bonus
    return size * (1 - 2 * (ranks - 1) / (len(ranks) - 1))


def _spread(query: Query, uses_env_reward: bool) -> float:
    """The returns' standard deviation, with a floor so that a ranking of equals still counts."""
    returns = uses_env_reward * np.array([clip.total_reward for clip in query.clips])
    return float(max(returns.std(), 0.1 * np.abs(returns).mean())) or 1.0
