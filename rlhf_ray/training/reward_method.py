"""Learning the reward: ask about episodes already played, refit, and relabel the replay."""

import time
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from rlhf_ray.dqn.network import get_weights
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.reward import augment
from rlhf_ray.feedback.reward.build import build_reward_model
from rlhf_ray.feedback.reward.rankings import Clips, Ranking, Rankings, pair_accuracy
from rlhf_ray.feedback.selection import EpisodePool, Excerpt, choose_queries, excerpts
from rlhf_ray.training.stage import Draft, Stage

_ACCURACY_WINDOW = 20  # answers


class RewardMethod:
    """The model is fitted here, once, and sent to every learner."""

    def __init__(self, stage: Stage, device: torch.device) -> None:
        self._stage, self._config, self._device = stage, stage.config, device
        self.model = build_reward_model(stage.config, stage.spaces, device)
        self.pool = EpisodePool()
        self.finalist_episodes: list[Episode] = []  # when set, queries are about these

    @property
    def is_fitted(self) -> bool:
        return self._stage.progress.rankings_fitted > 0

    @property
    def held_out_accuracy(self) -> float | None:
        """The share of pairs in recent answers that the model got right before seeing them."""
        right, total = np.sum([[0, 0], *self._stage.progress.held_out[-_ACCURACY_WINDOW:]], axis=0)
        return float(right / total) if total else None

    def learned_returns(self, episodes: Sequence[Episode]) -> np.ndarray:
        clips = self._clips(episodes)
        return clips.sums(self.model.member_rewards(clips.table, clips.rows).mean(0)).cpu().numpy()

    def draft(self, intervention: int, count: int, known: Mapping[str, Query]) -> list[Draft]:
        config, stage = self._config, self._stage
        rng = config.rng("selection", intervention, len(known))
        episodes = self.finalist_episodes or self.pool.candidates(config.query_selection, rng)
        if stage.needs_videos:
            episodes = [episode for episode in episodes if episode.seed is not None]
        if len(episodes) < config.clips_per_query + (count > 1):
            return self._play(count, intervention, len(known))
        parts = excerpts(episodes, config.clip_steps, rng)
        clips = [part.clip for part in parts]
        is_informed = self.is_fitted and config.query_selection == "disagreement"
        scores = self._scores(clips) if is_informed else None
        asked = [query.clips for query in known.values()]
        chosen = choose_queries(clips, scores, asked, (count, config.clips_per_query), rng)
        videos = self._film({i: parts[i] for query in chosen for i in query})
        drafts = [
            Draft(tuple(clips[i] for i in query), tuple(videos[i] for i in query if i in videos))
            for query in chosen
            if not stage.needs_videos or all(i in videos for i in query)
        ]
        return drafts + self._play(count - len(drafts), intervention, len(known))

    def _film(self, parts: Mapping[int, Excerpt]) -> dict[int, bytes]:
        """The videos of those that the env can play again exactly."""
        if not self._stage.needs_videos:
            return {}
        videos = self._stage.runners.map("film", [vars(part) for part in parts.values()])
        return {i: video for i, video in zip(parts, videos, strict=True) if video}

    def _play(self, count: int, *counters: int) -> list[Draft]:
        """New episodes, for when too few have ended or they can't be filmed afterwards."""
        stage = self._stage
        drafts = stage.play(count, *counters) if count else []
        if episodes := [clip for draft in drafts for clip in draft.clips]:
            stage.learners.all("add_ranked", {f"played-{counters}": stage.segments(episodes)})
            stage.progress.env_steps += sum(map(len, episodes))
            for episode in episodes:
                self.pool.add(episode, self._config)
        return drafts

    def apply(self, queries: Mapping[str, Query], answers: Sequence[Answer]) -> None:
        progress, started = self._stage.progress, time.perf_counter()
        given = [
            (answer.query, answer.labeller, answer.ranks) for answer in answers if answer.ranks
        ]
        rankings = [Ranking(queries[key].clips, ranks) for key, _, ranks in given]
        if len(rankings) <= progress.rankings_fitted:
            return
        # Every answer is scored before the model is fitted to it, bar the first few.
        if not self.is_fitted:
            self.model.calibrate(self._clips(self._usual_episodes(rankings)))
            self._fit(rankings[: len(rankings) - len(rankings) // 3])
        seen = {key for key, _, _ in given[: progress.rankings_fitted]}
        for (key, _, _), ranking in list(zip(given, rankings, strict=True))[
            progress.rankings_fitted :
        ]:
            if key not in seen:
                scores = self._scores(ranking.clips).mean(axis=0).tolist()
                progress.held_out.append(list(pair_accuracy(scores, ranking.ranks)))
        if len(rankings) > progress.rankings_fitted:
            self._fit(rankings)
        self.model.normalise(self._clips(self._usual_episodes(rankings)))
        self.broadcast()
        metrics = {"reward_model/refit_seconds": time.perf_counter() - started}
        if (accuracy := self.held_out_accuracy) is not None:
            metrics["reward_model/held_out_accuracy"] = accuracy
        self._stage.outbox.log(progress.env_steps, metrics)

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
