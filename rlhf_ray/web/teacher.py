"""People as a teacher: start a run's page in a Ray actor, post queries, collect answers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Concatenate

from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.errors import UserError, say
from rlhf_ray.feedback.database import Database
from rlhf_ray.feedback.query import Answer, Edition, Query, Teacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.training.calls import call_of
from rlhf_ray.web.access.address import PublicAddress, choose_port, link
from rlhf_ray.web.access.tokens import OWNER, SHARED, Access
from rlhf_ray.web.actor import PageActor
from rlhf_ray.web.status import RunStatus, State

CLOSE_TIMEOUT_SECONDS = 10


class PageTeacher(Teacher):
    """The `Teacher` whose answers come from the page. Its calls wait out a restart of the actor."""

    watches_videos = True

    def __init__(
        self, run: Run, actor: Any, address: PublicAddress, access: Access, config: Config
    ) -> None:
        self.actor, self._run, needed = actor, run, config.answers_per_query
        self._list_open = call_of(Store.open_queries, needed, filmed=True)
        self._lacks_invitations = needed == "everyone" and not access.holders("invited")
        self._address: PublicAddress | None = address
        self._base_url = address.lasting_url
        self._owner_token = access.issue(OWNER)
        # In `teach` the owner ranks, and makes any other links on the page.
        self._token = None if config.open_ended else access.issue(SHARED)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_address": None}  # the tunnel belongs to the process that opened it

    @property
    def link(self) -> str:
        """The link for labellers. Each browser that opens it is a labeller of its own."""
        return link(self._base_url, self._token or self._owner_token)

    @property
    def owner_link(self) -> str:
        return link(self._base_url, self._owner_token)

    def announce(self) -> None:
        """Wait until the links work, and print them. Under --share they change to the tunnel's."""
        self._call(PageActor.check)
        warning = None
        if self._address:
            self._base_url, warning = self._address.resolve()
            with closing(Store(self._run.feedback_path)) as store:
                store.database.remember("url", self._base_url)
        lines = [f"Labelling page: {self.link}", f"Owner's view:   {self.owner_link}", warning]
        if not self._token:
            lines[:2] = [f"Teach here: {self.link}"]
        if self._lacks_invitations:
            lines.append(
                "Queries wait for everyone who is invited, and nobody is yet, so one answer closes "
                f"each: use `rlhf-ray invite {self._run.path} NAME`."
            )
        say(*lines)

    def publish(self, state: State, planned_queries: int | None = None, outlook: str = "") -> None:
        """Tell open pages what the run is doing, and how many queries it expects to make in all."""
        self._call(PageActor.publish, state, planned_queries, outlook)

    def ask(self, query: Query, videos: Sequence[bytes]) -> None:
        self._call(PageActor.use_store, call_of(Store.add_query, query, list(videos)))

    def queries(self, known: Collection[str] = ()) -> list[Query]:
        return self._call(PageActor.use_store, call_of(Store.queries, set(known)))

    def answers(self) -> list[Answer]:
        return self._call(PageActor.use_store, Store.answers)

    def open_queries(self) -> list[str]:
        return self._call(PageActor.use_store, self._list_open)

    def edition(self) -> Edition:
        return self._call(PageActor.use_store, Store.edition)

    def _call[**P, T](
        self, method: Callable[Concatenate[PageActor, P], T], *a: P.args, **k: P.kwargs
    ) -> T:
        import ray

        try:
            return ray.get(self.actor.run.remote(call_of(method, *a, **k)))
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError):
                raise error.cause from None
            raise
        except ray.exceptions.ActorDiedError as error:
            cause = str(error).strip().splitlines()[-1].rpartition("UserError: ")[2]
            raise UserError(
                f"The labelling page could not start: {cause} "
                f"Every answer is saved: go on with `rlhf-ray resume {self._run.path}`."
            ) from error


@contextmanager
def open_page(
    run: Run, options: PageOptions, config: Config | None = None
) -> Iterator[PageTeacher]:
    """Serve the run's page. Ray must be running. Returns at once: `announce` waits for the page."""
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(run.feedback_path)))
        config = config or run.config
        port, address = stack.enter_context(_place(store, options, config, "training"))
        actor = _start_actor(Run(run.path.absolute()), options.host, port, config)
        stack.callback(_stop_actor, actor)
        yield PageTeacher(run, actor, address, Access(store.database), config)


@contextmanager
def open_owner_s_view(run: Run, store: Store, options: PageOptions) -> Iterator[None]:
    """Serve the page of a run that isn't training, from this process, and print its link."""
    config = run.config
    state: State = "finished" if run.is_finished else "stopped"
    with (
        _place(store, options, config, state) as (port, address),
        closing(PageActor(run, options.host, port, config.replace(open_ended=False))) as page,
    ):
        page.wait_until_ready()
        url, warning = address.resolve()
        store.database.remember("url", url)
        say(f"Owner's view: {link(url, Access(store.database).issue(OWNER))}", warning)
        say("Ctrl-C stops.")
        yield


@contextmanager
def _place(
    store: Store, options: PageOptions, config: Config, state: State
) -> Iterator[tuple[int, PublicAddress]]:
    """Settle the page's port and address, and what it says at first."""
    database = store.database
    port = choose_port(options, database.recall("port"))
    with closing(PublicAddress(options, port)) as address:
        _warn_if_moved(database, port, address.lasting_url)
        with database.transaction():
            database.remember("port", port)
            database.remember("url", address.lasting_url)
            database.remember("instructions", config.instructions)
            RunStatus(store).publish(state)
        try:
            yield port, address
        finally:
            database.remember("url", address.lasting_url)


def _warn_if_moved(database: Database, port: int, url: str) -> None:
    old_port, old_url = database.recall("port"), database.recall("url")
    if old_url not in (None, url):
        warning = f"The page has moved: earlier links lead to {old_url}, so send out new ones."
    elif old_port not in (None, port):
        warning = f"The page has moved from port {old_port} to {port}: point your proxy there."
    else:
        return
    say(warning)


def _start_actor(*arguments: Any) -> Any:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not ray.is_initialized():  # or Ray would start itself, without our privacy settings
        raise RuntimeError("open_page needs Ray: call it inside ray_session().")
    this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1}
    return ray.remote(scheduling_strategy=this_node, **options)(PageActor).remote(*arguments)


def _stop_actor(actor: Any) -> None:
    import ray

    if not ray.is_initialized():
        return
    try:
        with suppress(ray.exceptions.RayError):
            ray.get(actor.close.remote(), timeout=CLOSE_TIMEOUT_SECONDS)
    finally:
        ray.kill(actor)
