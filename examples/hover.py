"""Teach the lander to hover at a point, which LunarLander's own reward doesn't ask for.

rlhf-ray train --config examples/hover.yaml
"""

import numpy as np

from rlhf_ray.episode import Episode

TARGET = np.array([0.3, 0.8])  # right of the pad, a little over half way up


def closeness(observations: np.ndarray) -> np.ndarray:
    """1 at the target, falling towards 0 away from it."""
    return np.exp(-2 * np.linalg.norm(observations[..., :2] - TARGET, axis=-1))


def teacher(clip: Episode) -> float:
    """Stands in for a person who prefers the clip that spends longer near the target."""
    return float(closeness(clip.observations[1:]).sum())
