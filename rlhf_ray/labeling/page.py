"""A run's page: the store, and the server that shows it to people. It runs as a Ray actor."""

from collections.abc import Collection, Sequence

from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.store import AnswersPerQuery, Store
from rlhf_ray.labeling.access import Access
from rlhf_ray.labeling.address import OWN_PORT_PATIENCE_SECONDS, bind_patiently
from rlhf_ray.labeling.owner_api import owner_routes
from rlhf_ray.labeling.policy_video import PolicyVideo
from rlhf_ray.labeling.pool import Pool
from rlhf_ray.labeling.progress import Progress, State
from rlhf_ray.labeling.ranking_api import ranking_routes
from rlhf_ray.labeling.server import Server
from rlhf_ray.run_folder import Run


class Page:
    """All that matters is in the store, so a restarted page goes on where the last one stopped."""

    def __init__(self, run: Run, host: str, port: int, answers_per_query: AnswersPerQuery) -> None:
        config = run.config
        self._answers_per_query = answers_per_query
        self._store = store = Store(run.feedback_path)
        self._progress = progress = Progress(store)
        pool = Pool(store, answers_per_query, config.lease_seconds)
        self._server = Server(
            bind_patiently(host, port, OWN_PORT_PATIENCE_SECONDS),
            Access(store.database),
            ranking_routes(store, pool, progress, config.instructions),
            owner_routes(run, store, progress, PolicyVideo(run), answers_per_query),
        )

    def wait_until_ready(self) -> None:
        self._server.wait_until_ready()

    def ask(self, query: Query, videos: Sequence[bytes]) -> None:
        self._store.add_query(query, videos)

    def queries(self, known: Collection[str]) -> list[Query]:
        return self._store.queries(known)

    def answers(self) -> list[Answer]:
        return self._store.answers()

    def open_queries(self) -> list[str]:
        return self._store.open_queries(self._answers_per_query, filmed=True)

    def publish(self, state: State, planned_queries: int) -> None:
        self._progress.publish(state, planned_queries)

    def close(self) -> None:
        self._progress.close()
        self._server.stop()
        self._store.close()
