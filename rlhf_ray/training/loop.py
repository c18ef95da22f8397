"""The one loop: pretrain, learn online, intervene, and deliver a policy."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import Teacher
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.training.bonus_method import BonusMethod
from rlhf_ray.training.checks import Checks
from rlhf_ray.training.finalists import Finalists
from rlhf_ray.training.interventions import Interventions
from rlhf_ray.training.progress import RECENT_EPISODES, Snapshot
from rlhf_ray.training.reward_method import RewardMethod
from rlhf_ray.training.rollouts import Round
from rlhf_ray.training.runner import Sample
from rlhf_ray.training.stage import Stage

Phase = Literal["offline", "online", "waiting", "intervening", "finishing", "finished"]

LOG_INTERVAL = 1_000  # online steps or offline updates; also the most that one iteration does
_ITERATION_SECONDS = 2.0
_OFFLINE_CHUNK = 128
_SUSPICIOUS_ZERO_STEPS = 20_000

logger = logging.getLogger(__name__)


class Loop:
    """Each `advance` does a short piece of work. The phase follows from `Progress` alone."""

    def __init__(
        self, stage: Stage, teacher: Teacher, threshold: float | None, device: torch.device
    ) -> None:
        self.stage, self._teacher = stage, teacher
        self.config, self.progress, self.learners = stage.config, stage.progress, stage.learners
        config = self.config
        self.rewards = RewardMethod(stage, device) if config.feedback == "reward-model" else None
        self.interventions = Interventions(
            config, teacher, self.rewards or BonusMethod(stage), self.progress
        )
        self.checks = Checks(config, threshold, stage.runners, self.progress, stage.outbox)
        self.finalists = None
        if self.rewards and not config.uses_env_reward:
            self.finalists = Finalists(stage, self.rewards)
        self.delivered: Snapshot | None = None
        self._round: Round | None = None
        self._unlogged_returns: list[float] = []
        self._learner_metrics: dict[str, float] = {}

    def begin(self, demonstrations: Sequence[Episode]) -> None:
        """Start a new run."""
        if demonstrations:
            self.learners.all("add_demonstrations", self.stage.segments(demonstrations))
            self._fit_scaling()
            self.progress.offline_updates_due = self.config.pretrain_updates
            if self.rewards:
                self.rewards.pool.add_demonstrations(demonstrations, self.config)
        self.interventions.sync()

    @property
    def phase(self) -> Phase:
        progress, interventions = self.progress, self.interventions
        if self.delivered:
            return "finished"
        if progress.confirmed_at is not None:
            return "finishing"
        if self._round:
            return "online"
        if progress.offline_updates_due:
            return "offline"
        is_spent = progress.env_steps >= self.config.steps
        if progress.unsettled and (
            is_spent or progress.online_steps >= interventions.answers_due_by
        ):
            return "waiting"
        if progress.online_steps >= interventions.next_step:
            return "intervening"
        return "finishing" if is_spent else "online"

    def advance(self) -> None:
        deadline = time.monotonic() + _ITERATION_SECONDS
        match self.phase:
            case "offline":
                self._learn_offline(deadline)
            case "online":
                self._learn_online(deadline)
            case "waiting":
                self.interventions.wait()
            case "intervening":
                self._log({"feedback/intervention": self.interventions.made + 1})
                self.interventions.intervene()
            case "finishing":
                self._finish()

    def snapshot(self) -> Snapshot:
        return Snapshot(self.progress.env_steps, self.learners.one("policy_weights"))

    def _learn_offline(self, deadline: float) -> None:
        progress = self.progress
        has_replay = self.learners.all_have_online_steps
        alone = self.config.intervention_data == "latest" or not has_replay
        if not (
            self.learners.one("count_offline_steps") if alone else progress.is_scaled or has_replay
        ):
            progress.offline_updates_due = 0
            return
        self._fit_scaling()
        if progress.return_before_offline is None:
            progress.return_before_offline = self._probe()
        stop_at = max(0, progress.offline_updates_due - LOG_INTERVAL)
        while progress.offline_updates_due > stop_at:
            updates = min(_OFFLINE_CHUNK, progress.offline_updates_due)
            self._learn(updates, alone, 1.0 if alone else self._penalty_share())
            progress.offline_updates_due -= updates
            if time.monotonic() > deadline:
                break
        if not progress.offline_updates_due:
            before, progress.return_before_offline = progress.return_before_offline, None
            self._log(
                {}
                if before is None
                else {"offline/return_before": before, "offline/return_after": self._probe()}
            )

    def _probe(self) -> Any:
        """The greedy return on a few seeds, the same ones before and after an offline phase."""
        if not self.config.offline_probe_episodes:
            return None
        self.checks.settle()
        return self.checks.probe(
            Snapshot(self.progress.env_steps, self.learners.one("acting_weights"))
        )

    def _learn_online(self, deadline: float) -> None:
        progress = self.progress
        interval = progress.online_steps // LOG_INTERVAL
        while self.phase == "online":
            self._online_round()
            if progress.online_steps // LOG_INTERVAL > interval:
                self._log_online()
                break
            if time.monotonic() > deadline:
                break

    def _online_round(self) -> None:
        """Learn from one round while the runners play the next, with the weights from before it."""
        config, progress = self.config, self.progress
        current = self._round or self._start_round()
        assert current is not None
        sample = current.collect()
        self._count(sample)
        self._round = None if progress.offline_updates_due else self._start_round()
        self.checks.advance()
        self.learners.add_online(sample.segments, progress.online_steps)
        past_start = progress.online_steps - config.learning_starts
        updates = math.floor(past_start * config.updates_per_step) - progress.online_updates
        if updates > 0 and self.learners.all_have_online_steps:
            self._fit_scaling()
            self._learn(updates, False, self._penalty_share())
            progress.online_updates += updates
        if self.checks.is_due():
            self._check()
        self.interventions.poll()

    def _start_round(self) -> Round | None:
        config, progress = self.config, self.progress
        pause_at = min(self.interventions.next_step, self.interventions.answers_due_by)
        steps = min(
            config.steps_per_round,
            config.steps - progress.env_steps,
            pause_at - progress.online_steps,
        )
        if steps <= 0:
            return None
        weights, epsilon = (
            self.learners.one("acting_weights"),
            config.epsilon(progress.online_steps),
        )
        return Round(self.stage.runners, weights, epsilon, int(steps), progress.env_steps)

    def _count(self, sample: Sample) -> None:
        config, progress = self.config, self.progress
        steps = sum(len(segment.actions) for segment in sample.segments)
        progress.env_steps += steps
        progress.online_steps += steps
        returns = [outcome.total_reward for outcome in sample.outcomes]
        progress.recent_returns = (progress.recent_returns + returns)[-RECENT_EPISODES:]
        progress.note_lengths([outcome.length for outcome in sample.outcomes])
        self._unlogged_returns += returns
        if isinstance(self._teacher, SimulatedTeacher):
            self._teacher.recent_return = progress.recent_return or 0.0
        for outcome in sample.outcomes:
            if self.rewards and outcome.episode is not None:
                self.rewards.pool.add(outcome.episode, config)
        if config.uses_env_reward and not progress.has_seen_reward:
            progress.has_seen_reward = any(segment.rewards.any() for segment in sample.segments)
            stretch = min(_SUSPICIOUS_ZERO_STEPS, max(LOG_INTERVAL, config.steps // 2))
            crossed = progress.online_steps - steps < stretch <= progress.online_steps
            if crossed and not progress.has_seen_reward:
                logger.warning(
                    f"Every reward in {stretch:,} steps was 0. If this env has no reward, "
                    "use --preset preferences to learn from rankings alone."
                )

    def _learn(self, updates: int, offline: bool, penalty_share: float) -> None:
        self._learner_metrics = self.learners.all("learn", updates, offline, penalty_share)
        self.progress.updates += updates

    def _penalty_share(self) -> float:
        return max(
            0.0, 1 - self.progress.online_steps / max(1, self.config.offline_loss_fade_steps)
        )

    def _fit_scaling(self) -> None:
        if not self.progress.is_scaled:
            self.learners.all("set_scaling", self.learners.one("fit_scaling"))
            self.progress.is_scaled = True

    def _check(self) -> None:
        snapshot = self.snapshot()
        self.checks.begin(snapshot)
        if self.finalists:
            self.finalists.add(snapshot)

    def _finish(self) -> None:
        progress = self.progress
        self.checks.settle()
        latest = self.snapshot()
        if progress.confirmed_at is None and progress.checked_at < progress.env_steps:
            self.checks.begin(latest)
            self.checks.settle()
        if self.finalists and self.rewards:
            self.finalists.add(latest)
            if self.interventions.last_queries_left:
                self.rewards.finalists = self.finalists.leaders()
                self.interventions.ask_last_queries()
                self.rewards.finalists = {}
                return
            chosen = self.finalists.choose()
        else:
            chosen = self.checks.choose(latest)
        self._own_up_to_unasked_queries()
        progress.final_returns = self.checks.score(chosen)
        self.delivered, self._round = chosen, None
        self.stage.outbox.log(
            progress.env_steps, {"final/return": float(np.mean(progress.final_returns))}
        )

    def _own_up_to_unasked_queries(self) -> None:
        if left := self.interventions.queries_left:
            solved = self.progress.confirmed_at is not None
            cause = "the env was solved first" if solved else "--steps had no room for them"
            budget = self.config.query_budget
            logger.warning(f"{left} of the {budget} queries were not asked: {cause}.")

    def _log_online(self) -> None:
        metrics = {"train/epsilon": self.config.epsilon(self.progress.online_steps)}
        if self._unlogged_returns:
            metrics["train/return"] = float(np.mean(self._unlogged_returns))
            self._unlogged_returns = []
        if self.rewards and self.rewards.is_fitted and self.rewards.pool.recent:
            learned = self.rewards.learned_returns(
                self.rewards.pool.recent[-RECENT_EPISODES // 2 :]
            )
            metrics["train/learned_return"] = self.progress.learned_return = float(learned.mean())
        self._log(metrics)

    def _log(self, metrics: dict[str, float]) -> None:
        learner = {f"learner/{name}": value for name, value in self._learner_metrics.items()}
        counts = {
            "learner/updates": self.progress.updates,
            "feedback/queries_answered": self.interventions.queries_answered,
        }
        self.stage.outbox.log(self.progress.env_steps, metrics | learner | counts)
