"""Drive an algorithm in a run folder until it finishes or is interrupted."""

import logging
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from rlhf_ray.api.display import Display
from rlhf_ray.api.preflight import Start
from rlhf_ray.api.retention import Retention
from rlhf_ray.envs.lockstep import standard_error
from rlhf_ray.errors import Interrupted, UserError
from rlhf_ray.feedback.imported import import_labels
from rlhf_ray.feedback.query import Teacher
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.processes.signals import handling
from rlhf_ray.rllib.algorithm import RLHFDQN
from rlhf_ray.rllib.config import RLHFDQNConfig
from rlhf_ray.rllib.learners import LearnerLost
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.storage.run_log import RunLog
from rlhf_ray.training.loop import Loop

Watcher = Callable[[Loop, bool], None]

_MAX_LEARNER_RESTARTS = 3  # without getting any further

logger = logging.getLogger(__name__)


class Session:
    def __init__(
        self, run: Run, start: Start, store: Store, people: Teacher | None, started: float
    ) -> None:
        """Builds the run's algorithm. Without `people`, its simulated teacher answers."""
        config, env, demonstrations = start
        if not run.checkpoints():
            import_labels(config, store)
        teacher = people or SimulatedTeacher(config, store, env.episode_limit)
        self.algorithm = RLHFDQN(
            RLHFDQNConfig(config), env_facts=env, teacher=teacher, demonstrations=demonstrations
        )
        self._run, self._clock, self._retention = run, started, Retention(run, self.algorithm)
        self._resume = f"rlhf-ray resume {shlex.quote(str(run.path))}"

    def close(self) -> None:
        self.algorithm.stop()

    def run(self, watch: Watcher | None = None, *, quiet: bool = False) -> None:
        """`watch` is called after each iteration, and once more at the end."""
        self._run.save_config(self.algorithm.settings)
        self._watch = watch or (lambda *_: None)
        furthest, restarts = -1, 0
        with Display(quiet) as display, _stop_requests() as stop, ExitStack() as stack:
            stack.callback(lambda: self._watch(self.algorithm.loop, True))
            while True:
                try:
                    with closing(self._start()) as log:
                        return self._train(log, display, stop)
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
            self._run.save_summary(self._summary())  # it may have been given more to do
        else:
            self._save()  # from here on, the run no longer needs its demonstration files
        loop = self.algorithm.loop
        return RunLog(self._run, loop.history.rows_logged, loop.progress.env_steps)

    def _train(self, log: RunLog, display: Display, stop: threading.Event) -> None:
        loop, was_waiting = self.algorithm.loop, False
        while loop.phase != "finished" and not stop.is_set():
            display.show(loop)
            self.algorithm.train()
            log.write(self.algorithm.rows)
            for snapshot in self.algorithm.snapshots:
                self._retention.save_snapshot(snapshot)
            is_waiting = loop.phase == "waiting" and loop.teacher.watches_videos
            if is_waiting and not was_waiting:
                self._retention.save_snapshot(loop.snapshot())
                if self._retention.is_checkpoint_due(is_pausing=True):
                    self._save()
                display.say("Waiting for rankings on the labelling page. Ctrl-C saves and stops.")
            elif not is_waiting and self._retention.is_checkpoint_due():
                self._save()
            self._watch(loop, False)
            was_waiting = is_waiting
        if loop.checks.delivered:
            loop.policy().save(self._run.policy_path)
        else:
            self._retention.save_snapshot(loop.snapshot())
        self._save()
        if not loop.checks.delivered:
            steps = loop.progress.env_steps
            raise Interrupted(f"Saved at {steps:,} env steps. To go on: {self._resume}")

    def _save(self) -> None:
        now = time.monotonic()
        self.algorithm.loop.history.add_seconds(now - self._clock)
        self._clock = now
        self._retention.save_checkpoint()
        self._run.save_summary(self._summary())

    def _summary(self) -> dict[str, Any]:
        loop = self.algorithm.loop
        asked, is_finished = loop.interventions, loop.checks.delivered is not None
        findings = loop.method.findings(list(asked.queries), asked.answers, is_finished)
        return {
            "finished": is_finished,
            **findings.verdict._asdict(),
            "env_steps": loop.progress.env_steps,
            "updates": loop.counters.updates,
            "queries_answered": asked.queries_answered,
            "video_seconds": round(asked.steps_shown / loop.env.frames_per_second, 2),
            "labeller_seconds": sum(answer.seconds or 0 for answer in asked.own_answers),
            "wall_seconds": round(loop.history.wall_seconds, 2),
            "checkpoint_seconds": round(self._retention.seconds_saving, 2),
            "steps_to_solve": loop.checks.counters.steps_to_solve,
            "reward_threshold": loop.env.reward_threshold,
            **self._delivery(),
            **loop.method.figures._asdict(),
            "memory_would_help": findings.memory_would_help,
            "trust": findings.trust,
        }

    def _delivery(self) -> dict[str, Any]:
        """About the policy in the folder. A run that goes on keeps it until it has the next."""
        loop, run = self.algorithm.loop, self._run
        returns = loop.checks.counters.final_returns
        facts = {
            "policy_env_steps": loop.checks.delivered and loop.checks.delivered.env_steps,
            "score": float(np.mean(returns)) if returns else None,
            "score_standard_error": standard_error(returns) if returns else None,
            "score_episodes": len(returns),
            "teacher_score": loop.checks.counters.teacher_score,
        }
        if not loop.checks.delivered and run.policy_path.exists() and run.summary_path.exists():
            earlier = run.summary
            return {name: earlier.get(name) for name in facts}
        return facts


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
