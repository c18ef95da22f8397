"""Learning the reward: ask about episodes already played, refit, and relabel the replay."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import cycle

import numpy as np
import torch

from rlhf_ray.dqn.network import get_weights
from rlhf_ray.envs.lockstep import evaluation_seeds
from rlhf_ray.envs.video import FIRST_REPLAYS, LATER_REPLAYS, are_alike
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import Answer, Query, count_given
from rlhf_ray.feedback.reward import augment
from rlhf_ray.feedback.reward.build import build_reward_model
from rlhf_ray.feedback.reward.rankings import Clips, Ranking, Rankings, pair_accuracy
from rlhf_ray.feedback.selection import (
    RECENT,
    EpisodePool,
    Excerpt,
    choose_queries,
    excerpts,
    traces,
)
from rlhf_ray.training.progress import Snapshot
from rlhf_ray.training.runner import PlayJob
from rlhf_ray.training.stage import Draft, Stage

_ACCURACY_WINDOW = 20  # answers

logger = logging.getLogger(__name__)


class RewardMethod:
    """The model is fitted here, once, and sent to every learner."""

    def __init__(self, stage: Stage, device: torch.device) -> None:
        self._stage, self._config, self._device = stage, stage.config, device
        self.model = build_reward_model(stage.config, stage.spaces, device)
        self.pool = EpisodePool()
        # When there are any, queries are about their episodes.
        self.finalists: dict[Snapshot, list[Episode]] = {}
        self._replays_exactly: bool | None = None
        self._traces = cache(partial(traces, is_excerpt=stage.config.clip_steps is not None))

    @property
    def is_fitted(self) -> bool:
        return self._stage.progress.rankings_fitted > 0

    @property
    def held_out_accuracy(self) -> float | None:
        """The share of pairs in recent answers that the model got right before seeing the clips."""
        right, total = np.sum([[0, 0], *self._stage.progress.held_out[-_ACCURACY_WINDOW:]], axis=0)
        return float(right / total) if total else None

    def learned_returns(self, episodes: Sequence[Episode]) -> np.ndarray:
        clips = self._clips(episodes)
        return clips.sums(self.model.member_rewards(clips.table, clips.rows).mean(0)).cpu().numpy()

    @property
    def steps_per_query(self) -> float:
        if self._replays_exactly is not False:
            return 0
        length = min(self._stage.usual_length, self._config.clip_steps or math.inf)
        return self._config.clips_per_query * length

    def draft(self, intervention: int, count: int, known: Mapping[str, Query]) -> list[Draft]:
        size, counters = self._config.clips_per_query, (intervention, len(known))
        asked = [query.clips for query in known.values()]
        rng = self._config.rng("selection", *counters)
        drafts: list[Draft] = []
        if len(episodes := self._candidates(rng)) < size + (count > 1):
            # No more than fill the pool: the rest can be made of those, at no cost in steps.
            drafts = self._play(min(count, math.ceil(RECENT / size)), *counters)
            episodes, asked = self._candidates(rng), asked + [draft.clips for draft in drafts]
        if len(drafts) < count and len(episodes) >= size:
            drafts += self._select(episodes, count - len(drafts), asked, rng)
        return drafts + self._play(count - len(drafts), *counters, len(drafts))

    def _candidates(self, rng: np.random.Generator) -> list[Episode]:
        episodes = [episode for played in self.finalists.values() for episode in played]
        episodes = episodes or self.pool.candidates(self._config.query_selection, rng)
        return [each for each in episodes if each.seed is not None or not self._stage.needs_videos]

    def _select(
        self,
        episodes: Sequence[Episode],
        count: int,
        asked: Sequence[Sequence[Episode]],
        rng: np.random.Generator,
    ) -> list[Draft]:
        """Queries about past episodes. People get those that can be filmed again."""
        config, stage = self._config, self._stage
        parts = excerpts(episodes, config.clip_steps, rng)
        clips = [part.clip for part in parts]
        is_informed = self.is_fitted and config.query_selection == "disagreement"
        scores = self._scores(clips) if is_informed else None
        chosen = choose_queries(clips, scores, asked, (count, config.clips_per_query), rng)
        videos = self._film({i: parts[i] for query in chosen for i in query})
        return [
            Draft(tuple(clips[i] for i in query), tuple(videos[i] for i in query if i in videos))
            for query in chosen
            if not stage.needs_videos or all(i in videos for i in query)
        ]

    def _film(self, parts: Mapping[int, Excerpt]) -> dict[int, bytes]:
        """The videos of those that the env can play again exactly."""
        if not self._stage.needs_videos or not self._check_replays(list(parts.values())):
            return {}
        videos = self._stage.runners.map("film", [vars(part) for part in parts.values()])
        return {i: video for i, video in zip(parts, videos, strict=True) if video}

    def _check_replays(self, parts: Sequence[Excerpt]) -> bool:
        """Training draws no pictures to compare with, so replays are compared with each other."""
        if self._replays_exactly is not False:
            episode = min((part.episode for part in parts), key=len)
            count = LATER_REPLAYS if self._replays_exactly else FIRST_REPLAYS
            digests = self._stage.runners.map("digest", [{"episode": episode}] * count)
            self._replays_exactly = are_alike(digests)
            if not self._replays_exactly:
                logger.warning(
                    "The env doesn't repeat itself from its seed, so clips for people are new "
                    "episodes, filmed as they are played. Drawing from self.np_random avoids that."
                )
        return self._replays_exactly

    def _play(self, count: int, *counters: int) -> list[Draft]:
        """New episodes, for when too few have ended or they can't be filmed afterwards."""
        stage, config = self._stage, self._config
        if not count:
            return []
        if self.finalists:  # like the finalists' other episodes, these are evaluation
            seeds = evaluation_seeds(config, "last", counters[0], count * config.clips_per_query)
            jobs = [PlayJob(seed, 0.0, config.clip_steps, stage.needs_videos) for seed in seeds]
            players = cycle(snapshot.weights for snapshot in self.finalists)
            return stage.play_jobs(list(zip(players, jobs, strict=False)))
        drafts = stage.play(count, *counters, clip_steps=config.clip_steps)
        if episodes := [clip for draft in drafts for clip in draft.clips]:
            stage.learners.all("add_ranked", {f"played-{counters}": stage.segments(episodes)})
            stage.progress.env_steps += sum(map(len, episodes))
            for episode in episodes:
                self.pool.add(episode, config)
        return drafts

    def apply(self, queries: Mapping[str, Query], answers: Sequence[Answer]) -> None:
        progress, started = self._stage.progress, time.perf_counter()
        ranked = [answer for answer in answers if answer.ranks]
        rankings = [Ranking(queries[each.query].clips, each.ranks) for each in ranked if each.ranks]
        revised = {answer.query for answer in answers if answer.revision}
        may_have_changed = revised and count_given(answers) > progress.answers_applied
        if len(rankings) <= progress.rankings_fitted and not may_have_changed:
            return
        if not rankings:  # "can't tell" has replaced them all
            self.model.scale.zero_()
            progress.rankings_fitted = 0
            self.broadcast()
            return
        # Every answer is scored before the model is fitted to it, bar the first few.
        if not self.is_fitted:
            self.model.calibrate(self._clips(self._usual_episodes(rankings)))
            self._fit(rankings[: len(rankings) - len(rankings) // 3])
        fitted = revised | {answer.query for answer in ranked[: progress.rankings_fitted]}
        self._score_unseen(rankings[progress.rankings_fitted :], [queries[key] for key in fitted])
        if len(rankings) > progress.rankings_fitted or may_have_changed:
            self._fit(rankings)
        self.model.normalise(self._clips(self._usual_episodes(rankings)))
        self.broadcast()
        metrics = {"reward_model/refit_seconds": time.perf_counter() - started}
        if (accuracy := self.held_out_accuracy) is not None:
            metrics["reward_model/held_out_accuracy"] = accuracy
        self._stage.outbox.log(progress.env_steps, metrics)

    def _score_unseen(self, rankings: Sequence[Ranking], fitted: Sequence[Query]) -> None:
        """Queries share clips, and only pairs of which the model has seen neither are held out."""
        seen = {trace for query in fitted for clip in query.clips for trace in self._traces(clip)}
        for ranking in rankings:
            unseen = [i for i, c in enumerate(ranking.clips) if seen.isdisjoint(self._traces(c))]
            if len(unseen) > 1:
                scores = self._scores([ranking.clips[i] for i in unseen]).mean(axis=0).tolist()
                right, pairs = pair_accuracy(scores, [ranking.ranks[i] for i in unseen])
                self._stage.progress.held_out.append([right, pairs])

    def broadcast(self) -> None:
        steps = self._stage.progress.online_steps
        self._stage.learners.all("set_reward_model", get_weights(self.model), steps)

    def _fit(self, given: list[Ranking]) -> None:
        config, pool = self._config, self.pool
        rng = config.rng("reward fit", len(given))
        rankings = list(given)
        if config.surf:
            unlabelled = [
                e.clip for e in excerpts(pool.archive + pool.demonstrations, config.clip_steps, rng)
            ]
            rankings = augment.cropped(given, rng)
            if self.is_fitted and unlabelled:
                rankings += augment.pseudo_labelled(
                    unlabelled, self._scores(unlabelled), len(given), rng
                )
        if config.prefer_demos:
            rankings += augment.demonstrations_preferred(pool.demonstrations, pool.early, rng)
        self.model.fit(Rankings(rankings, self._stage.spaces, self._device), rng)
        self._stage.progress.rankings_fitted = len(given)

    def _usual_episodes(self, rankings: Sequence[Ranking]) -> list[Episode]:
        """A sample of what the replay holds."""
        ranked = [clip for ranking in rankings[-2:] for clip in ranking.clips]
        return self.pool.recent + self.pool.demonstrations[:25] + ranked

    def _scores(self, clips: Sequence[Episode]) -> np.ndarray:
        return self.model.clip_scores(self._clips(clips)).cpu().numpy()

    def _clips(self, episodes: Sequence[Episode]) -> Clips:
        return Clips(episodes, self._stage.spaces, self._device)
