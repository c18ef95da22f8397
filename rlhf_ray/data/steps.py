"""Steps on their way into the replay, and as reward models see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode


@dataclass(frozen=True, eq=False)
class Segment:
    """Consecutive steps of one episode, without the frames that its observations repeat."""

    frames: np.ndarray  # the frames of the first observation, then one for each step
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    # For an episode that arrives in pieces: the env it is played in, its seed, and its first step.
    stream: int | None = None
    seed: int | None = None
    start: int = 0

    @classmethod
    def of(
        cls, episode: Episode, history: int, stream: int | None = None, start: int = 0
    ) -> "Segment":
        frames = episode.observations
        if history > 1:
            stacks = frames.reshape(len(frames), history, -1, *frames.shape[2:])
            frames = np.concatenate([stacks[0], stacks[1:, -1]])
        actions, rewards = episode.actions, episode.rewards
        return cls(frames, actions, rewards, episode.terminated, stream, episode.seed, start)


def segments_of(episodes: Sequence[Episode], spaces: Spaces) -> list[Segment]:
    return [Segment.of(episode, spaces.history) for episode in episodes]


class Transitions(NamedTuple):
    """All that a reward model may see of a step. The env's reward is not part of it."""

    observations: Tensor
    next_observations: Tensor
    actions: Tensor  # numbered
    terminal: Tensor  # a column of 0 and 1


class Steps(NamedTuple):
    """Stretches of play, end to end. Only the steps that are asked for are gathered."""

    lengths: Tensor  # of each stretch
    positions: Tensor  # of each step
    at: Callable[[Tensor], Transitions]  # takes some of `positions`

    def sums(self, per_step: Tensor) -> Tensor:
        """From a value per step to a sum per stretch, along the last axis."""
        # Differences of a running sum, because index_add isn't repeatable on a GPU.
        totals = per_step.double().cumsum(-1)[..., self.lengths.cumsum(0) - 1]
        return totals.diff(prepend=torch.zeros_like(totals[..., :1]))
