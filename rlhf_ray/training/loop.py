"""The one loop: pretrain, learn online, ask for rankings, and deliver a policy."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from rlhf_ray.config.config import Config
from rlhf_ray.dqn.network import Architecture, Weights
from rlhf_ray.dqn.policy import Policy
from rlhf_ray.envs.build import EnvFacts
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import Teacher
from rlhf_ray.feedback.simulated import find_scorer
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.bonus_method import BonusMethod
from rlhf_ray.training.checks import Checks
from rlhf_ray.training.clip_player import ClipPlayer
from rlhf_ray.training.interventions import Interventions
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.learners import Learners
from rlhf_ray.training.method import FeedbackMethod
from rlhf_ray.training.open_ended import OpenEndedInterventions
from rlhf_ray.training.progress import History, Progress, Snapshot
from rlhf_ray.training.reward_model_method import RewardModelMethod
from rlhf_ray.training.rollouts import Round, Runners
from rlhf_ray.training.runner import Sample

Phase = Literal["offline", "online", "waiting", "intervening", "finishing", "finished"]

LOG_INTERVAL = 1_000  # online steps or offline updates; also about the most that one `run` does
_RUN_SECONDS = 2.0
_OFFLINE_CHUNK = 128
_SETTLING = 1.25
_PATIENCE_STEPS = 20_000
_SUSPICIOUS_ZERO_STEPS = 20_000

logger = logging.getLogger(__name__)


@dataclass
class _Counters:
    updates: int = 0
    online_updates: int = 0
    offline_updates_due: int = 0
    return_before_offline: float | None = None
    is_scaled: bool = False
    last_taught_at: int = 0


class Loop:
    def __init__(
        self, config: Config, env: EnvFacts, learners: Learners, runners: Runners, teacher: Teacher
    ) -> None:
        self.config, self.env, self.teacher = config, env, teacher
        self.learners, self.runners = learners, runners
        self.counters, self.progress, self.history = _Counters(), Progress(), History()
        player = ClipPlayer(
            config, config.num_envs, learners, runners, self.progress, teacher.watches_videos
        )
        self.method: FeedbackMethod = (
            RewardModelMethod(
                config.with_clip_steps(env.frames_per_second), player, self.history, config.device
            )
            if config.feedback == "reward-model"
            else BonusMethod(config, player)
        )
        self.interventions = (OpenEndedInterventions if config.open_ended else Interventions)(
            config, env, teacher, self.method, self.progress, self._plan_updates_on_answers
        )
        self.checks = Checks(config, env.reward_threshold, runners, self.progress, self.history)
        self._acting_weights = partial(learners.one, Learner.acting_weights)
        self._round: Round | None = None  # what the runners are playing
        self._unlogged_returns: list[float] = []
        self.losses: dict[str, float] = {}

    def begin(self, demonstrations: Sequence[Episode]) -> None:
        """Start a new run. One that goes on calls `load` instead."""
        if demonstrations:
            self.learners.add_demonstrations(demonstrations)
            self._fit_scaling()
            self.counters.offline_updates_due = self.config.pretrain_updates
            self.method.observe(demonstrations, are_demonstrations=True)
        self._observe_task()
        self.interventions.sync()

    def start_from(self, weights: Weights | None) -> None:
        """After `begin`: from an earlier policy's weights, if there are any."""
        if weights:
            self.learners.all(Learner.start_from, weights)
            # Updates to another reward may spoil it at first, so it is a candidate for delivery.
            self.checks.begin(snapshot := self.snapshot(), may_stop=False)
            self.checks.settle()
            self.method.observe_policy(snapshot)

    @property
    def phase(self) -> Phase:
        """What comes next. It follows from the state alone, so a run can stop anywhere."""
        if self.checks.delivered:
            return "finished"
        if self.checks.is_solved:
            return "waiting" if self.interventions.awaits_last_answers else "finishing"
        if self._round and not self.interventions.is_due_in_passing:
            return "online"
        if self.counters.offline_updates_due:
            return "offline"
        if self.interventions.must_wait():
            return "waiting"
        if self.progress.online_steps >= self.interventions.next_step:
            return "intervening"
        has_steps = self.progress.env_steps < self.config.steps
        return "online" if has_steps and not self.interventions.is_over else "finishing"

    @property
    def epsilon(self) -> float:
        """A new goal is explored for afresh."""
        return self.config.epsilon(self.progress.goal_steps)

    def run(self) -> None:
        """Go on for a moment: to the end of the phase, or until there is something to report."""
        config, progress, counters = self.config, self.progress, self.counters
        phase, deadline = self.phase, time.monotonic() + _RUN_SECONDS
        logged, updates_before = progress.online_steps // LOG_INTERVAL, counters.updates
        while phase == self.phase != "finished" and time.monotonic() < deadline:
            if phase == "offline":
                # From the demonstrations at first, and later after each batch of answers.
                self._learn_offline()
                if counters.updates >= updates_before + LOG_INTERVAL:
                    break

            elif phase == "online":
                # Take the round that the runners have played, and start them on the next.
                sample = (self._round or self._start_round()).collect()
                self._observe(sample)
                can_go_on = self._round_steps() > 0 and not counters.offline_updates_due
                self._round = self._start_round() if can_go_on else None
                self.checks.advance(config.steps_per_round / max(1, config.num_env_runners or 0))

                # Meanwhile, add it to the replay, and make the updates that it has earned.
                self.learners.add_online(sample.segments, progress.online_steps)
                earned = (progress.online_steps - config.learning_starts) * config.updates_per_step
                updates = math.floor(earned) - counters.online_updates
                if updates > 0 and self.learners.all_have_online_steps:
                    self._learn(updates, offline=False)
                    counters.online_updates += updates

                # Now and then check the policy, and take in any answers that have come.
                self._observe_task()
                if self.checks.is_due():
                    self.checks.begin(snapshot := self.snapshot(), not self._has_more_to_learn)
                    self.method.observe_policy(snapshot)
                self.interventions.poll()
                if progress.online_steps // LOG_INTERVAL > logged:
                    self._log_online()
                    break

            elif phase == "intervening":
                self._log({"feedback/intervention": self.interventions.made + 1})
                self.interventions.intervene()
                break

            elif phase == "waiting":
                self.interventions.wait()
                break

            else:
                self._finish()
                break

    def _finish(self) -> None:
        """Ask about what is to be delivered. Then deliver it, unless that revealed a wish."""
        checks, interventions = self.checks, self.interventions
        self._observe_task()
        checks.finish(latest := self.snapshot(), not self._has_more_to_learn)
        self.method.observe_policy(latest)
        steps_left = self.config.steps - self.progress.env_steps
        has_room = checks.is_solved and steps_left >= self.config.steps_per_round  # under way
        if interventions.last_queries_left:
            interventions.ask_last_queries(interventions.last_queries_left)
        elif has_room and interventions.may_hide_a_wish:
            interventions.ask_last_queries(1)
        elif has_room and self._has_more_to_learn:
            checks.withdraw()
        else:
            interventions.own_up_to_unasked_queries(checks.is_solved)
            self._deliver(checks.choose(latest, self.method.conclude(checks.least_return)))

    def finish_now(self, chosen: Snapshot | None = None) -> None:
        """Deliver that policy, or else the best so far, with no more queries or steps."""
        self.interventions.stop_waiting()
        self.interventions.sync()
        self.checks.finish(latest := self.snapshot(), may_stop=False)
        if chosen:
            self.method.reopen(at_same_step=False)  # any blind test was of another policy
        else:
            self.method.observe_policy(latest)
        least_return = self.checks.least_return
        self._deliver(chosen or self.checks.choose(latest, self.method.conclude(least_return)))

    def _deliver(self, chosen: Snapshot) -> None:
        self.checks.deliver(chosen, find_scorer(self.config.teacher, self.env.spaces))
        self._round = None

    def snapshot(self) -> Snapshot:
        return Snapshot(self.progress.env_steps, self.learners.one(Learner.policy_weights))

    def policy(self, snapshot: Snapshot | None = None) -> Policy:
        """A snapshot's policy. By default, the delivered one, or else the newest."""
        weights = (snapshot or self.checks.delivered or self.snapshot()).weights
        return Policy(self.env.spaces, Architecture.of(self.config, self.env.spaces), weights)

    def _round_steps(self) -> int:
        """A round stops short of the budget, an intervention, and answers that are due."""
        config, progress = self.config, self.progress
        pause_at = self.interventions.pause_at
        room = min(config.steps - progress.env_steps, pause_at - progress.online_steps)
        return int(min(config.steps_per_round, room))

    def _start_round(self) -> Round:
        weights, epsilon = self._acting_weights(), self.epsilon
        steps, position = self._round_steps(), self.progress.env_steps
        self.progress.begin_round(steps)
        return Round(self.runners, weights, epsilon, steps, position, self.method.shared_seed)

    def _observe(self, sample: Sample) -> None:
        config, progress = self.config, self.progress
        progress.add_online(sample)
        self._unlogged_returns += sample.returns
        self.teacher.note_return(progress.recent_return or 0.0)
        self.method.observe([each.episode for each in sample.outcomes if each.episode is not None])
        stretch = min(_SUSPICIOUS_ZERO_STEPS, max(LOG_INTERVAL, config.steps // 2))
        has_crossed = progress.online_steps - sample.steps < stretch <= progress.online_steps
        if has_crossed and config.uses_env_reward and not progress.has_seen_reward:
            logger.warning(
                f"Every reward in {stretch:,} steps was 0. If this env has no reward, "
                "use --preset preferences to learn from rankings alone."
            )

    def _observe_task(self) -> None:
        counters, steps = self.counters, self.progress.online_steps
        if self.env.reward_threshold is not None and not self.checks.counters.steps_to_solve:
            # A guide that hasn't led to the goal by now may be leading away from it.
            is_stuck = steps > 2 * counters.last_taught_at + _PATIENCE_STEPS
            self.method.observe_task("stuck" if is_stuck else "sought")
        elif self.method.observe_task("met"):
            counters.last_taught_at = steps

    def _learn(self, updates: int, *, offline: bool) -> None:
        self._fit_scaling()
        faded = self.progress.online_steps / max(1, self.config.offline_loss_fade_steps)
        penalty_share = 1.0 if offline else max(0.0, 1 - faded)
        self.losses = self.learners.all(Learner.learn, updates, offline, penalty_share)
        self.counters.updates += updates

    def _fit_scaling(self) -> None:
        if not self.counters.is_scaled:
            scaling = self.learners.one(Learner.fit_scaling)
            if self.config.policy_from:  # its weights expect its own
                weights = self._acting_weights()
                scaling |= {name: weights[name] for name in ("center", "spread")}
            self.learners.all(Learner.set_scaling, scaling)
            self.counters.is_scaled = True

    def _plan_updates_on_answers(self) -> None:
        self.counters.last_taught_at = self.progress.online_steps
        if self.method.is_teaching:
            self.counters.offline_updates_due += self.config.intervention_updates

    @property
    def _has_more_to_learn(self) -> bool:
        """A wish that the env doesn't pay for outlasts solving it, and its last answer."""
        if self.config.open_ended:
            return not self.interventions.is_over
        if not (self.config.only_as_needed and self.method.figures.rankings_fitted):
            return False
        is_asking = self.interventions.next_step < math.inf or self.interventions.open_count > 0
        return is_asking or self.progress.online_steps < _SETTLING * self.counters.last_taught_at

    def _learn_offline(self) -> None:
        counters = self.counters
        alone = self.config.intervention_data == "latest" or not self.learners.all_have_online_steps
        if alone and not self.learners.one(Learner.count_offline_steps):
            counters.offline_updates_due = 0
            return
        self._fit_scaling()
        if counters.return_before_offline is None:
            counters.return_before_offline = self.checks.probe(self._acting_weights)
        self._learn(updates := min(_OFFLINE_CHUNK, counters.offline_updates_due), offline=alone)
        counters.offline_updates_due -= updates
        if not counters.offline_updates_due:
            before, after = counters.return_before_offline, self.checks.probe(self._acting_weights)
            counters.return_before_offline = None
            self._log({"offline/return_before": before, "offline/return_after": after})

    def _log_online(self) -> None:
        returns, self._unlogged_returns = self._unlogged_returns, []
        mean = float(np.mean(returns)) if returns else None
        self._log({"train/epsilon": self.epsilon, "train/return": mean, **self.method.metrics()})

    def _log(self, metrics: Mapping[str, float | None]) -> None:
        row = {name: value for name, value in metrics.items() if value is not None}
        row |= {f"learner/{name}": value for name, value in self.losses.items()}
        row["learner/updates"] = self.counters.updates
        row["feedback/queries_answered"] = self.interventions.queries_answered
        self.history.log(self.progress.env_steps, row)

    def save(self, writer: CheckpointWriter) -> None:
        """Nothing in a checkpoint depends on the number of learners or runners."""
        writer.values["settings"] = self.config.model_dump(mode="json", exclude={"out"})
        writer.values["spaces"] = self.env.spaces.to_json()
        for counters in (self.counters, self.progress, self.history):
            writer.add_counters(counters)
        for part in (self.learners, self.checks, self.method, self.interventions):
            part.save(writer)

    def load(self, reader: CheckpointReader) -> None:
        """Fill a new loop from a checkpoint, then catch up with the answers given since."""
        for counters in (self.counters, self.progress, self.history):
            reader.fill(counters)
        for part in (self.learners, self.checks, self.method, self.interventions):
            part.load(reader)
        saved = reader.config
        has_more_answers = self.interventions.catch_up(saved)
        has_more_steps = self.config.steps > saved.steps
        has_more_queries = self.config.query_budget > saved.query_budget
        if self.checks.delivered and (has_more_answers or has_more_steps or has_more_queries):
            self.checks.withdraw()
            self.method.reopen(at_same_step=has_more_answers or not has_more_steps)
        elif self.checks.is_solved and (has_more_steps or has_more_queries):
            self.checks.withdraw()
