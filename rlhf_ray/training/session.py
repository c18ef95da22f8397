"""Drive an algorithm in a run folder until it finishes or is interrupted."""

import logging
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlhf_ray.envs.lockstep import standard_error
from rlhf_ray.errors import Interrupted, UserError
from rlhf_ray.run_folder import Run
from rlhf_ray.training.algorithm import RLHFDQN
from rlhf_ray.training.archive import Archive
from rlhf_ray.training.display import Display
from rlhf_ray.training.learners import LearnerLost
from rlhf_ray.training.run_log import RunLog

_MAX_LEARNER_RESTARTS = 3  # without getting any further

logger = logging.getLogger(__name__)


class Session:
    """`on_iteration` is called after each, and `on_checkpoint` once the folder is up to date."""

    def __init__(
        self,
        run: Run,
        algorithm: RLHFDQN,
        started: float,
        on_iteration: Callable[[], None],
        on_checkpoint: Callable[[], None],
    ) -> None:
        self._run, self._algorithm, self._clock = run, algorithm, started
        self._on_iteration, self._on_checkpoint = on_iteration, on_checkpoint
        self._archive, self._display = Archive(run, algorithm), Display()
        self._log: RunLog | None = None

    def run(self) -> None:
        with self._display, _stop_requests() as stop:
            try:
                self._start()
                self._train_with_restarts(stop)
            finally:
                if self._log:
                    self._log.close()

    def _start(self) -> None:
        is_new = not self._run.checkpoints()
        if not is_new:
            self._archive.load_checkpoint()
        loop = self._algorithm.loop
        if not loop.delivered:
            self._run.policy_path.unlink(missing_ok=True)
        if self._log:
            self._log.close()
        self._log = RunLog(self._run, loop.progress.rows_logged, loop.progress.env_steps)
        if is_new:
            self.save()  # from here on, the run no longer needs its demonstration files

    def _train_with_restarts(self, stop: threading.Event) -> None:
        furthest, restarts = -1, 0
        while True:
            try:
                return self._train(stop)
            except LearnerLost as error:
                reached = self._algorithm.loop.progress.updates
                furthest, restarts = (
                    max(furthest, reached),
                    1 if reached > furthest else restarts + 1,
                )
                if restarts > _MAX_LEARNER_RESTARTS:
                    raise UserError(
                        f"The learners keep dying ({error}): check their memory, then resume."
                    ) from None
                logger.warning("A learner was lost. Going on from the last checkpoint.")
                self._algorithm.restart_learners()
                self._start()

    def _train(self, stop: threading.Event) -> None:
        loop, was_waiting = self._algorithm.loop, False
        while loop.phase != "finished" and not stop.is_set():
            self._display.show(loop)
            self._algorithm.train()
            self._record()
            is_waiting = loop.phase == "waiting" and loop.stage.needs_videos
            if is_waiting and not was_waiting:
                self._display.say(
                    "Waiting for rankings on the labelling page. Ctrl-C saves and stops."
                )
                self._archive.save_snapshot(loop.snapshot())
            self._on_iteration()
            if not (is_waiting and was_waiting) and self._archive.is_checkpoint_due(
                is_pausing=is_waiting
            ):
                self.save()
            was_waiting = is_waiting
        if loop.delivered:
            self._algorithm.policy().save(self._run.policy_path)
            self.save()
            return
        self._archive.save_snapshot(loop.snapshot())
        saved = f"Saved at {loop.progress.env_steps:,} env steps" if self.save() else "Stopped"
        raise Interrupted(f"{saved}. To go on: rlhf-ray resume {shlex.quote(str(self._run.path))}")

    def _record(self) -> None:
        loop = self._algorithm.loop
        outbox = loop.stage.outbox
        assert self._log is not None
        self._log.write(outbox.rows)
        loop.progress.rows_logged += len(outbox.rows)
        for snapshot in outbox.snapshots:
            self._archive.save_snapshot(snapshot)

    def save(self) -> bool:
        now = time.monotonic()
        self._algorithm.loop.progress.wall_seconds += now - self._clock
        self._clock = now
        if not self._archive.save_checkpoint():
            return False
        self._run.save_summary(self._summary())
        self._on_checkpoint()
        return True

    def _summary(self) -> dict[str, Any]:
        loop, threshold = self._algorithm.loop, self._algorithm.reward_threshold
        progress, returns = loop.progress, loop.progress.final_returns
        return {
            "finished": loop.delivered is not None,
            "env_steps": progress.env_steps,
            "updates": progress.updates,
            "queries_answered": loop.interventions.queries_answered,
            "wall_seconds": round(progress.wall_seconds, 2),
            "checkpoint_seconds": round(self._archive.seconds_saving, 2),
            "steps_to_solve": progress.steps_to_solve,
            "reward_threshold": threshold,
            "policy_env_steps": loop.delivered and loop.delivered.env_steps,
            "score": float(np.mean(returns)) if returns else None,
            "score_standard_error": standard_error(returns) if returns else None,
            "score_episodes": len(returns),
            "learned_return": progress.learned_return,
            "held_out_accuracy": loop.rewards and loop.rewards.held_out_accuracy,
        }


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event, so that the run stops where it can be saved."""
    stop = threading.Event()

    def request(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    is_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = [signal.signal(number, request) for number in signals]
    try:
        yield stop
    finally:
        for number, handler in zip(signals, previous, strict=True):
            signal.signal(number, handler)
