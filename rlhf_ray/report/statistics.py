"""Summaries over seeds, after Agarwal et al. (2021).

A run that stopped early gives only bounds for a figure. Each statistic here is monotone in each
run's value, so it is bounded by taking the runs at their extremes, with no guess at how they'd end.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 4_000
_LEVEL = 0.05


class Bounds(NamedTuple):
    """The least and the most that each run's figure can be. They are equal where it is known."""

    least: np.ndarray
    most: np.ndarray


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% bootstrap interval. Stopped runs may leave room for up to `at_most`."""

    value: float
    low: float
    high: float
    at_most: float


@dataclass(frozen=True)
class Comparison:
    chance_higher: Estimate  # that a run of the first has the higher value; ties count half
    is_clear: bool  # however the runs that stopped would have ended


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(axis=-1)


def _resampled(values: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(values, (_RESAMPLES, len(values)))


def _estimate(value: ArrayLike, resampled: np.ndarray) -> Estimate:
    low, high = np.quantile(resampled, [_LEVEL / 2, 1 - _LEVEL / 2], method="nearest")
    value = float(np.asarray(value))
    return Estimate(value, float(low), float(high), value)


def _spanning(least: Estimate, most: Estimate) -> Estimate:
    return Estimate(least.value, least.low, most.high, most.value)


def summarise(values: ArrayLike) -> Estimate:
    """The interquartile mean."""
    values = np.asarray(values, float)
    return _estimate(interquartile_mean(values), interquartile_mean(_resampled(values, 0)))


def summarise_bounds(bounds: Bounds) -> Estimate:
    return _spanning(summarise(bounds.least), summarise(bounds.most))


def mean_band(curves: np.ndarray) -> np.ndarray:
    """For a row per run: the mean curve, and the low and high edges of its interval.

    A run counts only where it isn't NaN. One run at least must count at each point.
    """
    count, is_known, values = len(curves), ~np.isnan(curves), np.nan_to_num(curves)
    weights = np.random.default_rng(0).multinomial(count, np.ones(count) / count, _RESAMPLES // 4)
    with np.errstate(invalid="ignore"):
        means = (weights @ values) / (weights @ is_known)
    edges = np.nanquantile(means, [_LEVEL / 2, 1 - _LEVEL / 2], axis=0)
    return np.vstack([np.nanmean(curves, axis=0), edges])


def ratio(first: Bounds, second: Bounds) -> Estimate:
    """Of the interquartile means, for figures that are never negative."""
    return _spanning(_ratio(first.least, second.most), _ratio(first.most, second.least))


def _ratio(a: np.ndarray, b: np.ndarray) -> Estimate:
    with np.errstate(divide="ignore", invalid="ignore"):
        value = interquartile_mean(a) / interquartile_mean(b)
        resampled = interquartile_mean(_resampled(a, 1)) / interquartile_mean(_resampled(b, 2))
    return _estimate(*(np.nan_to_num(x, nan=1, posinf=math.inf) for x in (value, resampled)))


def compare(first: Bounds, second: Bounds) -> Comparison:
    least, is_least_clear = _chance_higher(first.least, second.most)
    most, is_most_clear = _chance_higher(first.most, second.least)
    is_clear = (is_least_clear and least.value > 0.5) or (is_most_clear and most.value < 0.5)
    return Comparison(_spanning(least, most), is_clear)


def compare_sooner(first: Bounds, second: Bounds) -> Comparison:
    """For steps to a goal, where fewer are better, and a run that stopped needed more than it had.

    Runs that were watched the longest and still hadn't got there tie for last.
    """
    horizon = max(first.least.max(), second.least.max())

    def earliness(steps: Bounds) -> Bounds:
        soonest = steps.least + 0.5 * np.isinf(steps.most)
        return Bounds(-np.where(soonest > horizon, soonest, steps.most), -soonest)

    return compare(earliness(first), earliness(second))


def _chance_higher(a: np.ndarray, b: np.ndarray) -> tuple[Estimate, bool]:
    from scipy.stats import mannwhitneyu

    wins = (a[:, None] > b) + (a[:, None] == b) / 2
    rng = np.random.default_rng(0)
    weights_a, weights_b = (rng.multinomial(n, np.ones(n) / n, _RESAMPLES) / n for n in wins.shape)
    chance = _estimate(wins.mean(), ((weights_a @ wins) * weights_b).sum(axis=1))
    # With a few seeds the bootstrap is sure of anything, so a rank test must agree.
    is_clear = not chance.low <= 0.5 <= chance.high and mannwhitneyu(a, b).pvalue < _LEVEL
    return chance, bool(is_clear)
