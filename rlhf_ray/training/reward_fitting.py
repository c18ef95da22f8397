"""Fit the reward model to the answers, and keep score of how well it predicts them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import torch

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.data.steps import Steps
from rlhf_ray.data.table import steps_of
from rlhf_ray.dqn.network import get_weights
from rlhf_ray.envs.lockstep import standard_error
from rlhf_ray.envs.memory import with_memory
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.balance import Balance, Task, balance
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.selection import PastEpisodes, excerpts, marks_of
from rlhf_ray.feedback.trust import GROUPS, Trust
from rlhf_ray.feedback.verdict import PairCount
from rlhf_ray.rewards import augment
from rlhf_ray.rewards.build import build_reward_model
from rlhf_ray.rewards.model import RewardModel
from rlhf_ray.rewards.rankings import Ranking, Rankings, pair_accuracy
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter

_ACCURACY_WINDOW = 20  # answers
_FOLDS = 3
_MEMORY_RANKINGS = (9, 60)  # the fewest that can tell, and the most that are used
_MEMORY_LEAD = 2.0  # standard errors
_MEMORY_GAIN = 0.05  # in accuracy


@dataclass
class _Counters:
    rankings_fitted: int = 0
    task: Task = "met"
    largest_env_scale: float | None = None  # at which its reward is as large as the learned one
    held_out: list[list[int]] = field(default_factory=list)  # pairs right, of how many, by answer


class RewardFitting:
    def __init__(
        self, settings: RewardModelSettings, spaces: Spaces, device: str, past: PastEpisodes
    ) -> None:
        self._settings, self._spaces, self._past = settings, spaces, past
        on_gpu = device != "cpu" and torch.cuda.is_available()
        self._device = torch.device("cuda" if on_gpu else "cpu")
        self.model = build_reward_model(settings, spaces, self._device)
        self.counters, self.trust, self._rankings = _Counters(), Trust(), list[Ranking]()
        self._marks = cache(partial(marks_of, clip_steps=settings.clip_steps))
        self._has_lost_trust = False  # it isn't saved, so that checkpoints hold no names

    def forget(self) -> None:
        self.model = build_reward_model(self._settings, self._spaces, self._device)
        self.counters, self.trust = _Counters(task=self.counters.task), Trust()
        self._has_lost_trust = True

    @property
    def held_out(self) -> PairCount:
        """Recent answers, as the model predicted them before it had seen their clips."""
        recent = self.counters.held_out[-_ACCURACY_WINDOW:]
        return PairCount.total(PairCount.of_ranking(*each) for each in recent)

    def scores(self, clips: Sequence[Episode]) -> np.ndarray:
        """A row for each member."""
        return self.model.clip_scores(self._steps(self.model, clips)).cpu().numpy()

    def learned_returns(self, episodes: Sequence[Episode]) -> np.ndarray:
        clips = self._steps(self.model, episodes)
        return clips.sums(self.model.member_rewards(clips).mean(0)).cpu().numpy()

    def update(self, queries: Mapping[str, Query], answers: Sequence[Answer], is_new: bool) -> bool:
        """True if the model has changed."""
        counters, ranked = self.counters, [answer for answer in answers if answer.ranks]
        rankings = [Ranking(queries[each.query].clips, each.ranks or ()) for each in ranked]
        self._rankings, revised = rankings, {each.query for each in answers if each.revision}
        may_have_changed = revised and is_new
        if len(rankings) <= counters.rankings_fitted and not may_have_changed:
            self._by_trust(rankings, [answer.labeller for answer in ranked], turns=0)
            return False
        if not (shares := self._balance()).learned:
            self.model.scale.zero_()
            counters.largest_env_scale = None
            had_a_fit, counters.rankings_fitted = counters.rankings_fitted > 0, 0
            return had_a_fit
        # Every answer is scored before the model is fitted to it, bar the first few.
        if not counters.rankings_fitted:
            counters.held_out = []
            self.model.calibrate(self._steps(self.model, self._usual_episodes()))
            self._fit(rankings[: len(rankings) - len(rankings) // 3])
        fitted = revised | {answer.query for answer in ranked[: counters.rankings_fitted]}
        self._score_unseen(rankings[counters.rankings_fitted :], [queries[key] for key in fitted])
        if len(rankings) > counters.rankings_fitted or may_have_changed:
            self._fit(self._by_trust(rankings, [answer.labeller for answer in ranked]))
        self._rescale(shares)
        return True

    def note_task(self, task: Task) -> bool:
        """True if that changes the rewards."""
        before, self.counters.task = self.counters.task, task
        if before == task or not self.counters.rankings_fitted:
            return False
        if (shares := self._balance()).env_is_coarse:
            self._rescale(shares)
        return shares.env_is_coarse

    def _usual_episodes(self) -> list[Episode]:
        """A sample of what the replay holds."""
        latest = [clip for ranking in self._rankings[-2:] for clip in ranking.clips]
        return self._past.recent + self._past.demonstrations[:25] + latest

    def _rescale(self, shares: Balance) -> None:
        """A coarse env reward is first guided to its goal, and only then gives way to a style."""
        counters, usual = self.counters, self._usual_episodes()
        is_guide = shares.env_is_coarse and counters.task != "met"
        self.model.normalise(steps := self._steps(self.model, usual), is_guide)
        paid = float(np.linalg.norm(np.concatenate([episode.rewards for episode in usual])))
        counters.largest_env_scale = None
        if shares.env_is_coarse and paid and not is_guide:
            learned = float(self.model.member_rewards(steps).mean(0).norm())
            counters.largest_env_scale = learned / paid or None
        self.model.scale.mul_(0 if is_guide and counters.task == "stuck" else shares.learned)

    def _balance(self) -> Balance:
        if not self._settings.adds_to_env_reward:
            return Balance(learned=float(bool(self._rankings)))
        returns = [[clip.total_reward for clip in each.clips] for each in self._rankings]
        return balance(returns, [each.ranks for each in self._rankings])

    def would_memory_help(self) -> bool:
        """Whether it predicts left-out answers much better, by cross-validation."""
        spaces, rankings = self._spaces, self._rankings[-_MEMORY_RANKINGS[1] :]
        if (
            spaces.memory
            or spaces.has_pictures
            or self.counters.rankings_fitted < _MEMORY_RANKINGS[0]
        ):
            return False
        right = []
        for each in (spaces, replace(spaces, memory=True)):
            seen = [
                r._replace(clips=tuple(with_memory(c, each) for c in r.clips)) for r in rankings
            ]
            model = build_reward_model(
                self._settings.replace(reward_model="auto"), each, self._device
            )
            model.calibrate(self._steps(model, [clip for r in seen for clip in r.clips]))
            counts = []
            for fold in range(_FOLDS):
                rest = [r for number, r in enumerate(seen) if number % _FOLDS != fold]
                counts += self._predicted(model, rest, seen[fold::_FOLDS])
            right.append([count.share or 0.0 for count in counts])
        gains = np.subtract(right[1], right[0]).tolist()
        return bool(np.mean(gains) > max(_MEMORY_GAIN, _MEMORY_LEAD * standard_error(gains)))

    def _by_trust(self, rankings: list[Ranking], by: list[str], turns: int = 1) -> list[Ranking]:
        given = list(zip(rankings, by, strict=True))
        if self._has_lost_trust and self.counters.rankings_fitted:
            self._has_lost_trust, turns = False, GROUPS
        for group in filter(None, (self.trust.next_group(by) for _ in range(turns))):
            own = [ranking for ranking, name in given if name in group]
            others, names = zip(*(each for each in given if each[1] not in group), strict=True)
            counts = list(
                zip(self._predicted(copy.deepcopy(self.model), own, others), names, strict=True)
            )
            for name in set(names):
                self.trust.note(name, (count for count, whose in counts if whose == name))
        trust = self.trust.by_labeller()
        return [ranking._replace(weight=trust.get(name, 1.0)) for ranking, name in given]

    def _predicted(
        self, model: RewardModel, fitted: Sequence[Ranking], tested: Sequence[Ranking]
    ) -> list[PairCount]:
        gather = partial(self._steps, model)
        model.fit(Rankings(fitted, gather), self._settings.rng("trial fit", len(fitted)))
        unseen = Rankings(tested, gather)
        scores = model.clip_scores(unseen.clips).mean(0)[unseen.clip_numbers].tolist()
        pairs = zip(scores, tested, strict=True)
        return [PairCount.of_ranking(*pair_accuracy(row, ranking.ranks)) for row, ranking in pairs]

    def _score_unseen(self, rankings: Sequence[Ranking], fitted: Sequence[Query]) -> None:
        """Queries share clips, and only pairs of which the model has seen neither are held out."""
        seen = {mark for query in fitted for clip in query.clips for mark in self._marks(clip)}
        for ranking in rankings:
            unseen = [i for i, c in enumerate(ranking.clips) if seen.isdisjoint(self._marks(c))]
            if len(unseen) > 1:
                scores = self.scores([ranking.clips[i] for i in unseen]).mean(axis=0).tolist()
                right, pairs = pair_accuracy(scores, [ranking.ranks[i] for i in unseen])
                self.counters.held_out.append([right, pairs])

    def _fit(self, given: list[Ranking]) -> None:
        settings, past = self._settings, self._past
        rng = settings.rng("reward fit", len(given))
        rankings = list(given)
        if settings.surf:
            parts = excerpts(past.archive + past.demonstrations, settings.clip_steps, rng)
            unlabelled, rankings = [part.clip for part in parts], augment.cropped(given, rng)
            if self.counters.rankings_fitted and unlabelled:
                scores = self.scores(unlabelled)
                rankings += augment.pseudo_labelled(unlabelled, scores, len(given), rng)
        if settings.prefer_demos:
            rankings += augment.demonstrations_preferred(past.demonstrations, past.early, rng)
        self.model.fit(Rankings(rankings, partial(self._steps, self.model)), rng)
        self.counters.rankings_fitted = len(given)

    def _steps(self, model: RewardModel, episodes: Sequence[Episode]) -> Steps:
        return steps_of(episodes, model.spaces, self._device)

    def save(self, writer: CheckpointWriter) -> None:
        writer.add_counters(self.counters)
        writer.add_arrays("reward-model", get_weights(self.model))

    def load(self, reader: CheckpointReader) -> None:
        reader.fill(self.counters)
        self._has_lost_trust = self.counters.rankings_fitted > 0
        saved = reader.arrays("reward-model")
        self.model = build_reward_model(self._settings, self._spaces, self._device, saved)
