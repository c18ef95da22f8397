"""Learning the reward: ask about episodes already played, refit, and relabel the replay."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import cycle

import numpy as np
import torch

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.data.table import steps_of
from rlhf_ray.dqn.network import get_weights, set_weights
from rlhf_ray.envs.lockstep import evaluation_seeds
from rlhf_ray.envs.video import FIRST_REPLAYS, LATER_REPLAYS, are_alike
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.selection import (
    RECENT,
    Excerpt,
    PastEpisodes,
    choose_queries,
    excerpts,
    marks_of,
)
from rlhf_ray.rewards import augment
from rlhf_ray.rewards.build import build_reward_model
from rlhf_ray.rewards.model import RewardModel
from rlhf_ray.rewards.rankings import Ranking, Rankings, pair_accuracy
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.calls import call_of
from rlhf_ray.training.clip_player import ClipPlayer, Draft
from rlhf_ray.training.finalists import Finalists, Played
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.method import FeedbackMethod, RewardFigures
from rlhf_ray.training.progress import RECENT_EPISODES, History, Snapshot
from rlhf_ray.training.runner import PlayJob, Runner

_ACCURACY_WINDOW = 20  # answers

logger = logging.getLogger(__name__)


@dataclass
class _Counters:
    rankings_fitted: int = 0
    held_out: list[list[int]] = field(default_factory=list)  # pairs right, of how many, by answer
    learned_return: float | None = None


class RewardModelMethod(FeedbackMethod):
    """The model is fitted here, once, and sent to every learner."""

    model: RewardModel

    def __init__(
        self, settings: RewardModelSettings, player: ClipPlayer, history: History, device: str
    ) -> None:
        self._settings, self._player, self._history = settings, player, history
        spaces, on_gpu = player.learners.spaces, device != "cpu" and torch.cuda.is_available()
        self.model = build_reward_model(settings, spaces, torch.device("cuda" if on_gpu else "cpu"))
        self._clips = partial(steps_of, spaces=spaces, device=self.model.scale.device)
        self._past, self._counters = PastEpisodes(settings), _Counters()
        self._finalists = Finalists(settings, player.runners, self.learned_returns)
        self._replays_exactly: bool | None = None
        self._marks = cache(partial(marks_of, is_excerpt=settings.clip_steps is not None))

    @property
    def figures(self) -> RewardFigures:
        counters = self._counters
        right, total = np.sum([[0, 0], *counters.held_out[-_ACCURACY_WINDOW:]], axis=0)
        accuracy = float(right / total) if total else None
        return RewardFigures(counters.rankings_fitted, accuracy, counters.learned_return)

    def learned_returns(self, episodes: Sequence[Episode]) -> np.ndarray:
        clips = self._clips(episodes)
        return clips.sums(self.model.member_rewards(clips).mean(0)).cpu().numpy()

    def observe(self, episodes: Sequence[Episode], *, are_demonstrations: bool = False) -> None:
        (self._past.add_demonstrations if are_demonstrations else self._past.add)(episodes)

    def observe_policy(self, snapshot: Snapshot) -> None:
        if not self._settings.uses_env_reward:
            self._finalists.add(snapshot)

    def choose_policy(self) -> Snapshot | None:
        return next(iter(self._finalists.leaders()), None)

    def forget_last_policy(self) -> None:
        self._finalists.forget_last()

    def metrics(self) -> dict[str, float]:
        if not (self._counters.rankings_fitted and self._past.recent):
            return {}
        learned = self.learned_returns(self._past.recent[-RECENT_EPISODES // 2 :])
        self._counters.learned_return = mean = float(learned.mean())
        return {"train/learned_return": mean}

    def save(self, writer: CheckpointWriter) -> None:
        writer.add_counters(self._counters)
        writer.add_arrays("reward-model", get_weights(self.model))
        self._past.save(writer)
        self._finalists.save(writer)

    def load(self, reader: CheckpointReader) -> None:
        reader.fill(self._counters)
        set_weights(self.model, reader.arrays("reward-model"))
        self._past.load(reader)
        self._finalists.load(reader)
        if self._counters.rankings_fitted:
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
        size, counters = self._settings.clips_per_query, (intervention, len(known))
        finalists = self._finalists.leaders() if is_last else {}
        asked = [query.clips for query in known.values()]
        rng = self._settings.rng("selection", *counters)
        drafts: list[Draft] = []
        if len(episodes := self._candidates(finalists, rng)) < size + (count > 1):
            # No more than are kept: the rest can be made of those, at no cost in steps.
            drafts = self._play(finalists, min(count, math.ceil(RECENT / size)), *counters)
            episodes, asked = self._candidates(finalists, rng), asked + [d.clips for d in drafts]
        if len(drafts) < count and len(episodes) >= size:
            drafts += self._select(episodes, count - len(drafts), asked, rng)
        return drafts + self._play(finalists, count - len(drafts), *counters, len(drafts))

    def _candidates(self, finalists: Played, rng: np.random.Generator) -> list[Episode]:
        episodes = [episode for played in finalists.values() for episode in played]
        episodes = episodes or self._past.candidates(rng)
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
        clips = [part.clip for part in parts]
        is_informed = self._counters.rankings_fitted and settings.query_selection == "disagreement"
        scores = self._scores(clips) if is_informed else None
        chosen = choose_queries(clips, scores, asked, (count, settings.clips_per_query), rng)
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
        videos = self._player.runners.map([call_of(Runner.film, part) for part in parts.values()])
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

    def _play(self, finalists: Played, count: int, *counters: int) -> list[Draft]:
        """New episodes, for when too few have ended or they can't be filmed afterwards."""
        player, settings = self._player, self._settings
        if not count:
            return []
        if finalists:  # like the finalists' other episodes, these are evaluation
            seeds = evaluation_seeds(
                settings, "last", counters[0], count * settings.clips_per_query
            )
            jobs = [PlayJob(seed, 0.0, settings.clip_steps, player.needs_videos) for seed in seeds]
            players = cycle(snapshot.weights for snapshot in finalists)
            return player.play_jobs(list(zip(players, jobs, strict=False)))
        drafts = player.play(count, *counters, clip_steps=settings.clip_steps)
        if episodes := [clip for draft in drafts for clip in draft.clips]:
            player.add_to_replay({f"played-{counters}": episodes})
            self._past.add(episodes)
        return drafts

    def apply(self, queries: Mapping[str, Query], answers: Sequence[Answer], is_new: bool) -> None:
        counters, started = self._counters, time.perf_counter()
        ranked = [answer for answer in answers if answer.ranks]
        rankings = [Ranking(queries[each.query].clips, each.ranks) for each in ranked if each.ranks]
        revised = {answer.query for answer in answers if answer.revision}
        may_have_changed = revised and is_new
        if len(rankings) <= counters.rankings_fitted and not may_have_changed:
            return
        if not rankings:  # "can't tell" has replaced them all
            self.model.scale.zero_()
            counters.rankings_fitted = 0
            self._relabel()
            return
        # Every answer is scored before the model is fitted to it, bar the first few.
        if not self._counters.rankings_fitted:
            self.model.calibrate(self._clips(self._usual_episodes(rankings)))
            self._fit(rankings[: len(rankings) - len(rankings) // 3])
        fitted = revised | {answer.query for answer in ranked[: counters.rankings_fitted]}
        self._score_unseen(rankings[counters.rankings_fitted :], [queries[key] for key in fitted])
        if len(rankings) > counters.rankings_fitted or may_have_changed:
            self._fit(rankings)
        self.model.normalise(self._clips(self._usual_episodes(rankings)))
        self._relabel()
        metrics = {"reward_model/refit_seconds": time.perf_counter() - started}
        if (accuracy := self.figures.held_out_accuracy) is not None:
            metrics["reward_model/held_out_accuracy"] = accuracy
        self._history.log(self._player.progress.env_steps, metrics)

    def _score_unseen(self, rankings: Sequence[Ranking], fitted: Sequence[Query]) -> None:
        """Queries share clips, and only pairs of which the model has seen neither are held out."""
        seen = {mark for query in fitted for clip in query.clips for mark in self._marks(clip)}
        for ranking in rankings:
            unseen = [i for i, c in enumerate(ranking.clips) if seen.isdisjoint(self._marks(c))]
            if len(unseen) > 1:
                scores = self._scores([ranking.clips[i] for i in unseen]).mean(axis=0).tolist()
                right, pairs = pair_accuracy(scores, [ranking.ranks[i] for i in unseen])
                self._counters.held_out.append([right, pairs])

    def _relabel(self) -> None:
        steps = self._player.progress.online_steps
        self._player.learners.all(Learner.set_reward_model, get_weights(self.model), steps)

    def _fit(self, given: list[Ranking]) -> None:
        settings, past = self._settings, self._past
        rng = settings.rng("reward fit", len(given))
        rankings = list(given)
        if settings.surf:
            unlabelled = [
                e.clip
                for e in excerpts(past.archive + past.demonstrations, settings.clip_steps, rng)
            ]
            rankings = augment.cropped(given, rng)
            if self._counters.rankings_fitted and unlabelled:
                rankings += augment.pseudo_labelled(
                    unlabelled, self._scores(unlabelled), len(given), rng
                )
        if settings.prefer_demos:
            rankings += augment.demonstrations_preferred(past.demonstrations, past.early, rng)
        self.model.fit(Rankings(rankings, self._clips), rng)
        self._counters.rankings_fitted = len(given)

    def _usual_episodes(self, rankings: Sequence[Ranking]) -> list[Episode]:
        """A sample of what the replay holds."""
        ranked = [clip for ranking in rankings[-2:] for clip in ranking.clips]
        return self._past.recent + self._past.demonstrations[:25] + ranked

    def _scores(self, clips: Sequence[Episode]) -> np.ndarray:
        return self.model.clip_scores(self._clips(clips)).cpu().numpy()
