"""What the run is doing, as open pages are told it."""

import time
from typing import Any, Literal

from rlhf_ray.feedback.store import Store

# `collecting` is `rlhf-ray label`: people answer, and nothing trains.
State = Literal["training", "waiting", "collecting", "stopped", "finished"]

# A page asks for news every second. One that has been silent for this long is gone.
SILENCE_SECONDS = 3


class RunStatus:
    def __init__(self, store: Store) -> None:
        self._store, self._database = store, store.database
        self._last_told: dict[str, float] = {}
        self._closed_at: float | None = None

    def publish(self, state: State, planned_queries: int) -> None:
        self._database.remember("progress", [state, planned_queries])

    def tell(self, name: str, open_queries: int) -> dict[str, Any]:
        """The news for someone's page."""
        self._last_told[name] = time.monotonic()
        state, planned = self._database.recall("progress") or ("training", 0)
        made = self._store.count_filmed()
        closed = self._closed_at is not None
        return {
            "state": "stopped" if closed and state != "finished" else state,
            "closed": closed,
            "open": open_queries,
            "done": made - open_queries,
            "planned": max(made, planned),
        }

    def forget(self, name: str) -> None:
        self._last_told.pop(name, None)

    @property
    def is_training(self) -> bool:
        return (self._database.recall("progress") or ["training"])[0] == "training"

    def is_online(self, name: str) -> bool:
        return time.monotonic() - self._last_told.get(name, -float("inf")) < SILENCE_SECONDS

    def close(self) -> None:
        """Returns once every open page has heard that the server is going."""
        self._closed_at = closed_at = time.monotonic()
        while any(
            told < closed_at and self.is_online(name)
            for name, told in self._last_told.copy().items()
        ):
            time.sleep(0.05)
