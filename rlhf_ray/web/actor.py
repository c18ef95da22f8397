"""A run's page: the store, and the server that shows it to people. It runs as a Ray actor."""

from collections.abc import Callable
from typing import Self

from rlhf_ray.config.config import Config
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.access.address import OWN_PORT_PATIENCE_SECONDS, bind_patiently
from rlhf_ray.web.access.tokens import Access
from rlhf_ray.web.owner.policy_video import PolicyVideos
from rlhf_ray.web.ranking.leases import Leases
from rlhf_ray.web.status import RunStatus, State


class PageActor:
    """All that matters is in the store, so a restarted page goes on where the last one stopped."""

    def __init__(self, run: Run, host: str, port: int, config: Config) -> None:
        # Here, as only the actor's process needs the web libraries.
        from rlhf_ray.web.owner.controls import control_routes
        from rlhf_ray.web.owner.routes import owner_routes
        from rlhf_ray.web.ranking.routes import ranking_routes
        from rlhf_ray.web.server import Server

        self._store = store = Store(run.feedback_path)
        self._status = status = RunStatus(store)
        self._videos = PolicyVideos(run, config)
        leases = Leases(store, config.answers_per_query, config.lease_seconds)
        self._server = Server(
            bind_patiently(host, port, OWN_PORT_PATIENCE_SECONDS),
            Access(store.database),
            ranking_routes(store, leases, status, config.open_ended),
            owner_routes(run, store, status, self._videos, config),
            control_routes(run, store, status, config),
        )

    def run[T](self, call: Callable[[Self], T]) -> T:
        return call(self)

    def wait_until_ready(self) -> None:
        self._server.wait_until_ready()

    def check(self) -> None:
        self._server.check()

    def use_store[T](self, call: Callable[[Store], T]) -> T:
        return call(self._store)

    def publish(self, state: State, planned_queries: int | None = None, outlook: str = "") -> None:
        self.check()
        self._status.publish(state, planned_queries, outlook)

    def close(self) -> None:
        self._status.close()
        self._server.stop()
        self._videos.close()
        self._store.close()
