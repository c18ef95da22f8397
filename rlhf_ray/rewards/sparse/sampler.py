"""Which few terms explain the rankings? Collapsed Gibbs sampling, with a Laplace approximation."""

from typing import NamedTuple

import numpy as np
import torch

from rlhf_ray.rewards.rankings import Rankings, fisher_information, listwise_loss
from rlhf_ray.rewards.sparse.terms import FACTORS_PER_TERM

_SLOTS = 24
_EMPTY_CHANCE = 0.4  # of a slot, beforehand
_WEIGHT_SIZES = (3.0, 10.0, 30.0)  # a term's weight has one of these as its prior width
_FAMILY_WEIGHT = 4.0  # the families' prior shares count as this many terms in use
_ADDED_PER_ROUND = 500
_SWAP_ALLOWANCE = 5.0  # about the log prior that dropping a term gives back
_NEWTON_STEPS = 2
_WOBBLES, _MOST_WOBBLED = 6, 50  # pairs of draws; and rankings, beyond which the mode will do
_LONGEST_PULL = 6.0  # in log odds, of one ranking on its scores


class Candidates(NamedTuple):
    """A row for each term."""

    terms: np.ndarray
    sums: np.ndarray  # over each clip, less `means` for each step, and times `units`
    units: np.ndarray
    means: np.ndarray
    families: np.ndarray
    priors: np.ndarray  # its share of its family

    def take(self, rows: np.ndarray) -> Candidates:
        return Candidates(*(each[rows] for each in self))


