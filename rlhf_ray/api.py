"""Train and resume: what the commands do, for use from Python."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Any

from rlhf_ray import preflight
from rlhf_ray.audience import Audience
from rlhf_ray.cluster import lasting_path, ray_session
from rlhf_ray.config import Config, PageOptions
from rlhf_ray.datasets.demonstrations import load_demonstrations
from rlhf_ray.envs.build import Env
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.store import Store
from rlhf_ray.hardware import cpus_needed
from rlhf_ray.labeling.desk import open_desk
from rlhf_ray.mirror import Mirror, is_uri, mirrored
from rlhf_ray.quick_start import Preload
from rlhf_ray.run_folder import SEARCH_RESULTS, Run, unused_folder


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
    preflight.check(config, page, address)
    if storage:
        Mirror(storage).check_unused()
    with closing(Env(config)) as env:
        config = preflight.resolve(config, env)
        preflight.check_labels(config, env)
        demonstrations = load_demonstrations(config, env)
    with closing(Env(config, render=config.asks_people)) as env:
        preflight.check_budget(config, env)
    with _ray_for(config, address):
        run = Run.create(config, out or unused_folder(lasting_path(Path("runs")), config.env))
        with run.lock():
            _run(run, config, demonstrations, page, storage, started)
    return run


def resume(
    run: "str | os.PathLike[str]",
    *,
    page: PageOptions | None = None,
    address: str | None = None,
    storage: str | None = None,
    **changes: Any,
) -> Run:
    """Go on from the last checkpoint of a run folder or its mirror.

    `changes` are settings, such as `steps` or `num_learners`.
    """
    started, page, run = time.monotonic(), page or PageOptions(), _locate(run, storage)
    if (run.path / SEARCH_RESULTS).exists():
        raise UserError(f"{run.path} is a search: run its `rlhf-ray tune` command again.")
    with run.lock():
        config = run.config.replace(**changes)
        summary = run.summary if run.summary_path.exists() else {}
        taken, asked = summary.get("env_steps", 0), _count_asked(run)
        if config.steps < min(taken, run.config.steps):
            raise UserError(
                f"--steps is the whole run's budget, and it has taken {taken:,}: give more."
            )
        if "max_queries" in changes and config.query_budget < asked:
            raise UserError(
                f"--max-queries is the whole run's budget, and it has asked {asked:,}: give more."
            )
        preflight.check(config, page, address, is_new=False)
        demonstrations: Sequence[Episode] = ()
        with closing(Env(config, render=config.asks_people)) as env:
            if "max_queries" in changes:
                preflight.check_budget(config, env, taken, asked)
            if run.checkpoints():
                preflight.check_resumable(run, config, env)
            else:
                demonstrations = load_demonstrations(config, env)
        with _ray_for(config, address):
            _run(run, config, demonstrations, page, storage, started)
    return run


def _count_asked(run: Run) -> int:
    with closing(Store(run.feedback_path)) as store:
        return sum(key.startswith("intervention-") for key in store.keys())


def _ray_for(config: Config, address: str | None) -> AbstractContextManager[None]:
    # A learner must import torch only after Ray has set its GPU and its thread count.
    workers = 0 if config.num_learners else config.num_env_runners or 0
    # Every worker would import RLlib, and the page's has no use for it.
    preload = None if config.asks_people else Preload("rlhf_ray.training.session", workers)
    return ray_session(cpus_needed(config), address, preload)


def _locate(location: "str | os.PathLike[str]", storage: str | None) -> Run:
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
    config: Config,
    demonstrations: Sequence[Episode],
    page: PageOptions,
    storage: str | None,
    started: float,
) -> None:
    print(f"Run folder: {run.path}", file=sys.stderr, flush=True)
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(run.feedback_path)))
        stack.enter_context(mirrored(run, storage))
        run.save_config(config)  # the page reads it
        desk = stack.enter_context(open_desk(run, page)) if config.asks_people else None
        # Imported only now, so that mistakes are found without waiting for RLlib.
        from rlhf_ray.training.session import open_session

        if desk:
            desk.announce()
        with open_session(run, config, store, desk, demonstrations, started) as session:
            audience = Audience(run, session.algorithm, desk)
            try:
                session.run(audience.update)
            finally:
                audience.update(is_last=True)
            audience.show_result()
