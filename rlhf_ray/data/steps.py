"""Steps on their way into the replay, and as reward models see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import unflatten
from torch import Tensor

from rlhf_ray.envs.spaces import MASK, Spaces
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
    masks: np.ndarray | None = None  # one more than there are steps

    @classmethod
    def of(
        cls, episode: Episode, history: int, stream: int | None = None, start: int = 0
    ) -> Segment:
        frames = episode.observations
        if history > 1:
            stacks = frames.reshape(len(frames), history, -1, *frames.shape[2:])
            frames = np.concatenate([stacks[0], stacks[1:, -1]])
        actions, rewards = episode.actions, episode.rewards
        return cls(
            frames, actions, rewards, episode.terminated, stream, episode.seed, start, episode.masks
        )

    def chosen_at(self, repeat: int) -> np.ndarray:
        """For each step, the one of these at which its action was chosen, or else the first."""
        steps = np.arange(len(self.actions))
        rows = self.actions.reshape(len(steps), -1)
        is_new = np.append(False, (rows[1:] != rows[:-1]).any(axis=1))
        changed_at = np.maximum.accumulate(np.where(is_new, steps, -(self.start % repeat)))
        return (steps - (steps - changed_at) % repeat).clip(min=0)


def segments_of(episodes: Sequence[Episode], spaces: Spaces) -> list[Segment]:
    return [Segment.of(_with_masks(episode, spaces), spaces.history) for episode in episodes]


def _with_masks(episode: Episode, spaces: Spaces) -> Episode:
    """A recording holds no info, so all that is known to have been allowed is what was done."""
    if not spaces.is_masked or episode.masks is not None:
        return episode
    actions = spaces.actions
    if spaces.observes_mask:
        observed = episode.observations[:, : spaces.observed_shape[0]]
        seen: list[Any] = [unflatten(spaces.observation, row) for row in observed]
        masks = np.array([actions.mask(each[MASK], is_last=True) for each in seen])
    else:
        taken = actions.one_hot(np.concatenate([episode.actions, episode.actions[-1:]]))
        masks = taken.reshape(-1, *actions.shape)
    return replace(episode, masks=masks)


class Transitions(NamedTuple):
    """All that a reward model may see of a step. The env's reward is not part of it."""

    observations: Tensor
    next_observations: Tensor
    actions: Tensor  # one-hot; or if continuous, each from -1 to 1, and then their squares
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
