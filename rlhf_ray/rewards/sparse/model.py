"""A Bayesian reward model that explains rankings with a few terms from a large vocabulary."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.data.steps import Steps, Transitions
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.rewards.model import GUIDE_SIZE, REWARD_SIZE, RewardModel, chunk_values
from rlhf_ray.rewards.rankings import Rankings
from rlhf_ray.rewards.sparse.sampler import TermSampler
from rlhf_ray.rewards.sparse.search import CHUNK_VALUES, TermSearch
from rlhf_ray.rewards.sparse.terms import FACTORS_PER_TERM, Timing, Vocabulary

_MEMBERS = 32
_KEPT_TERMS = 192
_SEARCH_SWEEPS = 3
_LARGEST_REWARD = 10.0
_GUIDE_STEPS = 50  # reaching a state is paid as so many steps in it
_OPTIMISM = 1.0  # in standard deviations
_OPTIMISM_SPAN = 0.75  # of the query budget: later answers are about the policy's best guess


class _Effort(NamedTuple):
    rounds: int  # of search
    parents: int  # terms in use that each round builds on
    sweeps: int  # once the search is over
    glimpses: int  # the steps of each clip by which signals are scaled and shortlisted


# Many rankings leave less doubt, and so need less.
_EFFORT, _LESS_EFFORT, _MANY_RANKINGS = _Effort(4, 12, 16, 12), _Effort(3, 8, 8, 4), 50


class SparseRewardModel(RewardModel):
    """A step's score is a weighted sum of terms. The members are draws of which, and how much."""

    terms: Tensor  # a timing and some factors
    members: Tensor
    usual_rates: Tensor  # each member's mean over the ranked steps
    usual_doubt: Tensor
    optimism: Tensor
    is_guide: Tensor

    def __init__(self, settings: RewardModelSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self.vocabulary = Vocabulary(spaces)
        # The first is the constant, which takes up the others' means.
        self.register_buffer("terms", torch.zeros(_KEPT_TERMS, 1 + FACTORS_PER_TERM).long())
        self.register_buffer("members", torch.zeros(_MEMBERS, _KEPT_TERMS))
        self.register_buffer("usual_rates", torch.zeros(_MEMBERS, 1))
        self.register_buffer("usual_doubt", torch.zeros(()))
        self.register_buffer("optimism", torch.zeros(()))
        self.register_buffer("is_guide", torch.tensor(False))

    def step_scores(self, clips: Steps) -> Tensor:
        return self._scores_and_rates(clips)[0]

    def _scores_and_rates(self, clips: Steps) -> tuple[Tensor, Tensor]:
        """Rates are the part of the scores that is paid for time, and not for events."""
        scores, rates = zip(*map(self._scores, self._chunks(clips)), strict=True)
        return torch.cat(scores, dim=1), torch.cat(rates, dim=1)

    @torch.no_grad()
    def normalise(self, clips: Steps, as_guide: bool = False) -> None:
        self.is_guide.fill_(as_guide)
        if as_guide:
            sizes = self._guidance(clips).abs()
            scale = torch.minimum(REWARD_SIZE / sizes.mean(), _LARGEST_REWARD / sizes.max())
            self.scale.copy_(GUIDE_SIZE * scale.nan_to_num(posinf=0))
            return
        super().normalise(clips)
        scores, rates = self._scores_and_rates(clips)
        # Where little but endings is paid, longer episodes would otherwise make them huge.
        self.scale.clamp_(max=_LARGEST_REWARD / scores.mean(0).abs().max())
        self.usual_rates.copy_(rates.mean(1, keepdim=True))
        self.usual_doubt.copy_(self._doubts(rates).mean())

    def _doubts(self, rates: Tensor) -> Tensor:
        """How far the members differ on each step, once their constants are set aside.

        Doubt about endings is left out: a bonus for it would pay the agent to end its episodes.
        """
        return (rates - self.usual_rates).std(0, correction=0)

    @torch.no_grad()
    def rewards(self, clips: Steps, online_steps: int) -> Tensor:
        """Early on, doubtful steps get the benefit of it, so that clips come to show them."""
        if self.is_guide and not self.settings.rune:
            return self._guidance(clips) * self.scale
        scores, rates = self._scores_and_rates(clips)
        bonus = self.optimism * (self._doubts(rates) - self.usual_doubt)
        paid = self._guidance(clips) if self.is_guide else scores.mean(0) + bonus
        return paid * self.scale + self.rune_bonus(scores * self.scale, online_steps)

    def _guidance(self, clips: Steps) -> Tensor:
        """Time in a state is paid as progress towards it, so that lingering earns nothing."""
        timings, factors, weights = self.terms[:, 0], self.terms[:, 1:], self.members.mean(0)
        rises = weights * torch.where(
            timings == Timing.TIME, _GUIDE_STEPS, timings == Timing.PROGRESS
        )
        endings, parts = weights * (timings == Timing.ENDING), []
        for steps in self._chunks(clips):
            before, after = (
                self.vocabulary.products(self.vocabulary.columns(steps, after=each), factors)
                for each in (False, True)
            )
            parts.append(rises @ (after - before) + endings @ after * steps.terminal[:, 0])
        return torch.cat(parts)

    def _chunks(self, clips: Steps) -> Iterator[Transitions]:
        size = chunk_values(CHUNK_VALUES, clips.positions.device) // _KEPT_TERMS
        return map(clips.at, clips.positions.split(size))

    def _scores(self, steps: Transitions) -> tuple[Tensor, Tensor]:
        timings, factors = self.terms[:, 0], self.terms[:, 1:]
        time, progress, ending = (self.members * (timings == timing) for timing in Timing)
        before = self.vocabulary.products(self.vocabulary.columns(steps, after=False), factors)
        events = timings != Timing.TIME
        after = self.vocabulary.products(
            self.vocabulary.columns(steps, after=True), factors[events]
        )
        rates = time @ before
        rises = progress[:, events] @ (after - before[events])
        return rates + rises + ending[:, events] @ after * steps.terminal.T, rates

    def fit(self, rankings: Rankings, rng: np.random.Generator) -> None:
        clips = rankings.clips
        spent = len(rankings.ranks) / (_OPTIMISM_SPAN * max(1, self.settings.expected_queries))
        # It would spoil a pretrained policy, and demonstrations already show what can be done.
        self.optimism.fill_(
            0 if self.settings.has_head_start else _OPTIMISM * max(0.0, 1 - spent**2)
        )
        effort = _LESS_EFFORT if len(rankings.ranks) > _MANY_RANKINGS else _EFFORT
        steps = clips.at(clips.positions)
        search = TermSearch(self.vocabulary, steps, clips.lengths, effort.glimpses)
        sampler = TermSampler(rankings, search.family_shares, rng)
        for _ in range(effort.rounds):
            sampler.consider(search.candidates(sampler, effort.parents, rng))
            # With no noise yet, or a surprise would be written off before its cause was found.
            sampler.run(_SEARCH_SWEEPS, noise=0)
        mean, draws = sampler.run(effort.sweeps, self.settings.label_noise)
        found = sampler.candidates
        kept = np.argsort(-np.abs(mean) * found.sums.std(1), kind="stable")[: _KEPT_TERMS - 1]
        draws = draws[np.linspace(0, len(draws) - 1, _MEMBERS).astype(int)][:, kept]
        weights = (draws - draws.mean(0) + mean[kept]) * found.units[kept]
        self.terms.zero_()[1 : 1 + len(kept)] = torch.from_numpy(found.terms[kept])
        self.members.zero_()[:, 1 : 1 + len(kept)] = torch.from_numpy(weights)
        self.members[:, 0] = torch.from_numpy(-weights @ found.means[kept])
