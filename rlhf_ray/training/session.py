"""Drive an algorithm in a run folder until it finishes or is interrupted."""

import logging
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from rlhf_ray.config import Config
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.lockstep import standard_error
from rlhf_ray.episode import Episode
from rlhf_ray.errors import Interrupted, UserError
from rlhf_ray.feedback.query import IMPORTED_PREFIX, Teacher
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.run_folder import Run
from rlhf_ray.training.algorithm import RLHFDQN, RLHFDQNConfig
from rlhf_ray.training.archive import Archive
from rlhf_ray.training.display import Display
from rlhf_ray.training.learners import LearnerLost
from rlhf_ray.training.run_log import RunLog

_MAX_LEARNER_RESTARTS = 3  # without getting any further

logger = logging.getLogger(__name__)


@contextmanager
def open_session(
    run: Run,
    config: Config,
    store: Store,
    people: Teacher | None,
    demonstrations: Sequence[Episode],
    started: float,
) -> Iterator["Session"]:
    """Build a run's algorithm. Without `people`, its simulated teacher answers."""
    if config.labels_from and not run.checkpoints():
        store.copy_from(Run.open(config.labels_from).feedback_path, IMPORTED_PREFIX)
    with closing(Env(config)) as env:
        teacher = people or SimulatedTeacher(config, store, env.episode_limit)
    algorithm = RLHFDQN(RLHFDQNConfig(config), teacher=teacher, demonstrations=demonstrations)
    try:
        run.save_config(algorithm.settings)
        yield Session(run, algorithm, started)
    finally:
        algorithm.stop()


class Session:
    def __init__(self, run: Run, algorithm: RLHFDQN, started: float) -> None:
        self._run, self.algorithm, self._clock = run, algorithm, started
        self._archive = Archive(run, algorithm)
        self._resume = f"rlhf-ray resume {shlex.quote(str(run.path))}"

    def run(self, on_iteration: Callable[[], None] = lambda: None, *, quiet: bool = False) -> None:
        furthest, restarts = -1, 0
        with Display(quiet) as display, _stop_requests() as stop:
            while True:
                try:
                    with closing(self._start()) as log:
                        return self._train(log, display, stop, on_iteration)
                except LearnerLost as error:
                    reached = self.algorithm.loop.progress.updates
                    furthest, restarts = (
                        max(furthest, reached),
                        (reached <= furthest) * restarts + 1,
                    )
                    if restarts > _MAX_LEARNER_RESTARTS:
                        raise UserError(
                            f"The learners keep dying ({error}): "
                            f"check their memory, then `{self._resume}`."
                        ) from None
                    logger.warning("A learner was lost. Going on from the last checkpoint.")
                    self.algorithm.restart_learners()

    def _start(self) -> RunLog:
        if self._run.checkpoints():
            self._archive.load_checkpoint()
            self._run.save_summary(self._summary())  # it may have been given more to do
        else:
            self._save()  # from here on, the run no longer needs its demonstration files
        loop = self.algorithm.loop
        return RunLog(self._run, loop.progress.rows_logged, loop.progress.env_steps)

    def _train(
        self, log: RunLog, display: Display, stop: threading.Event, on_iteration: Callable[[], None]
    ) -> None:
        loop, was_waiting = self.algorithm.loop, False
        outbox = loop.stage.outbox
        while loop.phase != "finished" and not stop.is_set():
            display.show(loop)
            self.algorithm.train()
            log.write(outbox.rows)
            loop.progress.rows_logged += len(outbox.rows)
            for snapshot in outbox.snapshots:
                self._archive.save_snapshot(snapshot)
            is_waiting = loop.phase == "waiting" and loop.stage.needs_videos
            if is_waiting and not was_waiting:
                self._archive.save_snapshot(loop.snapshot())
                if self._archive.is_checkpoint_due(is_pausing=True):
                    self._save()
                display.say("Waiting for rankings on the labelling page. Ctrl-C saves and stops.")
            elif not is_waiting and self._archive.is_checkpoint_due():
                self._save()
            on_iteration()
            was_waiting = is_waiting
        if loop.delivered:
            self.algorithm.policy().save(self._run.policy_path)
        else:
            self._archive.save_snapshot(loop.snapshot())
        self._save()
        if not loop.delivered:
            steps = loop.progress.env_steps
            raise Interrupted(f"Saved at {steps:,} env steps. To go on: {self._resume}")

    def _save(self) -> None:
        now = time.monotonic()
        self.algorithm.loop.progress.wall_seconds += now - self._clock
        self._clock = now
        self._archive.save_checkpoint()
        self._run.save_summary(self._summary())

    def _summary(self) -> dict[str, Any]:
        loop = self.algorithm.loop
        progress = loop.progress
        return {
            "finished": loop.delivered is not None,
            "env_steps": progress.env_steps,
            "updates": progress.updates,
            "queries_answered": loop.interventions.queries_answered,
            "labeller_seconds": sum(
                answer.seconds or 0 for answer in loop.interventions.own_answers
            ),
            "wall_seconds": round(progress.wall_seconds, 2),
            "checkpoint_seconds": round(self._archive.seconds_saving, 2),
            "steps_to_solve": progress.steps_to_solve,
            "reward_threshold": self.algorithm.reward_threshold,
            **self._delivery(),
            "learned_return": progress.learned_return,
            "held_out_accuracy": loop.rewards and loop.rewards.held_out_accuracy,
        }

    def _delivery(self) -> dict[str, Any]:
        """About the policy in the folder. A run that goes on keeps it until it has the next."""
        loop, run = self.algorithm.loop, self._run
        returns = loop.progress.final_returns
        facts = {
            "policy_env_steps": loop.delivered and loop.delivered.env_steps,
            "score": float(np.mean(returns)) if returns else None,
            "score_standard_error": standard_error(returns) if returns else None,
            "score_episodes": len(returns),
        }
        if not loop.delivered and run.policy_path.exists() and run.summary_path.exists():
            earlier = run.summary
            return {name: earlier[name] for name in facts}
        return facts


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, so that the run stops where it can be saved."""
    stop = threading.Event()

    def request(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    is_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT,) if is_main else ()
    previous = [signal.signal(number, request) for number in signals]
    try:
        yield stop
    finally:
        for number, handler in zip(signals, previous, strict=True):
            signal.signal(number, handler)
