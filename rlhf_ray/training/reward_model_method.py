"""Learning the reward: ask about episodes already played, refit, and relabel the replay."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.dqn.network import get_weights
from rlhf_ray.envs.video import FIRST_REPLAYS, LATER_REPLAYS, are_alike
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.balance import Task
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.selection import (
    RECENT,
    Excerpt,
    PastEpisodes,
    better_half,
    choose_queries,
    excerpts,
    guessed_scores,
)
from rlhf_ray.feedback.verdict import judge
from rlhf_ray.rewards.model import RewardModel
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.blind_test import BlindTest
from rlhf_ray.training.calls import call_of
from rlhf_ray.training.clip_player import ClipPlayer, Draft
from rlhf_ray.training.finalists import Finalists
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.method import FeedbackMethod, Findings, RewardFigures
from rlhf_ray.training.progress import RECENT_EPISODES, History, Snapshot
from rlhf_ray.training.reward_fitting import RewardFitting
from rlhf_ray.training.runner import Runner

_SOLUTION_EPSILONS = 0.1  # times those of a query
_FRAMES_WHILE_TEACHING = 750  # of a query, so that it is filmed while the one before is ranked

logger = logging.getLogger(__name__)


@dataclass
class _Counters:
    learned_return: float | None = None
    memory_would_help: bool = False


class RewardModelMethod(FeedbackMethod):
    """The model is fitted here, once, and sent to every learner."""

    def __init__(
        self, settings: RewardModelSettings, player: ClipPlayer, history: History, device: str
    ) -> None:
        self._settings, self._player, self._history = settings, player, history
        self._past, self._counters = PastEpisodes(settings), _Counters()
        self.fitting = RewardFitting(settings, player.learners.spaces, device, self._past)
        self._finalists = Finalists(settings, player.runners, self.fitting.scores)
        self._blind_test = BlindTest(settings, player)
        self._replays_exactly: bool | None = None

    @property
    def model(self) -> RewardModel:
        return self.fitting.model

    @property
    def figures(self) -> RewardFigures:
        fitted, accuracy = self.fitting.counters.rankings_fitted, self.fitting.held_out.share
        return RewardFigures(fitted, accuracy, self._counters.learned_return)

    @property
    def is_teaching(self) -> bool:
        return self.figures.rankings_fitted > 0

    @property
    def repeats_env_reward(self) -> bool:
        return self._settings.adds_to_env_reward and not self.is_teaching

    def findings(self, keys: Sequence[str], answers: Sequence[Answer], is_final: bool) -> Findings:
        trust = self.fitting.trust.by_labeller()
        verdict = judge(
            self.fitting.held_out, self._blind_test.result(keys, answers, trust), is_final
        )
        return Findings(verdict, self._counters.memory_would_help, trust)

    @property
    def shared_seed(self) -> int | None:
        """Fewer distinct starts slow learning, which only answers that teach can make up for."""
        return None if self.repeats_env_reward else self._past.shared_seed

    def observe(self, episodes: Sequence[Episode], *, are_demonstrations: bool = False) -> None:
        (self._past.add_demonstrations if are_demonstrations else self._past.add)(episodes)

    def observe_task(self, task: Task) -> bool:
        if has_changed := self.fitting.note_task(task):
            self._relabel()
        return has_changed

    def observe_policy(self, snapshot: Snapshot) -> None:
        settings = self._settings
        if not settings.uses_env_reward or (settings.only_as_needed and self.is_teaching):
            self._finalists.add(snapshot)

    def conclude(self, least_return: float | None) -> Snapshot | None:
        self._counters.memory_would_help = self.fitting.would_memory_help()
        return self._finalists.choose(self._blind_test.judged_at, least_return)

    def forget_answers(self) -> None:
        self.fitting.forget()
        self._counters = _Counters()
        self._relabel()

    def begin_goal(self) -> None:
        self._finalists.forget_all()
        self._blind_test = BlindTest(self._settings, self._player)

    def reopen(self, at_same_step: bool) -> None:
        self._blind_test.forget()
        if at_same_step:
            self._finalists.forget_last()

    def metrics(self) -> dict[str, float]:
        if not (self.figures.rankings_fitted and self._past.recent):
            return {}
        learned = self.fitting.learned_returns(self._past.recent[-RECENT_EPISODES // 2 :])
        self._counters.learned_return = mean = float(learned.mean())
        return {"train/learned_return": mean}

    def save(self, writer: CheckpointWriter) -> None:
        writer.add_counters(self._counters)
        for part in (self.fitting, self._past, self._finalists, self._blind_test):
            part.save(writer)

    def load(self, reader: CheckpointReader) -> None:
        reader.fill(self._counters)
        for part in (self.fitting, self._past, self._finalists, self._blind_test):
            part.load(reader)
        if self.figures.rankings_fitted:
            self._relabel()

    @property
    def steps_per_query(self) -> float:
        if self._replays_exactly is not False:
            return 0
        length = min(self._player.usual_length, self._settings.clip_steps or math.inf)
        return self._settings.clips_per_query * length

    def propose(
        self, intervention: int, count: int, known: Mapping[str, Query], is_last: bool
    ) -> list[Draft]:
        if is_last and self._settings.uses_env_reward:
            # Clips that all do the task show whether the teacher wants anything more.
            return self._play(count, intervention, len(known), is_solution=True)
        if is_last and (chosen := self._finalists.choose()):
            return self._blind_test.propose(chosen, count, len(known))
        self._blind_test.keep_untaught_policy()
        size, counters = self._settings.clips_per_query, (intervention, len(known))
        asked = [query.clips for query in known.values()]
        rng = self._settings.rng("selection", *counters)
        drafts: list[Draft] = []
        if len(episodes := self._candidates(rng)) < size + (count > 1):
            # No more than are kept: the rest can be made of those, at no cost in steps.
            drafts = self._play(min(count, math.ceil(RECENT / size)), *counters)
            episodes, asked = self._candidates(rng), asked + [d.clips for d in drafts]
        if len(drafts) < count and len(episodes) >= size:
            drafts += self._select(episodes, count - len(drafts), asked, rng)
        return drafts + self._play(count - len(drafts), *counters, len(drafts))

    def _candidates(self, rng: np.random.Generator) -> list[Episode]:
        episodes = self._past.candidates(rng)
        return [each for each in episodes if each.seed is not None or not self._player.needs_videos]

    def _select(
        self,
        episodes: Sequence[Episode],
        count: int,
        asked: Sequence[Sequence[Episode]],
        rng: np.random.Generator,
    ) -> list[Draft]:
        """Queries about past episodes. People get those that can be filmed again."""
        settings = self._settings
        parts = excerpts(episodes, settings.clip_steps, rng)
        is_disputed = settings.query_selection == "disagreement"
        if is_disputed and settings.adds_to_env_reward:
            parts = better_half(parts, (1 + count) * settings.clips_per_query)
        clips, scores = [part.clip for part in parts], None
        if is_disputed:
            is_fitted = self.figures.rankings_fitted
            scores = self.fitting.scores(clips) if is_fitted else guessed_scores(clips, rng)
        # With many steps between its queries, `teach` soon plays one start the same way each time.
        looks = guessed_scores(clips, rng) if settings.open_ended else None
        chosen = choose_queries(clips, scores, asked, (count, settings.clips_per_query), rng, looks)
        videos = self._film({i: parts[i] for query in chosen for i in query})
        return [
            Draft(tuple(clips[i] for i in query), tuple(videos[i] for i in query if i in videos))
            for query in chosen
            if not self._player.needs_videos or all(i in videos for i in query)
        ]

    def _film(self, parts: Mapping[int, Excerpt]) -> dict[int, bytes]:
        """The videos of those that the env can play again exactly."""
        if not self._player.needs_videos or not self._check_replays(list(parts.values())):
            return {}
        # One stride for all, or the shorter clips would look smoother.
        lengths = [part.stop - part.start for part in parts.values()]
        stride = (
            math.ceil(sum(lengths) / _FRAMES_WHILE_TEACHING) if self._settings.open_ended else 1
        )
        calls = [call_of(Runner.film, part, stride) for part in parts.values()]
        videos = self._player.runners.map(calls)
        return {i: video for i, video in zip(parts, videos, strict=True) if video}

    def _check_replays(self, parts: Sequence[Excerpt]) -> bool:
        """Training draws no pictures to compare with, so replays are compared with each other."""
        if self._replays_exactly is not False:
            episode = min((part.episode for part in parts), key=len)
            count = LATER_REPLAYS if self._replays_exactly else FIRST_REPLAYS
            digests = self._player.runners.map([call_of(Runner.digest, episode)] * count)
            self._replays_exactly = are_alike(digests)
            if not self._replays_exactly:
                logger.warning(
                    "The env doesn't repeat itself from its seed, so clips for people are new "
                    "episodes, filmed as they are played. Drawing from self.np_random avoids that."
                )
        return self._replays_exactly

    def _play(self, count: int, *counters: int, is_solution: bool = False) -> list[Draft]:
        """New episodes, for when too few have ended or they can't be filmed afterwards."""
        if not count:
            return []
        drafts = self._player.play(
            count,
            *counters,
            clip_steps=self._settings.clip_steps,
            same_start=self._settings.shared_starts > 0 and not is_solution,
            epsilon_factor=_SOLUTION_EPSILONS if is_solution else 1,
        )
        if episodes := [clip for draft in drafts for clip in draft.clips]:
            self._player.add_to_replay({f"played-{counters}": episodes})
            self._past.add(episodes)
        return drafts

    def apply(self, queries: Mapping[str, Query], answers: Sequence[Answer], is_new: bool) -> None:
        started = time.perf_counter()
        if self.fitting.update(queries, answers, is_new):
            self._relabel()
            metrics = {"reward_model/refit_seconds": time.perf_counter() - started}
            if (accuracy := self.figures.held_out_accuracy) is not None:
                metrics["reward_model/held_out_accuracy"] = accuracy
            self._history.log(self._player.progress.env_steps, metrics)

    def _relabel(self) -> None:
        steps, scale = self._player.progress.online_steps, self.fitting.counters.largest_env_scale
        self._player.learners.all(Learner.set_reward_model, get_weights(self.model), scale, steps)
