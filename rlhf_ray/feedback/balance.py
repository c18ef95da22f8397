"""How much the learned reward and the env's each count, by what the answers add to the env's."""

from collections.abc import Sequence
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

_IN_A_ROW = 3  # answers: a wish may show only once the task is nearly learned
# Shares of pairs that the env's returns don't explain: slips make the first, a wish the second.
_UNEXPLAINED = (0.1, 0.3)
_OFTEN_TIED = 0.2

# The env's threshold: reached, or there is none; not yet; or not yet, long after the last answer.
Task = Literal["met", "sought", "stuck"]


class Balance(NamedTuple):
    learned: float = 1.0
    env_is_coarse: bool = False


def balance(returns: Sequence[Sequence[float]], ranks: Sequence[Sequence[float]]) -> Balance:
    """From each answer's env returns and ranks.

    A model of answers that only repeat the env's reward would be a noisy copy of it. An env reward
    that can't tell the clips apart is a poor guide, and mustn't drown the learned one.
    """
    counts = [_count_pairs(*answer) for answer in zip(returns, ranks, strict=True)]
    starts = range(max(1, len(counts) - _IN_A_ROW + 1))
    pairs, unexplained, tied = np.array(
        [np.reshape(counts[start : start + _IN_A_ROW], (-1, 3)).sum(0) for start in starts]
    ).T
    most_unexplained, most_tied = (max(each / pairs.clip(min=1)) for each in (unexplained, tied))
    return Balance(
        float(np.interp(most_unexplained, _UNEXPLAINED, (0, 1))),
        bool(most_tied >= _OFTEN_TIED),
    )


def _count_pairs(returns: Sequence[float], ranks: Sequence[float]) -> tuple[int, int, int]:
    """Those that the teacher told apart; of them, those not ordered alike; and those tied."""
    clips = combinations(zip(returns, ranks, strict=True), 2)
    leads = [(a - b) * (rank_b - rank_a) for (a, rank_a), (b, rank_b) in clips if rank_a != rank_b]
    return len(leads), sum(lead <= 0 for lead in leads), leads.count(0)
