"""What goes out to a teacher, what comes back, and what a teacher must do."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from rlhf_ray.episode import Episode

IMPORTED_PREFIX = "imported/"  # of the keys of queries that came from an earlier run


@dataclass(frozen=True, eq=False)
class Query:
    """A request to rank some clips."""

    key: str  # unique in its run
    step: int  # the env step at which it was made
    clips: tuple[Episode, ...]


@dataclass(frozen=True)
class Answer:
    """One labeller's ranking of one query."""

    query: str  # the query's key
    labeller: str
    # Each clip's place, in the query's order: 1 is best, and ties share the mean of their places.
    # None is "can't tell".
    ranks: tuple[float, ...] | None
    seconds: float | None = None  # how long a person took
    display_order: tuple[int, ...] | None = None  # the clips' indices, as a person saw them
    revision: int = field(default=0, compare=False)  # how many earlier answers it has replaced


class Edition(NamedTuple):
    """What was learned from another edition's answers may no longer hold."""

    goal: int = 1
    amendments: int = 0  # how often answers were left out, put back or erased


class Teacher(Protocol):
    """Whoever answers: people, or a simulation. It gives the current goal's queries and answers."""

    watches_videos: bool

    def ask(self, query: Query, videos: Sequence[bytes]) -> None:
        """Post a query, with an MP4 per clip if it watches videos. A known key is ignored."""

    def queries(self, known: Collection[str]) -> list[Query]:
        """The queries whose keys aren't in `known`, oldest first."""

    def answers(self) -> list[Answer]:
        """Each labeller's current answers, oldest first."""

    def open_queries(self) -> list[str]:
        """The keys of the queries that still lack answers."""

    def edition(self) -> Edition:
        return Edition()

    def note_return(self, recent_return: float) -> None:
        """How training is going, for a teacher whose standards follow it."""
        return


def count_given(answers: Iterable[Answer]) -> int:
    """With those that were replaced, so that it grows with every change."""
    return sum(1 + answer.revision for answer in answers)


def places(scores: Sequence[float] | np.ndarray) -> tuple[float, ...]:
    """Ranks from scores: the highest gets 1, and ties share the mean of their places."""
    column = np.asarray(scores)[:, None]
    above, level = (column < column.T).sum(axis=1), (column == column.T).sum(axis=1)
    return tuple((above + (level + 1) / 2).tolist())


def mean_ranks(answers: Iterable[Answer]) -> dict[str, np.ndarray]:
    """Each clip's mean place, by query key. Queries that nobody could rank are left out."""
    given: dict[str, list[tuple[float, ...]]] = {}
    for answer in answers:
        if answer.ranks is not None:
            given.setdefault(answer.query, []).append(answer.ranks)
    return {key: np.mean(ranks, axis=0) for key, ranks in given.items()}
