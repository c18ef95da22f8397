"""Train, teach and resume: what the commands do, for use from Python."""

import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any

from rlhf_ray.api import preflight
from rlhf_ray.api.amendments import (
    amend_while_stopped,
    begin_goal,
    orders_about_labellers,
    steps_with_a_new_goal,
)
from rlhf_ray.api.preflight import Start
from rlhf_ray.cluster.hardware import cpus_needed
from rlhf_ray.cluster.start import Preload, lasting_path, ray_session
from rlhf_ray.config.config import WITH_NO_SCHEDULE, Config, PageOptions
from rlhf_ray.errors import UserError, say
from rlhf_ray.feedback.orders import ENDINGS, Order, Orders
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.deliveries import find_delivery, keep_delivered
from rlhf_ray.storage.mirror import Mirror, is_uri, mirrored
from rlhf_ray.storage.run_folder import SEARCH_RESULTS, Run, unused_folder
from rlhf_ray.web.teacher import open_page

_ENDLESS = 10**9  # env steps


def train(
    config: Config,
    *,
    page: PageOptions | None = None,
    address: str | None = None,
    storage: str | None = None,
) -> Run:
    """Train in a new run folder, and return it. Ctrl-C saves, then raises KeyboardInterrupt.

    `address` joins a Ray cluster, and `storage` mirrors the folder to an fsspec location.
    """
    started, page = time.monotonic(), page or PageOptions()
    out = config.out and lasting_path(config.out)
    Run.check_unused(out)
    if storage:
        Mirror(storage).check_unused()
    start = preflight.check_new(config, page, address)
    with _ray_for(config := start.config, address):
        run = Run.create(config, out or unused_folder(lasting_path(Path("runs")), config.env))
        with run.lock():
            _run(run, start, page, storage, started)
    return run


def teach(
    start: Config | str | os.PathLike[str],
    *,
    page: PageOptions | None = None,
    address: str | None = None,
    storage: str | None = None,
    **changes: Any,
) -> Run:
    """Learn from rankings until the owner is content. `start` is a config, or a run to go on with.

    `changes` are those of `resume`. Any `steps` and `max_queries` are only limits.
    """
    where: dict[str, Any] = {"page": page, "address": address, "storage": storage}
    if isinstance(start, Config):
        config = start.replace(**changes).with_defaults("preferences", steps=_ENDLESS)
        return train(config.replace(open_ended=True), **where)
    run = _locate(start, storage)
    # More than before, as only a raised budget reopens a finished run.
    unlimited: dict[str, Any] = {"steps": max(run.config.steps + 1, _ENDLESS), "max_queries": None}
    pace: dict[str, Any] = WITH_NO_SCHEDULE | {"open_ended": True, "teacher": "human"}
    return resume(run, **where, **pace | unlimited | changes)


def resume(
    run: str | os.PathLike[str],
    *,
    page: PageOptions | None = None,
    address: str | None = None,
    storage: str | None = None,
    new_goal: bool = False,
    leave_out: Sequence[str] = (),
    put_back: Sequence[str] = (),
    erase: Sequence[str] = (),
    finish: bool = False,
    go_back: int | None = None,
    **changes: Any,
) -> Run:
    """Go on from the last checkpoint of a run folder or its mirror.

    `changes` are settings, such as `steps` or `num_learners`. `leave_out` and `put_back` hold
    labellers' names, or `NAME@QUERY` for one answer. `go_back` is a delivered policy's number.
    """
    started, page, run = time.monotonic(), page or PageOptions(), _locate(run, storage)
    if (run.path / SEARCH_RESULTS).exists():
        raise UserError(f"{run.path} is a search: run its `rlhf-ray tune` command again.")
    if (finish or go_back is not None) and (new_goal or {"steps", "max_queries"} & changes.keys()):
        raise UserError("--finish and --go-back end the run: drop the budgets and --new-goal.")
    with run.lock():
        with closing(Store(run.feedback_path)) as store:
            named = {"leave_out": leave_out, "put_back": put_back, "erase": erase}
            orders = orders_about_labellers(store, named)
            if new_goal:
                steps = steps_with_a_new_goal(run.config, store, preflight.steps_taken(run))
                changes = {"steps": steps, "instructions": ""} | changes
        start = preflight.check_resumed(run, changes, page, address, new_goal)
        keep_delivered(run)
        if go_back is not None:
            orders.append(Order(do="go_back", number=find_delivery(run, go_back).number))
        elif finish:
            orders.append(Order(do="finish"))
        with _ray_for(start.config, address):
            _run(run, start, page, storage, started, orders, new_goal)
    return run


def _ray_for(config: Config, address: str | None) -> AbstractContextManager[None]:
    # A learner must import torch only after Ray has set its GPU and its thread count.
    workers = 0 if config.num_learners else config.num_env_runners or 0
    # Workers start once this import is over, and the page's has no use for RLlib.
    preload = (
        Preload("torch", 0) if config.asks_people else Preload("rlhf_ray.api.session", workers)
    )
    return ray_session(cpus_needed(config), address, preload)


def _locate(location: str | os.PathLike[str], storage: str | None) -> Run:
    """The run's folder, fetched from its mirror if it isn't here."""
    if is_uri(location):
        mirror = Mirror(str(location))
        name = str(location).rstrip("/").rpartition("/")[2]
        mirror.check_present()
        mirror.fetch(folder := unused_folder(lasting_path(Path("runs")), name))
    elif not (folder := lasting_path(Path(location))).exists() and storage:
        Mirror(storage).fetch(folder)
    return Run.open(folder)


def _run(
    run: Run,
    start: Start,
    page: PageOptions,
    storage: str | None,
    started: float,
    orders: Sequence[Order] = (),
    has_new_goal: bool = False,
) -> None:
    say(f"Run folder: {run.path}")
    with closing(Store(run.feedback_path)) as store, mirrored(run, storage):
        run.save_config(config := start.config)
        (waiting := Orders(store.database)).drop_stale()
        need_the_loop = () if run.is_finished else ENDINGS
        waiting.post(*(order for order in orders if order.do not in need_the_loop))
        amend_while_stopped(run, store)
        waiting.post(*(order for order in orders if order.do in need_the_loop))
        if has_new_goal:
            begin_goal(run, store, preflight.steps_taken(run))
        with open_page(run, page, config) if config.asks_people else nullcontext() as people:
            # Imported only now, so that mistakes are found without waiting for RLlib.
            from rlhf_ray.api.results import PageUpdates, write_results
            from rlhf_ray.api.session import Session

            if people:
                people.announce()
            with closing(Session(run, start, store, people, started)) as session:
                session.run(PageUpdates(run, people).send if people else None)
                write_results(run, session.algorithm.loop)
                if people:
                    people.publish("finished")
