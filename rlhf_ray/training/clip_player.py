"""Play new episodes for queries, within the budget of steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from rlhf_ray.config.feedback import FeedbackSettings
from rlhf_ray.data.steps import segments_of
from rlhf_ray.dqn.network import Weights
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import IMPORTED_PREFIX
from rlhf_ray.training.calls import call_of
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.learners import Learners
from rlhf_ray.training.progress import Progress
from rlhf_ray.training.rollouts import Runners
from rlhf_ray.training.runner import PlayJob, Runner

_LONG_EPISODE = 10  # times the usual length


@dataclass(frozen=True)
class Draft:
    """The clips of a query, with their videos if the teacher watches any."""

    clips: tuple[Episode, ...]
    videos: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class ClipPlayer:
    settings: FeedbackSettings
    num_envs: int
    learners: Learners
    runners: Runners
    progress: Progress
    needs_videos: bool

    @property
    def usual_length(self) -> float:
        """Of an episode. Until one has ended, the least that it can be."""
        lengths, progress = self.progress.recent_lengths, self.progress
        return sum(lengths) / len(lengths) if lengths else progress.online_steps / self.num_envs

    def play(
        self,
        count: int,
        *counters: int,
        clip_steps: int | None = None,
        same_start: bool = False,
        epsilon_factor: float = 1,
    ) -> list[Draft]:
        """New episodes at varied epsilons, for as many of `count` queries as there is room for."""
        settings, size = self.settings, self.settings.clips_per_query
        seeds = settings.clip_seeds(settings.rng("ranked episodes", *counters), count, same_start)
        weights, longest = self.learners.one(Learner.policy_weights), clip_steps or settings.steps
        drafts: list[Draft] = []
        steps_left = settings.steps - self.progress.env_steps - self.progress.steps_under_way
        while seeds and steps_left // size >= max(1, usual := min(self.usual_length, longest)):
            # Together, as many as will fit even if they run long, so that none is cut short.
            at_once = max(1, int(steps_left / (size * _LONG_EPISODE * usual))) if usual else 1
            wave, seeds = seeds[: at_once * size], seeds[at_once * size :]
            limit = min(longest, steps_left // len(wave))
            epsilons = cycle(epsilon_factor * each for each in settings.clip_epsilons())
            jobs = [PlayJob(seed, next(epsilons), limit, self.needs_videos) for seed in wave]
            played = self.play_jobs([(weights, job) for job in jobs])
            lengths = [len(clip) for draft in played for clip in draft.clips]
            if max(lengths) != clip_steps:  # or they are parts of longer episodes
                self.progress.add_lengths(lengths)
            drafts, steps_left = drafts + played, steps_left - sum(lengths)
        return drafts

    def play_jobs(self, jobs: Sequence[tuple[Weights, PlayJob]]) -> list[Draft]:
        """A query of each `clips_per_query` jobs."""
        size, calls = self.settings.clips_per_query, [call_of(Runner.play, *job) for job in jobs]
        episodes, videos = zip(*self.runners.map(calls), strict=True)
        return [
            Draft(episodes[i : i + size], videos[i : i + size] if self.needs_videos else ())
            for i in range(0, len(jobs), size)
        ]

    def add_to_replay(self, clips: Mapping[str, Sequence[Episode]]) -> None:
        """By query key. Those that were played in this run count as its steps."""
        segments = {key: segments_of(each, self.learners.spaces) for key, each in clips.items()}
        self.learners.all(Learner.add_ranked, segments)
        own = (each for key, each in clips.items() if not key.startswith(IMPORTED_PREFIX))
        self.progress.add_ranked(clip for each in own for clip in each)
