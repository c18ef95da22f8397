"""Rankings that nobody had to give."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from rlhf_ray.episode import Episode
from rlhf_ray.rewards.rankings import Ranking

SURF_CONFIDENCE = 0.99
SURF_PAIRS_PER_LABEL = 4
SURF_CROP = (45 / 60, 55 / 60)
_CROPS = 3


def cropped(rankings: Sequence[Ranking], rng: np.random.Generator) -> list[Ranking]:
    """SURF's crops (Park et al. 2022). A ranking's clips keep the same share of their steps."""
    crops = []
    for ranking in rankings:
        for share in rng.uniform(*SURF_CROP, _CROPS):
            clips = []
            for clip in ranking.clips:
                length = max(1, round(share * len(clip)))
                start = int(rng.integers(len(clip) - length + 1))
                clips.append(clip.clip(start, start + length))
            crops.append(Ranking(tuple(clips), ranking.ranks, ranking.weight / _CROPS))
    return crops


def pseudo_labelled(
    clips: Sequence[Episode], scores: np.ndarray, labelled: int, rng: np.random.Generator
) -> list[Ranking]:
    """SURF's unlabelled pairs, kept where the members' mean confidence passes 0.99."""
    first, second = rng.integers(len(clips), size=(2, SURF_PAIRS_PER_LABEL * labelled)).tolist()
    chances = expit(scores[:, first] - scores[:, second]).mean(axis=0)
    return [
        Ranking((clips[i], clips[j]), (1, 2) if chance > 0.5 else (2, 1))
        for i, j, chance in zip(first, second, chances, strict=True)
        if max(chance, 1 - chance) > SURF_CONFIDENCE
    ]


def demonstrations_preferred(
    demonstrations: Sequence[Episode], early: Sequence[Episode], rng: np.random.Generator
) -> list[Ranking]:
    """Each early episode of the agent's, as worse than some demonstration (Ibarz et al. 2018)."""
    return [
        Ranking((demonstrations[int(rng.integers(len(demonstrations)))], episode), (1, 2))
        for episode in (early if demonstrations else ())
    ]
