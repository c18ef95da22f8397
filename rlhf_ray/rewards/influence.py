"""Which observed numbers and actions a reward cares for: how clips' returns move with each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rlhf_ray.envs.memory import with_memory, without_memory
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode

Returns = Callable[[Sequence[Episode]], np.ndarray]

_NUDGE = 0.5  # standard deviations, reached by a clip's end
_STEPS_TRIED, _LAST_STEPS, _CLIP_COUNTS = 40_000, 100, (6, 40)
_MOST_NUMBERS, _MOST_CHOICES = 300, 16
_ONE_WAY = 0.6


class Influence(NamedTuple):
    is_action: bool
    number: int  # of an observed number, or of a head
    size: float  # the change in a clip's return
    # higher, lower, near, away or mixed; for an action, best
    direction: str
    value: float | None = None  # what it is near or away from; an action's best choice
    worst: float | None = None


def influences(clips: Sequence[Episode], spaces: Spaces, returns: Returns) -> list[Influence]:
    """The largest first. Of pictures it says nothing."""
    columns = [] if spaces.has_pictures else range(min(spaces.observed_shape[0], _MOST_NUMBERS))
    sizes = spaces.actions.head_sizes
    trials = 2 * len(columns) + sum(min(size, _MOST_CHOICES) for size in sizes)
    count = int(np.clip(_STEPS_TRIED / (trials * _LAST_STEPS), *_CLIP_COUNTS))
    picked = [clips[i] for i in np.unique(np.linspace(0, len(clips) - 1, count).astype(int))]
    plain = [without_memory(c.clip(max(0, len(c) - _LAST_STEPS), len(c)), spaces) for c in picked]

    def scored(changed: Sequence[Episode]) -> np.ndarray:
        return returns([with_memory(clip, spaces) for clip in changed])

    usual = scored(plain)
    found = [_of_number(plain, column, usual, scored) for column in columns]
    found += [_of_head(plain, head, spaces, scored) for head in range(len(sizes))]
    return sorted(found, key=lambda each: -each.size)


def _of_number(
    clips: Sequence[Episode], column: int, usual: np.ndarray, scored: Returns
) -> Influence:
    spread = np.concatenate([clip.observations[:, column] for clip in clips]).std()

    def nudged(clip: Episode, sign: int) -> Episode:
        observations = clip.observations.copy()
        # By degrees, so that progress counts as well as time in a state, and nothing jumps.
        observations[:, column] += np.linspace(0, sign * _NUDGE * spread, len(observations))
        return replace(clip, observations=observations)

    up, down = (scored([nudged(clip, sign) for clip in clips]) - usual for sign in (1, -1))
    size, slopes = float((np.abs(up) + np.abs(down)).mean() / 2), up - down
    if size and abs(slopes.mean()) > _ONE_WAY * 2 * size:
        return Influence(False, column, size, "higher" if slopes.mean() > 0 else "lower")
    places = np.array([clip.observations[len(clip) // 2 :, column].mean() for clip in clips])
    # Which dividing value best tells the clips that gain by a rise from those that lose by it.
    places, slopes = places[order := places.argsort()], slopes[order]
    agreement = (2 * slopes.cumsum()[:-1] - slopes.sum()) / (np.abs(slopes).sum() or 1)
    if len(agreement) and abs(best := agreement[cut := np.abs(agreement).argmax()]) > _ONE_WAY:
        # Of the two clips beside it, the one that cares less is the nearer.
        weights = np.abs(slopes[[cut + 1, cut]]) + 1e-12
        value = float(np.average(places[cut : cut + 2], weights=weights))
        return Influence(False, column, size, "near" if best > 0 else "away", value)
    return Influence(False, column, size, "mixed")


def _of_head(clips: Sequence[Episode], head: int, spaces: Spaces, scored: Returns) -> Influence:
    actions = spaces.actions
    size = actions.head_sizes[head]
    choices = np.unique(np.linspace(0, size - 1, _MOST_CHOICES).round().astype(int))

    def always(clip: Episode, choice: int) -> Episode:
        if not actions.is_numbered:
            (taken := clip.actions.copy())[:, head] = actions.levels[head, choice]
            return replace(clip, actions=taken)
        (places := actions.places(clip.actions))[:, head] = choice
        return replace(clip, actions=np.ravel_multi_index(tuple(places.T), actions.head_sizes))

    means = np.array([scored([always(clip, each) for clip in clips]).mean() for each in choices])
    values = choices if actions.is_joint else actions.levels[head, choices]
    best, worst = float(values[means.argmax()]), float(values[means.argmin()])
    return Influence(True, head, float(np.ptp(means) / 2), "best", best, worst)
