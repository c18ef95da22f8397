"""Pictures as other tools store them, made into the env's own."""

from dataclasses import replace

import numpy as np
from PIL import Image

from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode

_ATARI_SCREEN, _ATARI_STACK = (210, 160), (4, 84, 84)


def as_stored_by_others(pictures: np.ndarray, spaces: Spaces) -> np.ndarray | None:
    """RLlib's have their channels last, and may be scaled. Minari's Atari is a screen a step."""
    if (exact := _as_bytes(pictures)) is None:
        return None
    (_, *sides), shape = spaces.shape, pictures.shape[1:]
    if shape == spaces.shape:
        return exact
    if shape == spaces.observation.shape:
        return np.array([spaces.encode(picture) for picture in exact])
    if shape == (*sides, spaces.shape[0]):
        return np.moveaxis(exact, -1, 1)
    if spaces.shape != _ATARI_STACK or spaces.history == 1:
        return None
    if shape in ((*sides,), (*sides, 1), (1, *sides)):
        return exact.reshape(-1, 1, *sides)
    if shape in (_ATARI_SCREEN, (*_ATARI_SCREEN, 3)):
        grey = (Image.fromarray(screen).convert("L") for screen in exact)
        return np.array([[each.resize((84, 84), Image.Resampling.BOX)] for each in grey])
    return None


def _as_bytes(pictures: np.ndarray) -> np.ndarray | None:
    if pictures.dtype.kind in "iu":
        return pictures.astype(np.uint8, copy=False)
    for scale, offset in ((1, 0), (255, 0), (128, 128)):
        whole = np.rint(values := pictures * np.float32(scale) + offset)
        if whole.min() >= 0 and whole.max() <= 255 and np.abs(values - whole).max() < 0.01:
            # Nothing but 0 and 1 is more likely black and white.
            return (whole * (255 if scale == 1 and whole.max() == 1 else 1)).astype(np.uint8)
    return None


def stacked(episode: Episode, spaces: Spaces) -> Episode:
    """An episode of single frames gets the env's stack of them. The first stands in for earlier."""
    frames = episode.observations
    if not spaces.is_image or frames.shape[1:] == spaces.shape:
        return episode
    rows = np.arange(len(frames))[:, None] + np.arange(1 - spaces.history, 1)
    return replace(episode, observations=frames[rows.clip(min=0), 0])
