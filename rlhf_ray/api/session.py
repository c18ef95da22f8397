"""Drive an algorithm in a run folder until it finishes or is interrupted."""

import logging
import math
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from rlhf_ray.api.amendments import amend
from rlhf_ray.api.display import Display
from rlhf_ray.api.preflight import Start
from rlhf_ray.api.retention import Retention
from rlhf_ray.api.summary import summary_of
from rlhf_ray.errors import Interrupted, UserError
from rlhf_ray.feedback.imported import import_labels
from rlhf_ray.feedback.orders import ENDINGS, Order, Orders
from rlhf_ray.feedback.query import Teacher
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.processes.signals import handling
from rlhf_ray.rllib.algorithm import RLHFDQN
from rlhf_ray.rllib.config import RLHFDQNConfig
from rlhf_ray.rllib.head_start import first_weights
from rlhf_ray.rllib.learners import LearnerLost
from rlhf_ray.storage.deliveries import find_delivery
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.storage.run_log import RunLog
from rlhf_ray.training.loop import Loop
from rlhf_ray.web.status import State

Watcher = Callable[[Loop, State], None]

_MAX_LEARNER_RESTARTS = 3  # without getting any further
_LOOK_SECONDS, _LONGEST_REST_SECONDS = 0.05, 5

logger = logging.getLogger(__name__)


