"""Simulated teachers: those of B-Pref (Lee et al. 2021) extended to K clips, and users' own."""

import math
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from rlhf_ray.config.feedback import FeedbackSettings
from rlhf_ray.config.named import find_object
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.memory import without_memory
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line
from rlhf_ray.feedback.query import Answer, Edition, Query, Teacher, places
from rlhf_ray.feedback.store import Store

MISTAKE_CHANCE = 0.1
MYOPIC_DISCOUNT = 0.9
THRESHOLD_SHARE = 0.1


@dataclass(frozen=True)
class Viewing:
    """What a simulated teacher judges."""

    clips: Sequence[Episode]
    rng: np.random.Generator
    # Recent mean episode return x clip length / episode limit: a clip's share of a usual return.
    usual_return: float = 0.0

    @property
    def returns(self) -> np.ndarray:
        return np.array([clip.total_reward for clip in self.clips])


# A rule scores the clips, higher for better, or gives None for "can't tell".
Rule = Callable[[Viewing], np.ndarray | None]


def stochastic(viewing: Viewing) -> np.ndarray:
    """Gumbel noise gives Plackett-Luce rankings: for two clips, P(A) = sigmoid(R_A - R_B)."""
    return viewing.returns + viewing.rng.gumbel(size=len(viewing.clips))


def mistake(viewing: Viewing) -> np.ndarray:
    """The oracle's order, with each neighbouring pair in turn swapped one time in ten."""
    scores = viewing.returns
    order = np.argsort(-scores, kind="stable")
    for place in np.flatnonzero(viewing.rng.random(len(order) - 1) < MISTAKE_CHANCE):
        pair = order[place : place + 2].copy()
        scores[pair], order[place : place + 2] = scores[pair[::-1]], pair[::-1]
    return scores


def skip(viewing: Viewing) -> np.ndarray | None:
    """No answer when even the best clip falls short of the usual by nine tenths of its size.

    For a positive usual return that is B-Pref's threshold, a tenth of it.
    """
    usual = viewing.usual_return
    threshold = usual - (1 - THRESHOLD_SHARE) * abs(usual)
    return viewing.returns if viewing.returns.max() >= threshold else None


def equal(viewing: Viewing) -> np.ndarray:
    """A clip ties with the best of its group if it is within a tenth of the usual return's size."""
    scores, leader = viewing.returns, math.inf
    for clip in np.argsort(-scores):
        if leader - scores[clip] >= THRESHOLD_SHARE * abs(viewing.usual_return):
            leader = scores[clip]
        scores[clip] = leader
    return scores


def myopic(viewing: Viewing) -> np.ndarray:
    """Step t of H weighs 0.9^(H-1-t)."""
    return np.array([c.rewards @ MYOPIC_DISCOUNT ** np.arange(len(c))[::-1] for c in viewing.clips])


RULES: dict[str, Rule] = {
    "oracle": lambda viewing: viewing.returns,
    "stochastic": stochastic,
    "mistake": mistake,
    "skip": skip,
    "equal": equal,
    "myopic": myopic,
    "random": lambda viewing: viewing.rng.random(len(viewing.clips)),
}


def team_of(teacher: str) -> list[str]:
    return (
        [teacher]
        if teacher.startswith("<") or "," not in teacher
        else teacher.replace(" ", "").split(",")
    )


def find_rule(name: str) -> Rule:
    if name in RULES:
        return RULES[name]
    if ":" not in name and not name.startswith("<"):
        raise UserError(
            f"There is no teacher {name!r}: choose human, {', '.join(RULES)} or module:function."
        )
    score = _checked_function(name)
    return lambda viewing: np.array([score(clip) for clip in viewing.clips])


def find_team(teacher: str) -> list[tuple[str, Rule]]:
    """Each simulated labeller's name and rule."""
    names = [] if teacher == "human" else team_of(teacher)
    numbers = [f" {i + 1}" * (len(names) > 1) for i in range(len(names))]
    return [(f"simulated {n}{i}", find_rule(n)) for n, i in zip(names, numbers, strict=True)]


def find_scorer(teacher: str, spaces: Spaces) -> Callable[[Episode], float] | None:
    """The function of a function teacher, or of a team's first."""
    if not (names := [name for name in team_of(teacher) if name not in (*RULES, "human")]):
        return None
    score = _checked_function(names[0])
    return lambda episode: score(without_memory(episode, spaces))


def _checked_function(name: str) -> Callable[[Episode], float]:
    function = find_object(name, "teacher")

    def score(clip: Episode) -> float:
        try:
            value = function(clip)
        except Exception as error:
            raise UserError(
                f"The teacher {name} raised {type(error).__name__}: {one_line(error)}. "
                "Fix it, then resume."
            ) from error
        if not isinstance(value, Real | np.bool_) or not math.isfinite(value):
            raise UserError(
                f"The teacher {name} returned {value!r:.60}: it must return a finite number."
            )
        return float(value)

    return score


class SimulatedTeacher(Teacher):
    """Answers by a rule, and keeps its queries and answers as people's are kept."""

    watches_videos = False

    def __init__(self, settings: FeedbackSettings, store: Store, episode_limit: int) -> None:
        self._settings, self._store, self._episode_limit = settings, store, episode_limit
        # A run that asks people nothing may still hold their earlier answers.
        self._team = find_team(settings.teacher)
        self._delays = settings.rng("teacher delay")
        self._recent_return = 0.0

    def note_return(self, recent_return: float) -> None:
        self._recent_return = recent_return

    def ask(self, query: Query, videos: Sequence[bytes]) -> None:
        self._store.add_query(query)

    def queries(self, known: Collection[str]) -> list[Query]:
        return self._store.queries(known)

    def answers(self) -> list[Answer]:
        return self._store.answers()

    def edition(self) -> Edition:
        return self._store.edition()

    def open_queries(self) -> list[str]:
        """Each look is the teacher's chance to answer."""
        if not self._team:
            return []
        chance = 1 / (1 + self._settings.teacher_delay)
        due = {key for key in self._store.open_queries(1) if self._delays.random() < chance}
        keys = self._store.keys() if due else []
        for query in self._store.queries(known=set(keys) - due) if due else ():
            turn = self._team[keys.index(query.key) % len(self._team)]
            self._store.add_answer(self._judge(query, *turn))
        return self._store.open_queries(1)

    def _judge(self, query: Query, labeller: str, rule: Rule) -> Answer:
        share = np.mean([len(clip) for clip in query.clips]) / self._episode_limit
        rng = self._settings.rng("teacher", zlib.crc32(query.key.encode()))
        scores = rule(Viewing(query.clips, rng, float(self._recent_return * share)))
        ranks = None if scores is None else places(scores)
        return Answer(query.key, labeller, ranks)


def check_rule_fits(settings: FeedbackSettings, env: Env) -> None:
    """`env` must have taken a step."""
    if not env.has_reward and (RULES.keys() - {"random"}).intersection(team_of(settings.teacher)):
        raise UserError(
            f"The {settings.teacher} teacher ranks by the env's reward, and {env.name} "
            "has none: use --teacher human or module:function."
        )
