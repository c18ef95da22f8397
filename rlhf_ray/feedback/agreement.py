"""How far labellers agree with each other."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rlhf_ray.feedback.query import Answer


@dataclass(frozen=True)
class Agreement:
    """The share of clip pairs that two people who ranked the same query put the same way round.

    A tie against a preference counts half. Guessing gives 0.5.
    """

    overall: float | None  # None until two people have ranked one query
    by_labeller: dict[str, float]  # each against all the others
    shared_queries: int


def agreement(answers: Iterable[Answer]) -> Agreement:
    rankings: dict[str, dict[str, tuple[float, ...]]] = defaultdict(dict)
    for answer in answers:
        if answer.ranks is not None:
            rankings[answer.query][answer.labeller] = answer.ranks
    shared = [by_labeller for by_labeller in rankings.values() if len(by_labeller) > 1]

    agreed: dict[str, float] = defaultdict(float)
    compared: Counter[str] = Counter()
    for by_labeller in shared:
        ranks = np.array(list(by_labeller.values()))
        first, second = np.triu_indices(ranks.shape[1], 1)
        verdicts = np.sign(ranks[:, first] - ranks[:, second])  # labellers x pairs of clips
        comparisons = (len(verdicts) - 1) * len(first)
        for labeller, own in zip(by_labeller, verdicts, strict=True):
            agreed[labeller] += comparisons - float(np.abs(verdicts - own).sum()) / 2
            compared[labeller] += comparisons
    return Agreement(
        sum(agreed.values()) / compared.total() if shared else None,
        {labeller: agreed[labeller] / count for labeller, count in compared.items()},
        len(shared),
    )
