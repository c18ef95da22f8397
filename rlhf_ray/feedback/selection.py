"""Which episodes to ask about."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from rlhf_ray.config.feedback import RewardModelSettings
from rlhf_ray.episode import Episode
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter

RECENT = 25
_MOST_RECENT, _RECENT_STEPS = 125, 2_500  # short episodes each tell less, so more are kept
_RECENT_BYTES = 2**27  # beyond this, as with images, only a query's worth is kept
_ARCHIVED = 100
_EARLY = 20
_DEMONSTRATIONS_OFFERED = 25  # at least: they may be the only clips that show success
_PROPOSALS = 300
_REFINEMENTS = 3  # swaps of one clip, to improve on the best proposal
_MARKED_STEPS = 3
_GUESSES, _GUESS_SIZE = 64, 0.3  # mild tastes, so that a larger difference still counts for more
_NUMBERS_NOTICED = 256  # of an image
_EPISODES_PER_START = 24  # of which `shared_starts` use it
_SAME_START_WORTH = 0.5  # such clips are easier to compare, so they may be this much less disputed
_KINDS = ("demonstrations", "recent", "archive", "early")


@dataclass
class PastEpisodes:
    """A bounded choice of the episodes played so far."""

    settings: RewardModelSettings
    demonstrations: list[Episode] = field(default_factory=list)
    recent: list[Episode] = field(default_factory=list)
    archive: list[Episode] = field(default_factory=list)  # a uniform sample of all
    early: list[Episode] = field(default_factory=list)
    seen: int = 0

    @property
    def shared_seed(self) -> int | None:
        rng = self.settings.rng("shared start", self.seen // _EPISODES_PER_START)
        return int(rng.integers(2**31)) if self.settings.query_budget else None

    def add_demonstrations(self, episodes: Sequence[Episode]) -> None:
        picks = self.settings.rng("pool").permutation(len(episodes))[:_ARCHIVED]
        self.demonstrations = [episodes[i] for i in picks.tolist()]

    def add(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            self._add(episode, self.settings)

    def _add(self, episode: Episode, settings: RewardModelSettings) -> None:
        self.seen += 1
        self.recent = [*self.recent, episode][-_MOST_RECENT:]
        while len(self.recent) > RECENT and sum(map(len, self.recent)) > _RECENT_STEPS:
            del self.recent[0]
        sizes = [each.observations.nbytes for each in self.recent]
        while len(sizes) > settings.clips_per_query + 1 and sum(sizes) > _RECENT_BYTES:
            del self.recent[0], sizes[0]
        if settings.prefer_demos and len(self.early) < _EARLY:
            self.early.append(episode)
        if settings.query_selection == "uniform" or settings.surf:
            slot = int(settings.rng("pool", self.seen).integers(self.seen))
            if len(self.archive) < _ARCHIVED:
                self.archive.append(episode)
            elif slot < _ARCHIVED:
                self.archive[slot] = episode

    def save(self, writer: CheckpointWriter) -> None:
        writer.values["episodes_seen"] = self.seen
        for name in _KINDS:
            writer.add_episodes(f"episodes-{name}", getattr(self, name))

    def load(self, reader: CheckpointReader) -> None:
        self.seen = reader.values["episodes_seen"]
        for name in _KINDS:
            setattr(self, name, reader.episodes(f"episodes-{name}"))

    def candidates(self, rng: np.random.Generator) -> list[Episode]:
        if self.settings.query_selection == "uniform":
            return self.archive + self.demonstrations
        wanted = max(_DEMONSTRATIONS_OFFERED, 2 * (RECENT - len(self.recent)))
        picks = rng.permutation(len(self.demonstrations))[:wanted]
        return self.recent + [self.demonstrations[i] for i in picks]


@dataclass(frozen=True)
class Excerpt:
    """Part of an episode. Filming it takes the whole."""

    episode: Episode
    start: int
    stop: int

    @property
    def clip(self) -> Episode:
        return self.episode.clip(self.start, self.stop)


def excerpts(
    episodes: Sequence[Episode], steps: int | None, rng: np.random.Generator
) -> list[Excerpt]:
    """Whole episodes, or a few clips of each. Starts and endings come up more than their share."""
    found = []
    for episode in episodes:
        length = min(steps or len(episode), len(episode))
        starts = rng.integers(-length // 2, len(episode), size=3).clip(0, len(episode) - length)
        found += [Excerpt(episode, start, start + length) for start in sorted(set(starts.tolist()))]
    return found


def better_half(parts: Sequence[Excerpt], fewest: int) -> list[Excerpt]:
    """By env return: what is wanted besides the task shows in the play that does it best."""
    returns = [part.episode.total_reward for part in parts]
    least = sorted(returns, reverse=True)[: max(fewest, len(parts) // 2) + 1][-1]
    return [part for part, paid in zip(parts, returns, strict=True) if paid >= least]


def disagreement(scores: np.ndarray) -> np.ndarray:
    """The members' variance in P(i beats j), summed over pairs. Members are the first axis."""
    return expit(scores[..., :, None] - scores[..., None, :]).var(axis=0).sum(axis=(-1, -2)) / 2


