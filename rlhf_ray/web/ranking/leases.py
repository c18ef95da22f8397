"""Shares the open queries out among labellers."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from rlhf_ray.feedback.store import OF_THIS_GOAL, AnswersPerQuery, Store

RELOAD_SECONDS = 5  # how long a closed page keeps its lease, in case it is only reloading


@dataclass(frozen=True)
class Offer:
    current: str | None  # the key of the query to rank now
    upcoming: str | None  # the one to load ahead, which others may still take
    open_queries: int
    answered: int  # by this labeller


class Leases:
    """A labeller leases one query at a time, and a query as many labellers as it lacks answers.

    Leases are on disk, so that a restart hands no query out twice. When each runs out is kept in
    memory only, and starts afresh then.
    """

    def __init__(
        self,
        store: Store,
        answers_per_query: AnswersPerQuery,
        lease_seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._store, self._database = store, store.database
        self._answers_per_query, self._lease_seconds = answers_per_query, lease_seconds
        self._clock = clock
        self._first_deadline = clock() + lease_seconds
        self._deadlines: dict[str, float] = {}
        self._loaded: dict[str, list[str]] = {}  # what each page has been told to load

    def offer(self, labeller: str, *, attentive: bool = True) -> Offer:
        """What to show. Someone who isn't looking neither takes a lease nor renews theirs."""
        with self._database.transaction():
            leases = dict(self._database.run("SELECT labeller, query FROM leases"))
            own_lease = leases.pop(labeller, None)
            held = Counter(key for other, key in leases.items() if self._is_present(other))
            own = "answers JOIN queries ON key = query WHERE labeller = ? AND NOT copied"
            sql = f"SELECT query FROM {own} AND {OF_THIS_GOAL}"
            answered = {key for (key,) in self._database.run(sql, (labeller,))}
            open_keys = self._store.open_queries(self._answers_per_query, filmed=True)
            room = self._room([key for key in open_keys if key not in answered], held)

            keys = self._best_two(labeller, room, own_lease)
            self._loaded[labeller] = keys
            current, upcoming = [*keys, None, None][:2]
            if attentive:
                self._deadlines[labeller] = self._clock() + self._lease_seconds
                if current != own_lease:
                    self._move_lease(labeller, current, leases)
            return Offer(current, upcoming, len(open_keys), len(answered))

    def leave(self, labeller: str) -> None:
        soon = self._clock() + RELOAD_SECONDS
        self._deadlines[labeller] = min(soon, self._deadlines.get(labeller, soon))

    def _is_present(self, labeller: str) -> bool:
        return self._clock() < self._deadlines.get(labeller, self._first_deadline)

    def _room(self, keys: list[str], held: Counter[str]) -> dict[str, float]:
        """How many more labellers each query can take. Full ones are left out."""
        if self._answers_per_query == "everyone":
            return dict.fromkeys(keys, float("inf"))
        given = dict(self._database.run("SELECT query, count(*) FROM answers GROUP BY query"))
        room = {key: self._answers_per_query - given.get(key, 0) - held[key] for key in keys}
        return {key: places for key, places in room.items() if places > 0}

    def _best_two(self, labeller: str, room: dict[str, float], own_lease: str | None) -> list[str]:
        """What the page already has comes first, then the oldest that no other page has loaded."""
        loaded_by_others = Counter(
            keys[1]
            for other, keys in self._loaded.items()
            if len(keys) > 1 and other != labeller and self._is_present(other)
        )
        kept = [key for key in (own_lease, *self._loaded.get(labeller, ())) if key in room]
        rest = sorted(room, key=lambda key: loaded_by_others[key] >= room[key])
        return list(dict.fromkeys([*filter(None, kept), *rest[:2]]))[:2]

    def _move_lease(self, labeller: str, key: str | None, others: dict[str, str]) -> None:
        lapsed = [other for other in others if others[other] == key and not self._is_present(other)]
        for holder in (labeller, *lapsed):
            self._database.run("DELETE FROM leases WHERE labeller = ?", (holder,))
        if key is not None:
            self._database.insert("leases", labeller=labeller, query=key)
