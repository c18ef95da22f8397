"""Rankings as tensors, and the one loss that every reward model is fitted with."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from rlhf_ray.data.steps import Steps
from rlhf_ray.episode import Episode


class Ranking(NamedTuple):
    clips: tuple[Episode, ...]
    ranks: tuple[float, ...]
    weight: float = 1.0


class Rankings:
    """One row for each ranking, padded to the longest with rank NaN."""

    def __init__(
        self, rankings: Sequence[Ranking], gather: Callable[[Sequence[Episode]], Steps]
    ) -> None:
        distinct = list(dict.fromkeys(clip for ranking in rankings for clip in ranking.clips))
        number = {clip: i for i, clip in enumerate(distinct)}
        width = max(len(ranking.clips) for ranking in rankings)
        self.clips = gather(distinct)
        tensor = partial(torch.tensor, device=self.clips.lengths.device)

        def padded(rows: list[list], filler: float) -> Tensor:
            return tensor([row + [filler] * (width - len(row)) for row in rows])

        self.clip_numbers = padded([[number[clip] for clip in r.clips] for r in rankings], 0)
        self.ranks = padded([list(map(float, ranking.ranks)) for ranking in rankings], math.nan)
        self.weights = tensor([ranking.weight for ranking in rankings])


def choices(scores: Tensor, ranks: Tensor) -> tuple[Tensor, Tensor]:
    """A ranking as choices: clip i was picked from its rivals, the clips ranked no better than it.

    Returns log P(j is picked from i's rivals) at [..., i, j], and the weight of choice i. Of n
    clips tied for last, each weighs (n - 1) / n, which makes a tied pair the target 0.5.
    """
    own, other = ranks[..., :, None], ranks[..., None, :]
    is_rival = (other >= own) | torch.eye(ranks.shape[-1], dtype=torch.bool, device=ranks.device)
    log_chances = torch.where(is_rival, scores[..., None, :], -math.inf).log_softmax(-1)
    is_last = ~(other > own).any(-1)
    return log_chances, torch.where(is_last, 1 - 1 / is_rival.sum(-1), 1).to(scores.dtype)


def fisher_information(scores: Tensor, ranks: Tensor, weights: Tensor) -> Tensor:
    """A matrix for each ranking, over its clips' scores. `weights` are the rankings'."""
    log_chances, choice_weights = choices(scores, ranks)
    chances = log_chances.exp()
    weighted = chances * (choice_weights * weights[:, None])[..., None]
    return torch.diag_embed(weighted.sum(-2)) - weighted.mT @ chances


def listwise_loss(scores: Tensor, ranks: Tensor, noise: float) -> Tensor:
    """The Plackett-Luce negative log likelihood of each ranking, along the last axis.

    A share `noise` of choices is taken to be random: for two clips at 0.1, p becomes 0.9p + 0.05.
    """
    log_chances, weights = choices(scores, ranks)
    picked = log_chances.diagonal(dim1=-2, dim2=-1)
    if noise:
        by_chance = noise / (log_chances > -math.inf).sum(-1)
        picked = torch.logaddexp(picked + math.log(1 - noise), by_chance.to(picked.dtype).log())
    return -(weights * picked).sum(-1)


def pair_accuracy(scores: Sequence[float], ranks: Sequence[float]) -> tuple[int, int]:
    """Of the pairs that the ranking tells apart: how many the scores order alike, and how many."""
    clips = range(len(ranks))
    pairs = [(i, j) for i in clips for j in clips if ranks[i] < ranks[j]]
    return sum(scores[i] > scores[j] for i, j in pairs), len(pairs)
