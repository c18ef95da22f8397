"""The runners as the loop sees them, and the rounds and evaluations that they share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, NamedTuple

from rlhf_ray.dqn.network import Weights
from rlhf_ray.envs.play import Outcome
from rlhf_ray.training.calls import call_of
from rlhf_ray.training.runner import Runner, Sample

PlayedBy = Literal["all", "remote", "local"]

# Long evaluations report back this often, so that they can be told from a hang.
_SLICE_SECONDS = 0.5
LOCAL = 0  # the runner in this process


class RunnerLost(Exception):
    """A call's runner died or hung."""


@dataclass(frozen=True, eq=False)
class Submitted[T]:
    runner: int
    call: Callable[[Runner], T]
    reply: Any = None  # Ray's reference to it. A local call runs when it is collected.


class Runners:
    """The runner in this process. `RayRunners` adds others."""

    def __init__(self, local: Runner) -> None:
        self.local = local

    def remote_runners(self) -> list[int]:
        """Those that are fit for work."""
        return []

    def submit[T](self, runner: int, call: Callable[[Runner], T]) -> Submitted[T]:
        return Submitted(runner, call)

    def collect[T](self, submitted: Submitted[T]) -> T:
        return submitted.call(self.local)

    def map[T](self, calls: Sequence[Callable[[Runner], T]]) -> list[T]:
        """Make independent calls, on whichever runners are free."""
        return [call(self.local) for call in calls]


class Round:
    """Env steps that the runners take while the learner is busy."""

    def __init__(
        self,
        runners: Runners,
        weights: Weights,
        epsilon: float,
        steps: int,
        position: int,
        shared_seed: int | None,
    ) -> None:
        self._runners, self._submitted = runners, []
        players = (runners.remote_runners() or [LOCAL])[:steps]
        for i, runner in enumerate(players):
            share = len(range(i, steps, len(players)))
            sampling = call_of(Runner.sample, weights, epsilon, share, position, shared_seed)
            self._submitted.append(runners.submit(runner, sampling))

    def collect(self) -> Sample:
        whole = Sample([], [])
        for submitted in self._submitted:
            with suppress(RunnerLost):
                sample = self._runners.collect(submitted)
                whole.segments.extend(sample.segments)
                whole.outcomes.extend(sample.outcomes)
        return whole


class _Share(NamedTuple):
    runner: int
    job: int
    seeds: range  # their positions


class Evaluation:
    """Greedy episodes on given seeds, shared among runners. One is under way at a time."""

    _job_numbers = count()

    def __init__(
        self,
        runners: Runners,
        weights: Weights,
        seeds: Sequence[int],
        played_by: PlayedBy = "all",
        keep: bool = False,
    ) -> None:
        self._runners, self._weights, self._seeds, self._keep = runners, weights, seeds, keep
        players = [] if played_by == "local" else runners.remote_runners()
        if not players or played_by == "all":
            players.append(LOCAL)
        self._shares = [
            _Share(runner, next(self._job_numbers), range(i, len(seeds), len(players)))
            for i, runner in enumerate(players[: len(seeds)])
        ]
        self._submitted: dict[_Share, Submitted[list[Outcome] | None]] = {}
        self._outcomes: dict[int, Outcome] = {}

    def advance(self, **limits: float) -> list[Outcome] | None:
        """Collect the last slice of work and start the next. Returns the outcomes when done."""
        for share in sorted(self._submitted, key=lambda share: share.runner):
            try:
                if (outcomes := self._runners.collect(self._submitted[share])) is None:
                    continue
                self._outcomes.update(zip(share.seeds, outcomes, strict=True))
            except RunnerLost:
                self._shares.append(share._replace(runner=LOCAL))
            self._shares.remove(share)
        self._submitted = {}
        for share in {share.runner: share for share in reversed(self._shares)}.values():
            seeds = [self._seeds[i] for i in share.seeds]
            call = call_of(Runner.evaluate, share.job, self._weights, seeds, self._keep, **limits)
            self._submitted[share] = self._runners.submit(share.runner, call)
        return None if self._shares else [self._outcomes[i] for i in range(len(self._seeds))]

    def finish(self) -> list[Outcome]:
        while (outcomes := self.advance(seconds=_SLICE_SECONDS)) is None:
            pass
        return outcomes
