"""Train and resume: what the commands do, for use from Python."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from rlhf_ray import preflight
from rlhf_ray.cluster import cpus_needed, preload_in_workers, ray_session
from rlhf_ray.config import Config, PageOptions
from rlhf_ray.datasets.demonstrations import load_demonstrations
from rlhf_ray.envs.build import Env
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line
from rlhf_ray.feedback.query import IMPORTED_PREFIX
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.labeling.desk import Desk, open_desk
from rlhf_ray.run_folder import Run

if TYPE_CHECKING:
    from rlhf_ray.training.algorithm import RLHFDQN

_REDRAW_SECONDS = 10


def train(config: Config, *, page: PageOptions | None = None, address: str | None = None) -> Run:
    """Train in a new run folder, and return it. Ctrl-C saves, then raises KeyboardInterrupt."""
    started, page = time.monotonic(), page or PageOptions()
    Run.check_unused(config.out)
    preflight.check(config, page, is_local=address is None)
    config = preflight.resolve(config)
    with closing(Env(config)) as env:
        preflight.check_labels(config, env)
        demonstrations = load_demonstrations(config, env)
    run = Run.create(config)
    with run.lock():
        _run(run, config, demonstrations, page, address, started)
    return run


def resume(
    run: "str | os.PathLike[str]",
    *,
    page: PageOptions | None = None,
    address: str | None = None,
    **changes: Any,
) -> Run:
    """Go on from the last checkpoint. `changes` are settings, such as `steps` or `num_learners`."""
    started, page, run = time.monotonic(), page or PageOptions(), Run.open(run)
    with run.lock():
        config = run.config.replace(**changes)
        preflight.check(config, page, is_local=address is None)
        demonstrations: Sequence[Episode] = ()
        if not run.checkpoints():
            with closing(Env(config)) as env:
                demonstrations = load_demonstrations(config, env)
        run.save_config(config)
        _run(run, config, demonstrations, page, address, started)
    return run


def _run(
    run: Run,
    config: Config,
    demonstrations: Sequence[Episode],
    page: PageOptions,
    address: str | None,
    started: float,
) -> None:
    print(f"Run folder: {run.path}", file=sys.stderr, flush=True)
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(run.feedback_path)))
        if config.labels_from and not run.checkpoints():
            store.copy_from(Run.open(config.labels_from).feedback_path, IMPORTED_PREFIX)
        stack.enter_context(ray_session(cpus_needed(config)))
        preload_in_workers("rlhf_ray.training.algorithm_config", config.num_env_runners or 0)
        desk = stack.enter_context(open_desk(run, page)) if config.asks_people else None
        # Imported only now, so that it overlaps the workers' own imports.
        from rlhf_ray.training.algorithm import RLHFDQN, RLHFDQNConfig
        from rlhf_ray.training.session import Session

        with closing(Env(config)) as env:
            teacher = desk or SimulatedTeacher(config, store, env.episode_limit)
        if desk:
            desk.announce()
        algorithm = RLHFDQN(RLHFDQNConfig(config), teacher=teacher, demonstrations=demonstrations)
        stack.callback(algorithm.stop)
        audience = _Audience(run, algorithm, desk)
        try:
            Session(run, algorithm, started, audience.update, lambda: None).run()
        except OSError as error:
            raise UserError(
                f"Can't write to {run.path} ({error.strerror}). The last good checkpoint and every "
                f"answer stand: make room, then `rlhf-ray resume {run.path}`."
            ) from error
        finally:
            audience.update(is_last=True)
        audience.show_result()


class _Audience:
    """Keeps the page and the run's pictures in step with training."""

    def __init__(self, run: Run, algorithm: "RLHFDQN", desk: Desk | None) -> None:
        self._run, self._algorithm, self._desk = run, algorithm, desk
        self._published: object = None
        self._rankings_drawn, self._drawn_at = 0, -float("inf")

    def update(self, is_last: bool = False) -> None:
        if not self._desk:
            return
        loop = self._algorithm.loop
        state: Any = loop.phase if loop.phase in ("waiting", "finished") else "training"
        state = "stopped" if is_last and state != "finished" else state
        if self._published != (status := (state, loop.interventions.planned_queries)):
            self._desk.publish(*status)
            self._published = status
        is_stale = self._rankings_drawn < loop.progress.rankings_fitted
        if state == "waiting" and is_stale and time.monotonic() > self._drawn_at + _REDRAW_SECONDS:
            self._draw_reward()

    def show_result(self) -> None:
        from rlhf_ray.evaluation import film_policy

        try:
            film_policy(self._algorithm.policy(), self._algorithm.settings, self._run.video_path)
        except Exception as error:  # the policy is safe, and many envs draw nothing
            print(f"No video: {one_line(error)}", file=sys.stderr)
        self._draw_reward()

    def _draw_reward(self) -> None:
        loop = self._algorithm.loop
        if loop.rewards and loop.rewards.is_fitted:
            from rlhf_ray.report.learned_reward import draw_learned_reward

            draw_learned_reward(
                self._run, loop.config, self._algorithm.policy(), loop.rewards.model
            )
            self._rankings_drawn, self._drawn_at = loop.progress.rankings_fitted, time.monotonic()