class TermSampler:
    """Each slot holds a term or none, and is redrawn in turn with all the weights integrated out.

    That takes a Gaussian likelihood, so before each sweep the ranking loss is replaced by its
    quadratic approximation about the best weights for the terms in use.
    """

    candidates: Candidates

    def __init__(self, rankings: Rankings, shares: np.ndarray, rng: np.random.Generator) -> None:
        self._clips, self._ranks = rankings.clip_numbers.cpu().numpy(), rankings.ranks.cpu()
        self._weights = rankings.weights.cpu().double()
        self._noise, self._family_shares, self._rng = 0.0, shares, rng
        self._slots = np.full(_SLOTS, -1)
        self._variances, self._mode = np.ones(_SLOTS), np.zeros(_SLOTS)
        self._used_sums = np.zeros((_SLOTS, len(rankings.clips.lengths)))
        self._seen: set[bytes] = set()
        self._approximate()

    def terms_in_use(self) -> np.ndarray:
        """The weightiest first."""
        if not self._seen:
            return np.zeros((0, 1 + FACTORS_PER_TERM), np.int64)
        slots = self._slots[np.argsort(-np.abs(self._mode) * self._used_sums.std(1))]
        return self.candidates.terms[slots[slots >= 0]]

    def promise(self, sums: np.ndarray) -> np.ndarray:
        """Each row's log Bayes factor: beside the terms in use, or in place of the best to drop."""
        design, used = self._whitened(sums), self._whitened(self._used_sums)
        covariance = np.linalg.inv(used @ used.T + np.diag(1 / self._variances))
        mode, overlaps = covariance @ (used @ self._targets), used @ design.T
        shifts = covariance.astype(np.float32) @ overlaps
        sizes = np.einsum("ij,ij->i", design, design) - np.einsum("ij,ij->j", overlaps, shifts)
        fits = design @ self._targets - mode @ overlaps
        best = _log_factors(sizes, fits).max(0)
        for slot in np.flatnonzero(self._slots >= 0):
            variance, shift = covariance[slot, slot], shifts[slot]
            swapped = _log_factors(
                sizes + shift**2 / variance, fits + shift * mode[slot] / variance
            )
            lost = (mode[slot] ** 2 / variance + np.log(variance / self._variances[slot])) / 2
            best = np.maximum(best, swapped.max(0) - max(0, lost - _SWAP_ALLOWANCE))
        return best

    def consider(self, offered: Candidates) -> None:
        """Add the likeliest of those that are new."""
        priors = np.log(offered.priors * self._family_shares[offered.families])
        is_first, added = not self._seen, []
        for row in np.argsort(-(self.promise(offered.sums) + priors), kind="stable"):
            if (key := offered.terms[row].tobytes()) not in self._seen:
                self._seen.add(key)
                added.append(row)
                if len(added) == _ADDED_PER_ROUND:
                    break
        new = offered.take(np.array(added, np.int64))
        if not is_first:
            new = Candidates(*map(np.concatenate, zip(self.candidates, new, strict=True)))
        self.candidates = new

    def run(self, sweeps: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """The candidates' mean weights, and draws of them. `noise` is that of `listwise_loss`."""
        self._noise = noise
        total, draws = np.zeros(len(self.candidates.terms)), []
        for _ in range(sweeps):
            design = self._whitened(self.candidates.sums)
            sizes, fits = np.einsum("ij,ij->i", design, design), design @ self._targets
            overlaps = (design[self._slots] @ design.T * (self._slots >= 0)[:, None]).astype(float)
            for slot in range(_SLOTS):
                self._redraw(slot, overlaps, sizes, fits)
                if self._slots[slot] >= 0:
                    overlaps[slot] = design @ design[self._slots[slot]]
                used, root, mode = self._posterior(overlaps, fits)
                np.add.at(total, self._slots[used], mode)
                if slot % (_SLOTS // 2) == 0:
                    draws.append(np.zeros_like(total))
                    draw = mode + root.T @ self._rng.standard_normal(len(used))
                    np.add.at(draws[-1], self._slots[used], draw)
            self._mode[:] = 0
            self._mode[used] = mode
            self._used_sums = self.candidates.sums[self._slots] * (self._slots >= 0)[:, None] * 1.0
            self._approximate()
        return total / (sweeps * _SLOTS), np.array(draws)

    def _posterior(self, overlaps: np.ndarray, fits: np.ndarray) -> tuple[np.ndarray, ...]:
        """The slots in use, R with R'R the covariance of their weights, and the mode."""
        used = np.flatnonzero(self._slots >= 0)
        gram = overlaps[used[:, None], self._slots[used]]
        # The ridge covers rounding, where two terms in use are all but the same.
        precision = gram + np.diag(1 / self._variances[used] + 1e-5 * gram.diagonal())
        root = np.linalg.inv(np.linalg.cholesky(precision))
        return used, root, root.T @ (root @ fits[self._slots[used]])

    def _redraw(self, slot: int, overlaps: np.ndarray, sizes: np.ndarray, fits: np.ndarray) -> None:
        found = self.candidates
        self._slots[slot] = -1
        used, root, mode = self._posterior(overlaps, fits)
        explained = root @ overlaps[used]
        logs = _log_factors(
            sizes - np.einsum("ij,ij->j", explained, explained), fits - mode @ overlaps[used]
        )
        counts = np.bincount(found.families[self._slots[used]], minlength=len(self._family_shares))
        families = (_FAMILY_WEIGHT * self._family_shares + counts) / (_FAMILY_WEIGHT + len(used))
        top = max(0.0, float(logs.max()))
        odds = np.exp(np.maximum(logs - top, -60)) * (families[found.families] * found.priors)
        totals = odds.sum(0).cumsum()
        empty = np.exp(-top) * len(logs) * _EMPTY_CHANCE / (1 - _EMPTY_CHANCE)
        pick = int(np.searchsorted(totals, self._rng.random() * (totals[-1] + empty)))
        if pick < len(totals):
            size = np.argmax(logs[:, pick] + self._rng.gumbel(size=len(logs)))
            self._slots[slot], self._variances[slot] = pick, _WEIGHT_SIZES[size] ** 2

    def _whitened(self, sums: np.ndarray) -> np.ndarray:
        """Rows on a scale where the likelihood is that of `_targets`, with unit noise."""
        by_ranking = sums.T[self._clips].astype(np.float32, copy=False)
        return (self._roots @ by_ranking).reshape(-1, len(sums)).T

    def _approximate(self) -> None:
        """Move to the best weights for the terms in use, and expand the loss about them."""
        features = self._used_sums.T[self._clips].astype(float)
        features -= features.mean(1, keepdims=True)
        flat = features.reshape(-1, _SLOTS)

        wobbles = self._wobbles(features)

        def objective(weights: np.ndarray) -> float:
            scores = torch.from_numpy(features @ weights + wobbles)
            losses = listwise_loss(scores, self._ranks, self._noise).mean(0)
            return float(self._weights @ losses) + (weights**2 / self._variances).sum() / 2

        for _ in range(_NEWTON_STEPS):
            gradient, fisher = self._derivatives(features @ self._mode + wobbles)
            curvature = flat.T @ (fisher @ features).reshape(flat.shape)
            step = np.linalg.solve(
                curvature + np.diag(1 / self._variances),
                gradient.ravel() @ flat + self._mode / self._variances,
            )
            value = objective(self._mode)
            trials = (self._mode - step / 2**halvings for halvings in range(6))
            self._mode = next((each for each in trials if objective(each) <= value), self._mode)
        scores = features @ self._mode
        gradient, fisher = self._derivatives(scores + wobbles)
        values, vectors = np.linalg.eigh(fisher)
        # The smallest belongs to a shift of all a ranking's scores, which changes nothing.
        axes = vectors.mT[:, 1:] - vectors.mT[:, 1:].mean(2, keepdims=True)
        slopes = axes @ gradient[..., None]
        # Where the fit is sure and wrong the loss is a straight line, with no lowest point.
        scales = np.sqrt(np.maximum(values[:, 1:, None], np.abs(slopes) / _LONGEST_PULL).clip(1e-6))
        self._roots = (scales * axes).astype(np.float32)
        targets = scales * axes @ scores[..., None] - slopes / scales
        self._targets = targets.ravel().astype(np.float32)

    def _wobbles(self, features: np.ndarray) -> np.ndarray:
        """Mirrored draws of how far the scores may be from the best, to average the loss over.

        A term that always decides its rankings has only a least weight. The mode stays near that.
        """
        if not self._seen or len(features) > _MOST_WOBBLED:
            return np.zeros((1, *features.shape[:2]))
        used = self._whitened(self._used_sums).astype(float)
        root = np.linalg.cholesky(used @ used.T + np.diag(1 / self._variances))
        offsets = np.linalg.solve(root.T, self._rng.standard_normal((_SLOTS, _WOBBLES)))
        wobbles = np.moveaxis(features @ offsets, 2, 0)
        return np.concatenate([wobbles, -wobbles])

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss's gradient and Fisher information, in each ranking's scores, over wobbles."""
        leaf = torch.from_numpy(scores).requires_grad_()
        loss = self._weights @ listwise_loss(leaf, self._ranks, self._noise).mean(0)
        fisher = fisher_information(leaf.detach(), self._ranks, self._weights)
        return torch.autograd.grad(loss, leaf)[0].sum(0).numpy(), fisher.mean(0).numpy()


def _log_factors(sizes: np.ndarray, fits: np.ndarray) -> np.ndarray:
    """Log Bayes factors for adding each term, a row for each prior width.

    `sizes` are the squared lengths of what is new in each, and `fits` that times the residual.
    """
    variances = np.square(_WEIGHT_SIZES, dtype=np.float32)[:, None]
    gains = 1 + variances * np.maximum(sizes, 0, dtype=np.float32)
    return (variances * np.square(fits, dtype=np.float32) / gains - np.log(gains)) / 2
