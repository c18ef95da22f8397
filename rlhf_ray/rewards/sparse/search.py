"""Which terms are worth trying, and how likely each is beforehand."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlhf_ray.data.steps import Transitions
from rlhf_ray.rewards.model import chunk_values
from rlhf_ray.rewards.sparse.sampler import Candidates, TermSampler
from rlhf_ray.rewards.sparse.terms import (
    FACTORS_PER_TERM,
    OPPOSITE_SHAPES,
    SHAPE_SHARES,
    SIMPLE_SHAPE_SHARES,
    STIR_SHAPE_SHARES,
    TELLING_SHAPES,
    Signal,
    Timing,
    Vocabulary,
)

_VALUES_TRIED = 20  # in each round
_RELATIONS_TRIED = 14
_FAR_FETCHED = 0.1  # the prior of a relation with a remembered number, against any other
_INHERITED = 0.8  # a product pays this much of its parent's log prior
CHUNK_VALUES = 2**19

# Prior shares: of each kind of signal, and of each family of terms.
_SIGNAL_SHARES = {
    Signal.VALUE: 0.45,
    Signal.GAP: 0.12,
    Signal.RADIUS: 0.12,
    Signal.DISTANCE: 0.15,
    Signal.MOVE: 0.08,
    Signal.STIR: 0.01,
    Signal.TURN: 0.08,
}
# Progress and endings are mostly about how large something is, with no finer shape.
_SIMPLE_EVENTS = 0.8
_SIMPLE_SHARES = {
    Timing.PROGRESS: {Signal.VALUE: 0.8, Signal.RADIUS: 0.2},
    Timing.ENDING: {Signal.VALUE: 0.4, Signal.RADIUS: 0.05, Signal.MOVE: 0.15, Signal.STIR: 0.4},
}
_BASIC, _TIME, _PROGRESS, _ENDING, _ACTION, _PRODUCT = range(6)
_FAMILY_SHARES = (0.15, 0.27, 0.25, 0.1, 0.08, 0.1)
_TERMINAL_SHARE = 0.2  # added to that of endings, if every clip terminates
_ACTIONS_SHARE, _CONSTANT_SHARE = 0.3, 0.35  # of the basic family: actions; lasting, and ending
_EVENT_SIZE = 0.25  # of progress or an ending, against the same thing for the whole longest clip


class _Ends(NamedTuple):
    first: Tensor
    last: Tensor
    terminal: Tensor


class TermSearch:
    """Proposes terms: single factors, and those times an action or a term that is in use."""

    def __init__(
        self, vocabulary: Vocabulary, steps: Transitions, lengths: Tensor, glimpse_count: int
    ) -> None:
        self._vocabulary, self._lengths = vocabulary, lengths.cpu().numpy()
        self._chunk = chunk_values(CHUNK_VALUES, lengths.device)
        vocabulary.calibrate_moves(steps)
        self._rows = vocabulary.columns(steps, after=False)
        stops = lengths.cumsum(0)
        last = Transitions(*(each[stops - 1] for each in steps))
        self._ends = _Ends(
            self._rows[:, stops - lengths], vocabulary.columns(last, after=True), last.terminal
        )
        shares = (torch.arange(glimpse_count, device=lengths.device) + 0.5) / glimpse_count
        glimpsed = (stops - lengths)[:, None] + (lengths[:, None] * shares).long()
        glimpses = self._rows[:, glimpsed.flatten()]
        vocabulary.calibrate(glimpses)
        kinds = vocabulary.kinds
        self._shares = self._by_kind(_SIGNAL_SHARES)
        self._plain = np.flatnonzero(kinds <= Signal.ACTION)
        self._shaped = np.flatnonzero(kinds > Signal.ACTION)
        self._glimpsed_sums = self._rough_sums(glimpses)

    @property
    def family_shares(self) -> np.ndarray:
        shares = np.array(_FAMILY_SHARES)
        shares[_ENDING] += _TERMINAL_SHARE * float(self._ends.terminal.mean())
        return shares / shares.sum()

    def _by_kind(self, shares: dict[Signal, float]) -> np.ndarray:
        """Each signal's part of its kind's share."""
        kinds = self._vocabulary.kinds
        is_far_fetched = self._vocabulary.is_remembered & ~np.isin(
            kinds, (Signal.VALUE, Signal.MOVE)
        )
        parts = np.where(is_far_fetched, _FAR_FETCHED, 1.0)
        of_kind = np.array([shares.get(kind, 0.0) for kind in Signal])
        return of_kind[kinds] * parts / np.bincount(kinds, parts)[kinds]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._rows.device)

    def _factors(self, shapes: np.ndarray, signals: np.ndarray) -> np.ndarray:
        return (shapes[:, None] * len(self._vocabulary) + signals).ravel()

    def _rough_sums(self, glimpses: Tensor) -> np.ndarray:
        """Shapes x signals x clips."""
        parts = []
        for start in range(0, len(self._shaped), size := 1 + self._chunk // glimpses.shape[1]):
            factors = self._factors(TELLING_SHAPES, self._shaped[start : start + size])
            values = self._vocabulary.factors(glimpses, self._tensor(factors))
            by_clip = values.unflatten(1, (len(self._lengths), -1)).mean(2)
            parts.append(by_clip.unflatten(0, (len(TELLING_SHAPES), -1)))
        means = torch.cat(parts, dim=1).cpu().numpy()
        return (means - means.mean(2, keepdims=True)) * self._relative_lengths

    @property
    def _relative_lengths(self) -> np.ndarray:
        return (self._lengths / self._lengths.mean()).astype(np.float32)

    def _shortlist(self, sampler: TermSampler, rng: np.random.Generator) -> np.ndarray:
        """The signals that best fit what is still unexplained, with some luck for the rest."""
        rough, signals = self._glimpsed_sums, self._shaped
        promise = sampler.promise(rough.reshape(-1, rough.shape[2])).reshape(len(rough), -1).max(0)
        promise = promise + np.log(self._shares[signals]) + rng.gumbel(size=len(signals))
        ordered = signals[np.argsort(-promise)]
        is_value = self._vocabulary.kinds[ordered] == Signal.VALUE
        tried = np.union1d(ordered[is_value][:_VALUES_TRIED], ordered[~is_value][:_RELATIONS_TRIED])
        # Glimpses miss the last step, where stir matters most.
        return np.union1d(tried, np.flatnonzero(self._vocabulary.kinds == Signal.STIR))

    def candidates(
        self, sampler: TermSampler, parents: int, rng: np.random.Generator
    ) -> Candidates:
        shaped = self._factors(np.arange(len(SHAPE_SHARES)), self._shortlist(sampler, rng))
        factors, used = (
            np.concatenate([self._plain, shaped]),
            self._with_kin(sampler.terms_in_use()),
        )
        used = used[(used[:, 1] == 0) & (used[:, -1] > self._plain[-1])]  # shaped, with room
        blocks = [
            self._offspring(timing, used[used[:, 0] == timing, 1:][:parents], factors)
            for timing in Timing
        ]
        return Candidates(*map(np.concatenate, zip(*blocks, strict=True)))

    def _with_kin(self, terms: np.ndarray) -> np.ndarray:
        """Each term, then it with a step turned round, and with a factor left out to be replaced.

        Alone, a step and its opposite say the same. In a product they don't.
        """
        found: dict[tuple[int, ...], None] = {}
        count = len(self._vocabulary)
        for timing, *factors in terms.tolist():
            found[timing, *factors] = None
            for i, factor in enumerate(factors):
                opposite = int(OPPOSITE_SHAPES[factor // count]) * count + factor % count
                for other in (opposite, 0):
                    found[timing, *sorted([*factors[:i], other, *factors[i + 1 :]])] = None
        return np.array(list(found), np.int64).reshape(-1, terms.shape[1])

    def _offspring(self, timing: Timing, used: np.ndarray, factors: np.ndarray) -> Candidates:
        """Each factor times each parent: the constant, the actions, and some terms in use."""
        roots = np.zeros(
            (len(self._plain) if timing == Timing.TIME else 1, FACTORS_PER_TERM), np.int64
        )
        roots[:, -1] = self._plain[: len(roots)]
        parents = np.concatenate([roots, used[:0] if timing == Timing.PROGRESS else used])
        terms = np.zeros((len(parents), len(factors), 1 + FACTORS_PER_TERM), np.int64)
        terms[..., 0], terms[..., 1], terms[..., 2:] = timing, factors, parents[:, None, 1:]
        terms[..., 1:].sort()
        families, priors = self._priors(timing, parents, len(roots), factors)
        sums = self._sums(timing, self._tensor(parents), self._tensor(factors)).cpu().numpy()
        means, unit = np.zeros(priors.shape, np.float32), _EVENT_SIZE
        if timing == Timing.TIME:
            # Centred, or each term would also be a guess about how long to last.
            means = sums.sum(2) / float(self._lengths.sum())
            unit = 1 / self._lengths.max()  # or a faint guess would swamp the longest clips
            means[0, 0] = 0
            sums = sums - means[..., None] * self._lengths.astype(np.float32)
        block = terms, sums * float(unit), np.full(priors.shape, unit), means, families, priors
        return Candidates(*block).take(priors > 0)

    def _priors(
        self, timing: Timing, parents: np.ndarray, roots: int, factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The family of each parent times each factor, and its share of that family."""
        plain, shares = len(self._plain), self._share_of(factors, timing)
        families = np.full((len(parents), len(factors)), _PRODUCT)
        families[0], families[1:roots], families[0, :plain] = _TIME + timing, _ACTION, _BASIC
        priors = self._share_of(parents, timing).prod(1, keepdims=True) ** _INHERITED * shares
        if timing == Timing.TIME:
            # Once a running extreme matters, it is no surprise that it changes what else does.
            vocabulary = self._vocabulary
            is_gate = (parents[:, -2] == 0) & vocabulary.is_extreme[
                parents[:, -1] % len(vocabulary)
            ]
            is_stage = is_gate[:, None] & ~vocabulary.is_remembered[factors % len(vocabulary)]
            priors, families[is_stage] = np.where(is_stage, shares, priors), _TIME
        priors[0], priors[1:roots] = shares, shares / (plain - 1)
        priors[:, 0] = priors[:roots, :plain] = 0  # these repeat others
        if timing == Timing.TIME:
            priors[0, :plain] = _ACTIONS_SHARE / (plain - 1)
        if timing == Timing.PROGRESS:  # a move has no value at either end of a clip
            priors[0, self._vocabulary.kinds[factors % len(self._vocabulary)] >= Signal.MOVE] = 0
        else:
            priors[0, 0] = _CONSTANT_SHARE
        return families, priors

    def _share_of(self, factors: np.ndarray, timing: Timing) -> np.ndarray:
        shapes, signals = np.divmod(factors, len(self._vocabulary))
        shares = SHAPE_SHARES[shapes] * self._shares[signals]
        if timing != Timing.TIME:
            is_stir = self._vocabulary.kinds[signals] == Signal.STIR
            simple = np.where(is_stir, STIR_SHAPE_SHARES[shapes], SIMPLE_SHAPE_SHARES[shapes])
            simple = simple * self._by_kind(_SIMPLE_SHARES[timing])[signals]
            shares = (1 - _SIMPLE_EVENTS) * shares + _SIMPLE_EVENTS * simple
        return np.where(factors < len(self._plain), np.where(factors, 0.1, 1.0), shares)

    def _sums(self, timing: Timing, parents: Tensor, factors: Tensor) -> Tensor:
        """Parents x factors x clips."""
        vocabulary, (first, last, terminal) = self._vocabulary, self._ends
        if timing == Timing.PROGRESS:
            return (vocabulary.factors(last, factors) - vocabulary.factors(first, factors))[None]
        if timing == Timing.ENDING:
            gates = vocabulary.products(last, parents) * terminal.T
            return gates[:, None] * vocabulary.factors(last, factors)
        sums = first.new_zeros(len(self._lengths), len(parents), len(factors))
        gates, size = vocabulary.products(self._rows, parents), self._chunk // len(factors)
        clip_of_step = np.repeat(np.arange(len(self._lengths)), self._lengths)
        for start in range(0, len(clip_of_step), size):
            part = slice(start, start + size)
            values = vocabulary.factors(self._rows[:, part], factors)
            clips, counts = (each.tolist() for each in np.unique_counts(clip_of_step[part]))
            pieces = gates[:, part].split(counts, 1), values.split(counts, 1)
            for clip, gate, value in zip(clips, *pieces, strict=True):
                sums[clip].addmm_(gate, value.T)
        return sums.permute(1, 2, 0)
