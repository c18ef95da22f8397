"""A Bayesian linear reward model: the one that needs the fewest rankings."""

import math

import numpy as np
import torch
from torch import Tensor

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.data.steps import Steps, Transitions
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.rewards.model import RewardModel
from rlhf_ray.rewards.rankings import Rankings, fisher_information, listwise_loss

_MEMBERS = 32
_WAVES = 64  # random Fourier features
_WAVELENGTH = 3.0  # in standard deviations
_BUMPS = 7  # for each observed number, from -2 to 2 standard deviations
_TYPICAL_STEPS = 100  # so many steps in a state weigh as much, beforehand, as ending in it

# First guesses at the size of the weights. Triples are for values, their sizes, and waves.
_PROGRESS_PRIORS = (0.5, 1.5, 0.2)
_ENDING_PRIORS = (0.3, 0.3, 0.1)
_STATE_PRIORS = (0.3, 0.3, 0.2)
_BUMP_PRIORS = (0.01, 1.0)  # in effect without them or with: the evidence decides
_ABRUPTNESS_PRIOR = 2.0
_CONSTANT_PRIOR = 3.0
_GUESS_WEIGHT = 0.5  # a guess counts as this many observations
_EVIDENCE_ROUNDS = 6
_NEWTON_STEPS = 2
_CHUNK_ROWS = 4_096


