"""What the feedback methods work with."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlhf_ray.config import Config
from rlhf_ray.dqn.table import Segment
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.training.learners import Learners
from rlhf_ray.training.progress import Outbox, Progress
from rlhf_ray.training.runner import PlayJob
from rlhf_ray.training.runner_pool import RunnerPool


@dataclass(frozen=True)
class Draft:
    """The clips of a query, with their videos if the teacher watches any."""

    clips: tuple[Episode, ...]
    videos: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class Stage:
    config: Config
    spaces: Spaces
    runners: RunnerPool
    learners: Learners
    progress: Progress
    outbox: Outbox
    needs_videos: bool

    def play(self, count: int, *counters: int) -> list[Draft]:
        """New episodes for `count` queries, at varied epsilons, cut to fit the step budget."""
        config, size = self.config, self.config.clips_per_query
        limit = (config.steps - self.progress.env_steps) // (count * size)
        if limit < 1:
            return []
        seeds = config.rng("ranked episodes", *counters).integers(2**31, size=count * size).tolist()
        weights = self.learners.one("policy_weights")
        jobs = [
            {"weights": weights, "job": PlayJob(seed, epsilon, limit, self.needs_videos)}
            for seed, epsilon in zip(seeds, config.clip_epsilons() * count, strict=True)
        ]
        episodes, videos = zip(*self.runners.map("play", jobs), strict=True)
        return [
            Draft(episodes[i : i + size], videos[i : i + size] if self.needs_videos else ())
            for i in range(0, len(jobs), size)
        ]

    def segments(self, episodes: Sequence[Episode]) -> list[Segment]:
        return [Segment.of(episode, self.spaces.history) for episode in episodes]
