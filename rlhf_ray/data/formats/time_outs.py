"""Older files have one flag, `dones`, for terminations and time-outs. Only lengths tell which."""

from collections import Counter
from collections.abc import Sequence

_NEARBY = 3  # steps


def likely_limits(lengths: Sequence[int], longest: int) -> list[int]:
    """The lengths at which episodes pile up, as they do at a time limit.

    `lengths` are those of the episodes that end in `dones`, and `longest` is of any episode.
    """
    counts = Counter(lengths)

    def stands_out(length: int, least: int) -> bool:
        around = sum(counts[length + offset] for offset in range(-_NEARBY, _NEARBY + 1))
        return counts[length] >= least and 2 * counts[length] > around

    def is_likely(length: int) -> bool:
        if length < longest:  # a limit only if recordings were mixed
            return length % 50 == 0 and stands_out(length, 3)
        if length % 100 == 0:
            return True
        ties_are_rare = length > 100 or length % 10 == 0 or (length > 10 and len(counts) == 1)
        return length > 1 and stands_out(length, 2 if ties_are_rare else 3)

    return sorted(filter(is_likely, counts))