class LinearRewardModel(RewardModel):
    """A step's score is a weighted sum of features of four kinds.

    Progress is f(s') - f(s). How it ended is f(s') and the abruptness of a terminal step. Time in
    each state is f(s') and bumps, which let a preference peak anywhere. Effort is the action.
    f holds each observed number, its size, and some random waves.

    Each group of weights has a Gaussian prior whose width is fitted to the evidence (MacKay
    1992), so the rankings decide which kinds matter. The members are draws from the Laplace
    posterior, in mirrored pairs about its mode.
    """

    frequencies: Tensor
    phases: Tensor
    usual_state: Tensor
    knots: Tensor
    groups: Tensor
    members: Tensor

    def __init__(self, settings: RewardModelSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        width = spaces.shape[0]
        wavelength = _WAVELENGTH * math.sqrt(max(1, width / 8))  # distances grow with dimension
        self.register_buffer("frequencies", torch.randn(width, _WAVES) / wavelength)
        self.register_buffer("phases", torch.rand(_WAVES) * math.tau)
        self.register_buffer("usual_state", torch.zeros((2 + _BUMPS) * width + _WAVES))
        self.register_buffer("knots", torch.linspace(-2, 2, _BUMPS))
        sizes = (
            [width, width, _WAVES] * 3 + [_BUMPS] * width + [width, 1, spaces.actions.feature_count]
        )
        self.register_buffer("groups", torch.repeat_interleave(torch.tensor(sizes)))
        self.register_buffer("members", torch.zeros(_MEMBERS, sum(sizes)))

    def calibrate(self, clips: Steps) -> None:
        super().calibrate(clips)
        states = clips.at(clips.positions).observations
        self.usual_state.copy_(torch.cat([self._describe(states), self._bumps(states)], 1).mean(0))

    def _describe(self, observations: Tensor) -> Tensor:
        standard = (observations - self.center) / self.spread
        waves = torch.addmm(self.phases, standard, self.frequencies).cos_() * (
            4 / math.sqrt(_WAVES)
        )
        # Sizes are taken from 0, which usually means something: at rest, upright, on target.
        return torch.cat([standard, observations.abs() / self.spread, waves], dim=1)

    def _bumps(self, observations: Tensor) -> Tensor:
        distances = ((observations - self.center) / self.spread)[..., None] - self.knots
        # Clamped, because exp is very slow where it underflows.
        return (distances * (_BUMPS - 1) / 4).square_().clamp_(max=40).mul_(-0.5).exp_().flatten(1)

    def features(self, steps: Transitions) -> Tensor:
        before, after = self._describe(steps.observations), self._describe(steps.next_observations)
        state = torch.cat([after, self._bumps(steps.next_observations)], dim=1)
        parts = [
            after - before,
            steps.terminal * after,
            (state - self.usual_state) / _TYPICAL_STEPS,
            steps.terminal * self.changes(steps).abs().sqrt(),
            steps.terminal,
            steps.actions / _TYPICAL_STEPS,
        ]
        return torch.cat(parts, dim=1)

    def step_scores(self, clips: Steps) -> Tensor:
        parts = clips.positions.split(_CHUNK_ROWS)
        return torch.cat([self._scores_alone(clips.at(part)) for part in parts], dim=1)

    def _scores_alone(self, steps: Transitions) -> Tensor:
        return self.members @ self.features(steps).T

    def fit(self, rankings: Rankings, rng: np.random.Generator) -> None:
        clips = rankings.clips
        sums = [
            sum(self.features(clips.at(part)).sum(0) for part in rows.split(_CHUNK_ROWS))
            for rows in clips.positions.split(clips.lengths.tolist())
        ]
        features = torch.stack(sums).double()[rankings.clip_numbers]  # type: ignore[arg-type]
        features -= features.mean(dim=1, keepdim=True)
        fits = [self._posterior(features, rankings, width) for width in _BUMP_PRIORS]
        _, mode, root = max(fits, key=lambda fit: fit[0])
        noise = torch.from_numpy(rng.standard_normal((len(mode), _MEMBERS // 2))).to(root)
        offsets = torch.linalg.solve_triangular(root.T, noise, upper=True).T
        self.members.copy_(mode + torch.cat([offsets, -offsets]))

    def _posterior(
        self, features: Tensor, rankings: Rankings, bump_prior: float
    ) -> tuple[float, Tensor, Tensor]:
        """The log evidence, the mode, and the Cholesky factor of the precision there."""
        widths = [*_PROGRESS_PRIORS, *_ENDING_PRIORS, *_STATE_PRIORS]
        widths += [bump_prior] * self.spaces.shape[0] + [_ABRUPTNESS_PRIOR] + [_CONSTANT_PRIOR] * 2
        variances = guesses = features.new_tensor(widths).square()
        in_group = torch.nn.functional.one_hot(self.groups).double()
        mode = features.new_zeros(len(self.groups))
        for rounds_left in reversed(range(_EVIDENCE_ROUNDS)):
            precisions = 1 / variances[self.groups]
            for _ in range(_NEWTON_STEPS):
                mode, misfit, root = self._newton_step(features, rankings, precisions, mode)
            if rounds_left:
                determined = 1 - precisions * torch.cholesky_inverse(root).diagonal()
                sizes = mode.square() @ in_group + _GUESS_WEIGHT * guesses
                variances = sizes / (determined @ in_group + _GUESS_WEIGHT)
        complexity = root.diagonal().log().sum() - precisions.log().sum() / 2
        drift = _GUESS_WEIGHT / 2 * ((variances / guesses).log() + guesses / variances - 1).sum()
        return -float(misfit + complexity + drift), mode, root

    def _newton_step(
        self, features: Tensor, rankings: Rankings, precisions: Tensor, mode: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A better mode, its negative log posterior, and the Cholesky factor of the curvature."""
        noise = self.settings.label_noise

        def objective(weights: Tensor) -> Tensor:
            losses = listwise_loss(features @ weights, rankings.ranks, noise)
            return (rankings.weights * losses).sum() + (precisions * weights.square()).sum() / 2

        weights = mode.clone().requires_grad_()
        value = objective(weights)
        (gradient,) = torch.autograd.grad(value, weights)
        fisher = fisher_information(features @ mode, rankings.ranks, rankings.weights)
        curvature = features.flatten(0, 1).T @ (fisher @ features).flatten(0, 1)
        root = torch.linalg.cholesky(curvature + precisions.diag())
        direction = torch.cholesky_solve(gradient[:, None], root)[:, 0]
        for halvings in range(20):
            if (lower := objective(better := mode - direction / 2**halvings)) < value:
                return better, lower, root
        return mode, value.detach(), root
