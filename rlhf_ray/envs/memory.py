"""What an agent with `memory` sees besides an observation: its last action, one-hot, then the
highest and the lowest that each observed number has been in the episode.
"""

from dataclasses import replace

import numpy as np

from rlhf_ray.envs.actions import Action, Actions
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode


def remembered(
    observation: np.ndarray,
    actions: Actions,
    before: np.ndarray | None = None,
    action: Action = None,
) -> np.ndarray:
    """`before` is what this gave at the last step, from which `action` was taken."""
    last_action, highest, lowest = np.zeros(actions.count, np.float32), observation, observation
    if before is not None:
        width, last_action[:] = len(observation), actions.one_hot(np.array([action]))[0]
        highest = np.maximum(before[-2 * width : -width], observation)
        lowest = np.minimum(before[-width:], observation)
    return np.concatenate([observation, last_action, highest, lowest])


def with_memory(episode: Episode, spaces: Spaces) -> Episode:
    """A stored episode, as the networks see it. A clip's memory starts where its viewer's does."""
    if not spaces.memory:
        return episode
    rows = [remembered(episode.observations[0], spaces.actions)]
    for observation, action in zip(episode.observations[1:], episode.actions, strict=True):
        rows.append(remembered(observation, spaces.actions, rows[-1], action))
    return replace(episode, observations=np.array(rows))


def without_memory(episode: Episode, spaces: Spaces) -> Episode:
    """As teachers and stores get it."""
    if not spaces.memory:
        return episode
    return replace(episode, observations=episode.observations[:, : spaces.observed_shape[0]].copy())
