"""Summaries over seeds, after Agarwal et al. (2021)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 4_000
_LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% bootstrap interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    chance_higher: Estimate  # that a run of the first has the higher value; ties count half
    ratio: Estimate  # of interquartile means, first to second
    is_clear: bool


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(axis=-1)


def _resampled(values: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(values, (_RESAMPLES, len(values)))


def _estimate(value: ArrayLike, resampled: np.ndarray) -> Estimate:
    low, high = np.quantile(resampled, [_LEVEL / 2, 1 - _LEVEL / 2], method="nearest")
    return Estimate(float(np.asarray(value)), float(low), float(high))


def summarise(values: ArrayLike) -> Estimate:
    """The interquartile mean."""
    values = np.asarray(values, float)
    return _estimate(interquartile_mean(values), interquartile_mean(_resampled(values, 0)))


def mean_band(curves: np.ndarray) -> np.ndarray:
    """For a row per run: the mean curve, and the low and high edges of its interval."""
    count = len(curves)
    weights = np.random.default_rng(0).multinomial(count, np.ones(count) / count, _RESAMPLES // 4)
    edges = np.quantile(weights @ curves / count, [_LEVEL / 2, 1 - _LEVEL / 2], axis=0)
    return np.vstack([curves.mean(axis=0), edges])


def compare(first: ArrayLike, second: ArrayLike) -> Comparison:
    from scipy.stats import mannwhitneyu

    a, b = np.asarray(first, float), np.asarray(second, float)
    wins = (np.sign(a[:, None] - b) + 1) / 2
    rng = np.random.default_rng(0)
    weights_a, weights_b = (rng.multinomial(n, np.ones(n) / n, _RESAMPLES) / n for n in wins.shape)
    chance = _estimate(wins.mean(), ((weights_a @ wins) * weights_b).sum(axis=1))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = interquartile_mean(_resampled(a, 1)) / interquartile_mean(_resampled(b, 2))
        ratio = _estimate(interquartile_mean(a) / interquartile_mean(b), ratios)
    # With a few seeds the bootstrap is sure of anything, so a rank test must agree.
    is_clear = not chance.low <= 0.5 <= chance.high and mannwhitneyu(a, b).pvalue < _LEVEL
    return Comparison(chance, ratio, bool(is_clear))
