"""What `render()` returns, as the one kind of picture that is filmed."""

from typing import Any

import numpy as np

_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA


def as_rgb(drawn: Any) -> np.ndarray:
    """Height x width x RGB, in bytes. ValueError, describing it, if it is no picture."""
    frame = np.asarray(drawn)
    if frame.ndim == 2:
        frame = frame[..., None]
    elif frame.ndim == 3 and frame.shape[2] not in _CHANNELS:
        frame = np.moveaxis(frame, 0, 2)
    if frame.ndim != 3 or frame.shape[2] not in _CHANNELS or not frame.size:
        raise ValueError(f"an array of shape {np.shape(drawn)}")
    if frame.dtype != np.uint8:
        frame = _as_bytes(frame)
    return frame.repeat(3, axis=2) if frame.shape[2] == 1 else frame[..., :3]


def _as_bytes(frame: np.ndarray) -> np.ndarray:
    if frame.dtype.kind not in "biuf":
        raise ValueError(f"an array of {frame.dtype}")
    low, high = frame.min(), frame.max()
    if not 0 <= low <= high <= 255:
        raise ValueError(f"values from {low} to {high}")
    is_fraction = frame.dtype.kind in "bf" and high < 1.5  # shading may overshoot 1 a little
    return np.rint(frame * 255.0 if is_fraction else frame).clip(0, 255).astype(np.uint8)
