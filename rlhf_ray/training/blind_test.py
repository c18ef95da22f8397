"""The last queries: the policy to be delivered, unnamed, among the policies that came before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.dqn.network import Weights
from rlhf_ray.envs.lockstep import evaluation_seeds
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.verdict import PairCount
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.clip_player import ClipPlayer, Draft
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.progress import Snapshot
from rlhf_ray.training.runner import PlayJob


@dataclass
class _Counters:
    judged_at: int | None = None  # the env step of the policy
    queries_before: int = 0  # in the store
    queries_judging: int = 0


class BlindTest:
    def __init__(self, settings: RewardModelSettings, player: ClipPlayer) -> None:
        self._settings, self._player, self._counters = settings, player, _Counters()
        self._untaught: Weights | None = None

    @property
    def judged_at(self) -> int | None:
        return self._counters.judged_at

    def keep_untaught_policy(self) -> None:
        self._untaught = self._untaught or self._player.learners.one(Learner.policy_weights)

    def propose(self, chosen: Snapshot, count: int, known: int) -> list[Draft]:
        """Both sides play from the same starts. Like other evaluation, it costs no env steps."""
        settings, size = self._settings, self._settings.clips_per_query
        self.keep_untaught_policy()
        assert self._untaught
        self._counters = _Counters(chosen.env_steps, known, count)
        # With no head start, play began at random.
        epsilons = cycle([0.0] if settings.has_head_start else [1.0, 0.0])
        job = partial(PlayJob, limit=settings.clip_steps, film=self._player.needs_videos)
        jobs = []
        for number in range(known, known + count):
            seeds = evaluation_seeds(settings, "blind test", number, _favourites(size))
            jobs += [(chosen.weights, job(seed, 0.0)) for seed in seeds]
            jobs += [(self._untaught, job(seed, next(epsilons))) for seed in seeds[: size // 2]]
        return self._player.play_jobs(jobs)

    def result(
        self, keys: Sequence[str], answers: Sequence[Answer], trust: Mapping[str, float]
    ) -> PairCount:
        """`keys` are all the store's, oldest first."""
        judging = keys[self._counters.queries_before :][: self._counters.queries_judging]
        return PairCount.total(
            PairCount.of_sides(ranks, _favourites(len(ranks))).weighted(trust.get(a.labeller, 1))
            for a in answers
            if (ranks := a.ranks) and a.query in judging
        )

    def forget(self) -> None:
        self._counters = _Counters()

    def save(self, writer: CheckpointWriter) -> None:
        writer.add_counters(self._counters)
        writer.values["has_untaught_policy"] = bool(self._untaught)
        if self._untaught:
            writer.add_arrays("untaught-policy", self._untaught)

    def load(self, reader: CheckpointReader) -> None:
        reader.fill(self._counters)
        if reader.values.get("has_untaught_policy"):
            self._untaught = reader.arrays("untaught-policy")


def _favourites(clips: int) -> int:
    return clips - clips // 2
