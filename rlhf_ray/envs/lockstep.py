"""Step many envs side by side, so that one pass of the network serves them all."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rlhf_ray.config import Config
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import Playthrough
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, one_line

Greedy = Callable[[np.ndarray], list[int]]

MAX_FAILURES_IN_A_ROW = 20
_EVALUATION_ENVS = 16

logger = logging.getLogger(__name__)


def evaluation_seeds(config: Config, purpose: str, env_steps: int, count: int) -> list[int]:
    """Training's seeds are all below 2^31, so none of these was trained on."""
    return config.rng(purpose, env_steps).integers(2**31, 2**32 - 2**16, count).tolist()


def standard_error(returns: Sequence[float]) -> float:
    return float(np.std(returns, ddof=1) / np.sqrt(len(returns))) if len(returns) > 1 else 0.0


class EnvPool:
    """Lends envs, and replaces one that raises."""

    def __init__(self, make_env: Callable[[], Env]) -> None:
        self._make_env = make_env
        self._idle: list[Env] = []
        self._failures_in_a_row = 0

    def start(self, seed: int, epsilon: float | None = None) -> Playthrough:
        while True:
            try:
                return Playthrough(
                    self._idle.pop() if self._idle else self._make_env(), seed, epsilon
                )
            except Exception as error:
                self.note_failure(error)
                seed += 1

    def step(self, play: Playthrough, action: int) -> bool:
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


@dataclass(frozen=True)
class Outcome:
    """How an episode went."""

    total_reward: float
    length: int
    episode: Episode | None  # the whole of it, where that was asked for


@dataclass
class Tally:
    """A playthrough whose steps are handed over in pieces."""

    play: Playthrough
    keep: bool
    steps_taken: int = 0
    reward_taken: float = 0

    def take(self) -> Episode:
        """The steps since the last call."""
        piece = self.play.episode(self.steps_taken if self.keep else 0)
        self.steps_taken += len(piece)
        self.reward_taken += piece.total_reward
        if not self.keep:
            self.play.forget()
        return piece

    def outcome(self) -> Outcome:
        """Once every step has been taken."""
        return Outcome(
            self.reward_taken, self.steps_taken, self.play.episode() if self.keep else None
        )


@dataclass
class GreedyEpisodes:
    """One greedy episode for each seed, played a little at a time."""

    envs: EnvPool
    greedy: Greedy
    seeds: Sequence[int]
    keep: bool = False
    _started: int = 0
    _live: dict[int, Tally] = field(default_factory=dict)
    _outcomes: dict[int, Outcome] = field(default_factory=dict)

    def advance(self, steps: float = math.inf, seconds: float = math.inf) -> list[Outcome] | None:
        """Play for at most that long. Returns the outcomes, by seed, once all are over."""
        deadline = time.monotonic() + seconds
        while len(self._outcomes) < len(self.seeds):
            if steps <= 0 or time.monotonic() > deadline:
                return None
            while len(self._live) < _EVALUATION_ENVS and self._started < len(self.seeds):
                play = self.envs.start(self.seeds[self._started], 0.0)
                self._live[self._started] = Tally(play, self.keep)
                self._started += 1
            steps -= len(self._live)
            self._tick()
        return [self._outcomes[index] for index in range(len(self.seeds))]

    def _tick(self) -> None:
        live = list(self._live.items())
        actions = self.greedy(np.array([tally.play.observations[-1] for _, tally in live]))
        for (index, tally), action in zip(live, actions, strict=True):
            play = tally.play
            if not self.envs.step(play, action):
                self._live[index] = Tally(self.envs.start(play.seed + 1, 0.0), self.keep)
            elif play.over:
                tally.take()
                self._outcomes[index] = self._live.pop(index).outcome()
            elif len(play.actions) % 256 == 0:
                tally.take()  # long episodes of images would fill the memory
