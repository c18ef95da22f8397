"""What all reward models share."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.data.steps import Steps, Transitions
from rlhf_ray.dqn.scaling import observation_statistics
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.rewards.rankings import Rankings

# The mean size of a step's learned reward. It is never shifted: where episodes can end early,
# a constant would teach survival or haste.
REWARD_SIZE = 0.2
GUIDE_SIZE = 0.25  # of a reward: at full size, its errors outweigh a rare payment
RUNE_DECAY = 1e-5
PICTURE_STEPS = 500
_GPU_CHUNKS = 8


def chunk_values(on_cpu: int, device: torch.device) -> int:
    """A CPU wants chunks that fit its cache. A GPU spends its time on starting each one."""
    return on_cpu * (_GPU_CHUNKS if device.type == "cuda" else 1)


class RewardModel(nn.Module, ABC):
    """An ensemble that scores steps. A clip's score is the sum of its steps'."""

    center: Tensor
    spread: Tensor
    change_spread: Tensor
    scale: Tensor

    def __init__(self, settings: RewardModelSettings, spaces: Spaces) -> None:
        super().__init__()
        self.settings, self.spaces = settings, spaces
        width = len(spaces.number_columns)
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("change_spread", torch.ones(width))
        self.register_buffer("scale", torch.zeros(()))

    @abstractmethod
    def step_scores(self, clips: Steps) -> Tensor:
        """A row for each member and a column for each step."""

    @abstractmethod
    def fit(self, rankings: Rankings, rng: np.random.Generator) -> None: ...

    def calibrate(self, clips: Steps) -> None:
        """Fit the input scaling, once, before the first fit."""
        if len(self.center):
            stride = 1 + len(clips.positions) // PICTURE_STEPS if self.spaces.cameras else 1
            before, after = map(self.numbers, clips.at(clips.positions[::stride])[:2])
            center, spread, is_flag = observation_statistics(before)
            changes = after - before
            self.change_spread.copy_(observation_statistics(changes)[1])
            self.center.copy_(center)
            self.spread.copy_(torch.where(is_flag, 0.5, spread))

    def numbers(self, observations: Tensor) -> Tensor:
        """Without any camera's pixels."""
        return observations[:, self.spaces.number_columns] if self.spaces.cameras else observations

    def changes(self, steps: Transitions) -> Tensor:
        """How much each observed number moved, in units of its usual move."""
        return (
            self.numbers(steps.next_observations) - self.numbers(steps.observations)
        ) / self.change_spread

    @torch.no_grad()
    def normalise(self, clips: Steps, as_guide: bool = False) -> None:
        """Give the rewards of these clips the usual size.

        A guide is fainter. If its model can tell them apart, it pays only for progress and endings.
        """
        size = self._balanced(self.step_scores(clips)).mean(0).abs().mean()
        wanted = REWARD_SIZE * (GUIDE_SIZE if as_guide else 1)
        self.scale.copy_(torch.where(size > 0, wanted / size, 0))

    def _balanced(self, scores: Tensor) -> Tensor:
        """Members' scores on one scale."""
        return scores

    @torch.no_grad()
    def clip_scores(self, clips: Steps) -> Tensor:
        """A row for each member, in log odds."""
        return clips.sums(self.step_scores(clips))

    @torch.no_grad()
    def member_rewards(self, clips: Steps) -> Tensor:
        return self._balanced(self.step_scores(clips)) * self.scale

    @torch.no_grad()
    def mean_reward(self, steps: Transitions) -> Tensor:
        """Of steps that stand alone."""
        return self._balanced(self._scores_alone(steps)).mean(0) * self.scale

    def _scores_alone(self, steps: Transitions) -> Tensor:
        raise NotImplementedError

    def rewards(self, clips: Steps, online_steps: int) -> Tensor:
        members = self.member_rewards(clips)
        return members.mean(0) + self.rune_bonus(members, online_steps)

    def rune_bonus(self, members: Tensor, online_steps: int) -> Tensor | float:
        """Liang et al. (2022): beta_0 (1 - rho)^t x the members' standard deviation."""
        beta = self.settings.rune * (1 - RUNE_DECAY) ** online_steps
        return beta * members.std(0, correction=0) if beta else 0.0