class Session:
    def __init__(
        self, run: Run, start: Start, store: Store, people: Teacher | None, started: float
    ) -> None:
        """Builds the run's algorithm. Without `people`, its simulated teacher answers."""
        config, env, demonstrations = start
        if not run.checkpoints():
            import_labels(config, env.spaces, store)
        teacher = people or SimulatedTeacher(config, store, env.episode_limit)
        self.algorithm = RLHFDQN(
            RLHFDQNConfig(config), env_facts=env, teacher=teacher, demonstrations=demonstrations
        )
        self._run, self._clock, self._retention = run, started, Retention(run, self.algorithm)
        self._store, self._orders, self._is_paused = store, Orders(store.database), False
        self._has_delivered = False  # anew: an earlier policy may have been gone back to
        command = "teach" if config.open_ended else "resume"
        self._resume = f"rlhf-ray {command} {shlex.quote(str(run.path))}"

    def close(self) -> None:
        self.algorithm.stop()

    def run(self, watch: Watcher | None = None, *, quiet: bool = False) -> None:
        """`watch` is called between iterations, and once more at the end."""
        self._run.save_config(self.algorithm.settings)
        self._watch = watch or (lambda *_: None)
        furthest, restarts = -1, 0
        with Display(quiet) as display, _stop_requests() as stop, ExitStack() as stack:
            stack.callback(self._tell_of_the_end)
            while True:
                try:
                    with closing(self._start()) as log:
                        if self._train(log, display, stop):
                            return self._end()
                except LearnerLost as error:
                    reached = self.algorithm.loop.counters.updates
                    restarts = 1 if reached > furthest else restarts + 1
                    furthest = max(furthest, reached)
                    if restarts > _MAX_LEARNER_RESTARTS:
                        raise UserError(
                            f"The learners keep dying ({error}): "
                            f"check their memory, then `{self._resume}`."
                        ) from None
                    logger.warning("A learner was lost. Going on from the last checkpoint.")
                    self.algorithm.restart_learners()

    def _start(self) -> RunLog:
        if self._run.checkpoints():
            self._retention.load_checkpoint()
            self._save_summary()  # it may have been given more to do
        else:
            loop = self.algorithm.loop
            loop.start_from(first_weights(loop.config, loop.env.spaces))
            self._save()  # from here on, the run no longer needs its demonstration files
        loop = self.algorithm.loop
        return RunLog(self._run, loop.history.rows_logged, loop.progress.env_steps)

    def _train(self, log: RunLog, display: Display, stop: threading.Event) -> bool:
        """False if the budgets have changed, so that the loop must be loaded anew."""
        loop, was_waiting, revision = self.algorithm.loop, False, None
        while not stop.is_set():
            if not self._obey_orders(log):
                return False
            if loop.phase == "finished":
                break
            self._watch(loop, self._state)
            if was_waiting or self._is_paused:
                self._rest(revision, stop)
            revision = self._store.database.revision()
            if self._is_paused or self._orders.pending():
                continue
            display.show(loop)
            self.algorithm.train()
            self._has_delivered |= loop.phase == "finished"
            self._keep_results(log)
            is_waiting = loop.phase == "waiting" and loop.teacher.watches_videos
            if is_waiting and not was_waiting:
                self._pause()
                display.say_waiting(loop)
            elif loop.phase not in ("waiting", "finished") and self._retention.is_checkpoint_due():
                self._save()
            was_waiting = is_waiting
        return True

    @property
    def _state(self) -> State:
        states: dict[str, State] = {"waiting": "waiting", "finishing": "finishing"}
        return "paused" if self._is_paused else states.get(self.algorithm.loop.phase, "training")

    def _rest(self, revision: int | None, stop: threading.Event) -> None:
        """Until the page has written something."""
        seconds = min(_LONGEST_REST_SECONDS, self.algorithm.settings.wait_timeout or math.inf)
        until = time.monotonic() + seconds
        while self._store.database.revision() == revision and time.monotonic() < until:
            if stop.wait(_LOOK_SECONDS):
                return

    def _obey_orders(self, log: RunLog) -> bool:
        for order in self._orders.pending():
            budgets = {}
            try:
                budgets = self._obey(order)
            except UserError as error:
                if order.do in ENDINGS:
                    raise
                logger.warning("%s", error)
            self._orders.tick_off(order)
            self._keep_results(log)
            if budgets:
                self.algorithm.settings = self.algorithm.settings.replace(**budgets)
                return False
        return True

    def _obey(self, order: Order) -> dict[str, Any]:
        """Returns the budgets that have changed."""
        loop, retention = self.algorithm.loop, self._retention
        if order.do in ("pause", "go_on"):
            self._is_paused = order.do == "pause"
            self._pause()
        elif order.do in ENDINGS:
            chosen = None
            if order.do == "go_back":
                earlier = find_delivery(self._run, order.number or 0)
                chosen = retention.snapshot(earlier.facts["policy_env_steps"], earlier.policy_path)
            elif order.number is not None:
                chosen = retention.snapshot(order.number, self._run.snapshot_path(order.number))
            if chosen or loop.phase != "finished":
                self._watch(loop, "finishing")
                loop.finish_now(chosen)
                self._has_delivered = True
        elif order.do in ("more", "new_goal"):
            self._is_paused = False
            self._save()
            return amend(self._run, self._store, order, loop.progress.env_steps)
        else:
            amend(self._run, self._store, order)
            loop.interventions.sync()
            self._save_summary()
        return {}

    def _keep_results(self, log: RunLog) -> None:
        rows, snapshots = self.algorithm.loop.history.take()
        log.write(rows)
        for snapshot in snapshots:
            self._retention.save_snapshot(snapshot)
        self._retention.keep_untaught_policy()

    def _pause(self) -> None:
        self._retention.save_snapshot(self.algorithm.loop.snapshot())
        if self._retention.is_checkpoint_due(is_pausing=True):
            self._save()

    def _end(self) -> None:
        loop, run = self.algorithm.loop, self._run
        if not loop.checks.delivered:
            self._retention.save_snapshot(loop.snapshot())
        elif self._has_delivered or not run.policy_path.exists():
            self._has_delivered = True
            run.video_path.unlink(missing_ok=True)
            loop.policy().save(run.policy_path)
        self._retention.save_reward()
        self._save()
        if not loop.checks.delivered:
            steps = loop.progress.env_steps
            raise Interrupted(f"Saved at {steps:,} env steps. To go on: {self._resume}")

    def _tell_of_the_end(self) -> None:
        loop = self.algorithm.loop
        self._watch(loop, "finishing" if loop.checks.delivered else "stopped")

    def _save(self) -> None:
        now = time.monotonic()
        self.algorithm.loop.history.add_seconds(now - self._clock)
        self._clock = now
        self._retention.save_checkpoint()
        self._save_summary()

    def _save_summary(self) -> None:
        run, loop = self._run, self.algorithm.loop
        has_earlier = run.policy_path.exists() and run.summary_path.exists()
        earlier = run.summary if has_earlier and not self._has_delivered else None
        run.save_summary(summary_of(loop, self._retention.seconds_saving, earlier))


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, so that the run stops where it can be saved."""
    stop = threading.Event()

    def request(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    with handling(signal.SIGINT, request):
        yield stop
