"""Step many envs side by side, so that one pass of the network serves them all."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rlhf_ray.config.task import RunSettings
from rlhf_ray.envs.actions import Action
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import Outcome, Playthrough
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line

Greedy = Callable[[Sequence[Playthrough]], list[Action]]

MAX_FAILURES_IN_A_ROW = 20
_EVALUATION_ENVS = 16
_KEPT_AT_ONCE = 50
_SLOW_BUILD_SECONDS = 0.5

logger = logging.getLogger(__name__)


def evaluation_seeds(settings: RunSettings, purpose: str, env_steps: int, count: int) -> list[int]:
    """Training's seeds are all below 2^31, so none of these was trained on."""
    return settings.rng(purpose, env_steps).integers(2**31, 2**32 - 2**16, count).tolist()


def standard_error(returns: Sequence[float]) -> float:
    return float(np.std(returns, ddof=1) / np.sqrt(len(returns))) if len(returns) > 1 else 0.0


def scored(
    play: Callable[[list[int], bool], list[Outcome]],
    seeds: list[int],
    scorer: Callable[[Episode], float] | None,
) -> tuple[list[Outcome], float | None]:
    """The outcomes, and the scorer's mean. It needs whole episodes, so few are kept at once."""
    if not scorer:
        return play(seeds, False), None
    outcomes, scores = [], []
    for start in range(0, len(seeds), _KEPT_AT_ONCE):
        for outcome in play(seeds[start : start + _KEPT_AT_ONCE], True):
            assert outcome.episode is not None
            scores.append(scorer(outcome.episode))
            outcomes.append(replace(outcome, episode=None))
    return outcomes, float(np.mean(scores))


class EnvPool:
    """Lends envs, and replaces one that raises."""

    def __init__(self, make_env: Callable[[], Env]) -> None:
        self._make_env = make_env
        self._idle: list[Env] = []
        self._failures_in_a_row = 0
        self._quickest_build = math.inf

    @property
    def width(self) -> int:
        """How many to evaluate side by side. Few, if even the second is slow to build."""
        return 2 if self._quickest_build > _SLOW_BUILD_SECONDS else _EVALUATION_ENVS

    def _build(self) -> Env:
        started, env = time.monotonic(), self._make_env()
        self._quickest_build = min(self._quickest_build, time.monotonic() - started)
        return env

    def start(self, seed: int, epsilon: float, keep: bool) -> Playthrough:
        while True:
            try:
                env = self._idle.pop() if self._idle else self._build()
                return Playthrough(env, seed, epsilon, keep)
            except Exception as error:
                self.note_failure(error)
                seed += 1

    def step(self, play: Playthrough, action: Action) -> bool:
        """False if the env raised, which ends the playthrough unfinished."""
        try:
            play.step(action)
        except Exception as error:
            self.note_failure(error)
            return False
        if play.over:
            self.note_success()
            self._idle.append(play.env)
        return True

    def note_success(self) -> None:
        self._failures_in_a_row = 0

    def note_failure(self, error: Exception) -> None:
        if isinstance(error, UserError):
            raise error
        cause = f"{type(error).__name__}: {one_line(error)}"
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
            raise UserError(
                f"The env raised {MAX_FAILURES_IN_A_ROW} times without finishing an episode "
                f"({cause}): fix the env, then resume."
            ) from error
        logger.warning("The env raised %s. Going on with a new one.", cause)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


@dataclass
class GreedyEpisodes:
    """One greedy episode for each seed, played a little at a time."""

    envs: EnvPool
    greedy: Greedy
    seeds: Sequence[int]
    keep: bool = False
    _started: int = 0
    _live: dict[int, Playthrough] = field(default_factory=dict)
    _outcomes: dict[int, Outcome] = field(default_factory=dict)

    def advance(self, steps: float = math.inf, seconds: float = math.inf) -> list[Outcome] | None:
        """Play for at most that long. Returns the outcomes, by seed, once all are over."""
        deadline = time.monotonic() + seconds
        while len(self._outcomes) < len(self.seeds):
            if steps <= 0 or time.monotonic() > deadline:
                return None
            while len(self._live) < self.envs.width and self._started < len(self.seeds):
                play = self.envs.start(self.seeds[self._started], 0.0, self.keep)
                self._live[self._started] = play
                self._started += 1
            steps -= len(self._live)
            self._tick()
        return [self._outcomes[index] for index in range(len(self.seeds))]

    def _tick(self) -> None:
        live = list(self._live.items())
        actions = self.greedy([play for _, play in live])
        for (index, play), action in zip(live, actions, strict=True):
            if not self.envs.step(play, action):
                self._live[index] = self.envs.start(play.seed + 1, 0.0, self.keep)
            elif play.over:
                play.take()
                self._outcomes[index] = self._live.pop(index).outcome()
            elif len(play.actions) % 256 == 0:
                play.take()  # long episodes of images would fill the memory