def guessed_scores(clips: Sequence[Episode], rng: np.random.Generator) -> np.ndarray:
    """Members for before any answer: random tastes in what a viewer would notice first."""
    scores = np.zeros((_GUESSES, len(clips)))
    for aspect in zip(*map(_aspects, clips), strict=True):
        values = np.array(aspect, float).reshape(len(clips), -1)
        standard = (values - values.mean(0)) / (values.std(0) + 1e-9)
        scores += (
            rng.standard_normal((_GUESSES, values.shape[1])) @ standard.T / values.shape[1] ** 0.5
        )
    return _GUESS_SIZE * scores


def _aspects(clip: Episode) -> tuple[float | np.ndarray, ...]:
    """How long it lasted, whether and how abruptly it ended, where, and where it spent its time."""
    seen = clip.observations.reshape(len(clip.observations), -1)
    seen = seen[:, :: 1 + seen.shape[1] // _NUMBERS_NOTICED].astype(float)
    moves = np.abs(np.diff(seen, axis=0))
    abruptness = (moves[-1] / (moves[-1] + moves.mean(0) + 1e-12)).mean()
    return np.log(len(clip)), clip.terminated, clip.terminated * abruptness, seen[-1], seen.mean(0)


def choose_queries(
    clips: Sequence[Episode],
    scores: np.ndarray | None,
    asked: Iterable[Sequence[Episode]],
    shape: tuple[int, int],
    rng: np.random.Generator,
    looks: np.ndarray | None = None,
) -> list[list[int]]:
    """`shape` is queries x clips. With members' `scores`, the sets they most disagree on.

    A set that was asked before comes last, and the queries share as few clips as they can. With
    `looks`, from `guessed_scores`, clips from one start are passed over if they look too alike.
    """
    count, size = shape
    marks = [_mark(clip) for clip in clips]
    used = {frozenset(map(_mark, query)) for query in asked}
    uses, chosen = np.zeros(len(clips)), []
    starts = Counter(clip.seed for clip in clips if clip.seed is not None)
    groups = [np.arange(len(clips))] + [
        np.flatnonzero([clip.seed == seed for clip in clips])
        for seed, n in starts.items()
        if n >= size
    ]

    def is_new(query: np.ndarray) -> bool:
        return frozenset(marks[i] for i in query) not in used

    for _ in range(count):
        ordered = [
            group[_proposals(None if scores is None else scores[:, group], uses[group], size, rng)]
            for group in groups
        ]
        best = next(filter(is_new, ordered[0]), ordered[0][0])
        firsts = (next(filter(is_new, proposals), None) for proposals in ordered[1:])
        alike = [q for q in firsts if q is not None and uses[q].sum() <= uses[best].sum()]
        if looks is not None:
            least = _SAME_START_WORTH * disagreement(looks[:, best])
            alike = [query for query in alike if disagreement(looks[:, query]) >= least]
        best = _from_one_start(alike, best, scores) if alike else best
        used.add(frozenset(marks[i] for i in best))
        uses[best] += 1
        chosen.append(best.tolist())
    return chosen


def _from_one_start(
    alike: Sequence[np.ndarray], mixed: np.ndarray, scores: np.ndarray | None
) -> np.ndarray:
    """The most disputed of the sets that share a start, unless the mixed one is much more so."""
    if scores is None:
        return alike[0]
    worth = disagreement(scores[:, np.array(alike)])
    is_enough = worth.max() >= _SAME_START_WORTH * disagreement(scores[:, mixed])
    return alike[int(worth.argmax())] if is_enough else mixed


def _proposals(
    scores: np.ndarray | None, uses: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Sets of little-used clips, the most disputed first."""
    proposals = (rng.random((_PROPOSALS, len(uses))) + uses / 2).argsort(axis=1)[:, :size]
    if scores is None:
        return proposals
    for _ in range(_REFINEMENTS):
        proposals = _with_neighbours(proposals, scores, uses)
    return proposals[np.argsort(-disagreement(scores[:, proposals]), kind="stable")]


def _with_neighbours(proposals: np.ndarray, scores: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """Add the sets that differ by one little-used clip from the most disputed."""
    best = proposals[disagreement(scores[:, proposals]).argmax()]
    others = np.setdiff1d(np.flatnonzero(uses == uses.min()), best)
    swapped = np.tile(best, (len(best), len(others), 1))
    swapped[np.arange(len(best)), :, np.arange(len(best))] = others
    return np.concatenate([proposals, swapped.reshape(-1, len(best))])


def marks_of(clip: Episode, clip_steps: int | None) -> set[int]:
    """Two clips share one if they show the same play. Excerpts may share only a few steps."""
    if len(clip) != clip_steps:
        return {_mark(clip)}
    starts = range(max(1, len(clip) - _MARKED_STEPS + 1))
    return {_mark(clip.clip(start, start + _MARKED_STEPS)) for start in starts}


def _mark(clip: Episode) -> int:
    """The same for a clip and its stored copy."""
    return zlib.crc32(clip.actions.tobytes() + clip.observations[0].tobytes())
