"""What the feedback methods work with."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from rlhf_ray.config import Config
from rlhf_ray.dqn.network import Weights
from rlhf_ray.dqn.table import Segment
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.training.learners import Learners
from rlhf_ray.training.progress import Outbox, Progress
from rlhf_ray.training.runner import PlayJob
from rlhf_ray.training.runner_pool import RunnerPool

_LONG_EPISODE = 10  # times the usual length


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

    @property
    def usual_length(self) -> float:
        """Of an episode. Until one has ended, the least that it can be."""
        lengths, progress = self.progress.recent_lengths, self.progress
        return (
            sum(lengths) / len(lengths) if lengths else progress.online_steps / self.config.num_envs
        )

    def play(self, count: int, *counters: int, clip_steps: int | None = None) -> list[Draft]:
        """New episodes at varied epsilons, for as many of `count` queries as there is room for."""
        config, size = self.config, self.config.clips_per_query
        seeds = config.rng("ranked episodes", *counters).integers(2**31, size=count * size).tolist()
        weights, longest = self.learners.one("policy_weights"), clip_steps or config.steps
        drafts: list[Draft] = []
        steps_left = config.steps - self.progress.env_steps
        while seeds and steps_left // size >= max(1, usual := min(self.usual_length, longest)):
            # Together, as many as will fit even if they run long, so that none is cut short.
            at_once = max(1, int(steps_left / (size * _LONG_EPISODE * usual))) if usual else 1
            wave, seeds = seeds[: at_once * size], seeds[at_once * size :]
            limit = min(longest, steps_left // len(wave))
            epsilons = cycle(config.clip_epsilons())
            jobs = [PlayJob(seed, next(epsilons), limit, self.needs_videos) for seed in wave]
            played = self.play_jobs([(weights, job) for job in jobs])
            lengths = [len(clip) for draft in played for clip in draft.clips]
            if not clip_steps:
                self.progress.note_lengths(lengths)
            drafts, steps_left = drafts + played, steps_left - sum(lengths)
        return drafts

    def play_jobs(self, jobs: Sequence[tuple[Weights, PlayJob]]) -> list[Draft]:
        """A query of each `clips_per_query` jobs."""
        size, calls = self.config.clips_per_query, [{"weights": w, "job": job} for w, job in jobs]
        episodes, videos = zip(*self.runners.map("play", calls), strict=True)
        return [
            Draft(episodes[i : i + size], videos[i : i + size] if self.needs_videos else ())
            for i in range(0, len(jobs), size)
        ]

    def segments(self, episodes: Sequence[Episode]) -> list[Segment]:
        return [Segment.of(episode, self.spaces.history) for episode in episodes]
