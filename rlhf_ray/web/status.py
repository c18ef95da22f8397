"""What the run is doing, as open pages are told it."""

import time
from typing import Any, Literal

from rlhf_ray.feedback.store import Store

# `collecting` is `rlhf-ray label`: people answer, and nothing trains.
State = Literal["training", "waiting", "paused", "finishing", "collecting", "stopped", "finished"]
TRAINING_STATES = ("training", "waiting", "paused")
ENDED_STATES = ("stopped", "finished")

# A page asks for news every second or two. One that has been silent for this long is gone.
SILENCE_SECONDS = 3
OWNER_S_VIEW = ""  # in place of a name
_LONGEST_FAREWELL_SECONDS = 7


class RunStatus:
    def __init__(self, store: Store) -> None:
        self._store, self._database = store, store.database
        self._last_told: dict[str, float] = {}
        self._closed_at: float | None = None

    def publish(self, state: State, planned_queries: int | None = None, outlook: str = "") -> None:
        """`planned_queries` is None while it isn't known, or if there is no end."""
        with self._database.transaction():
            self._database.remember("progress", [state, planned_queries])
            self._database.remember("outlook", outlook)

    @property
    def state(self) -> State:
        state = (self._database.recall("progress") or ["training"])[0]
        return "stopped" if self._closed_at is not None and state != "finished" else state

    def tell(self, name: str, open_queries: int) -> dict[str, Any]:
        """The news for someone's page."""
        self._last_told[name] = time.monotonic()
        _, planned = self._database.recall("progress") or (None, None)
        made = self._store.count_filmed()
        return {
            "state": self.state,
            "closed": self._closed_at is not None,
            "instructions": self._database.recall("instructions") or "",
            "goal": self._store.edition().goal,
            "open": open_queries,
            "done": made - open_queries,
            "planned": None if planned is None else max(made, planned),
        }

    def forget(self, name: str) -> None:
        self._last_told.pop(name, None)

    def is_online(self, name: str) -> bool:
        return time.monotonic() - self._last_told.get(name, -float("inf")) < SILENCE_SECONDS

    def close(self) -> None:
        """Returns once every open page has heard that the server is going.

        The owner's view says when it has fetched the results too.
        """
        self._closed_at = closed_at = time.monotonic()
        while time.monotonic() < closed_at + _LONGEST_FAREWELL_SECONDS and any(
            (told < closed_at or name == OWNER_S_VIEW) and self.is_online(name)
            for name, told in self._last_told.copy().items()
        ):
            time.sleep(0.05)
