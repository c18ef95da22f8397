"""Teach the hopper a backflip, which its own reward doesn't ask for.

rlhf-ray train --config examples/backflip.yaml
"""

import math

import numpy as np

from rlhf_ray.episode import Episode

_HEIGHT, _TILT = 0, 1  # of the torso. Leaning back is negative
_STANDING = 1.25


def teacher(clip: Episode) -> float:
    """Stands in for a person who wants one turn backwards, high up, and then to see it stand."""
    height, tilt = clip.observations[:, _HEIGHT], clip.observations[:, _TILT]
    turned = 1 - np.abs(-tilt / math.tau - 1)
    return float(np.mean(turned + np.minimum(height / _STANDING, 1) * np.maximum(turned, 0)))
