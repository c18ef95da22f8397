"""What the rollout workers are asked to do: sample rounds, evaluate, play and film."""

from collections.abc import Sequence
from itertools import count
from typing import Literal

from rlhf_ray.dqn.network import Weights
from rlhf_ray.envs.lockstep import Outcome
from rlhf_ray.training.runner import Sample
from rlhf_ray.training.runner_pool import LOCAL, LOST, Call, RunnerPool

PlayedBy = Literal["all", "remote", "local"]

# Long evaluations report back this often, so that they can be told from a hang.
_SLICE_SECONDS = 0.5


class Round:
    """Env steps that the runners take while the learner is busy."""

    def __init__(
        self, pool: RunnerPool, weights: Weights, epsilon: float, steps: int, position: int
    ) -> None:
        self._pool = pool
        runners = (pool.remote_runners() or [LOCAL])[:steps]
        self._calls = [
            pool.submit(
                runner,
                "sample",
                weights=weights,
                epsilon=epsilon,
                steps=len(range(i, steps, len(runners))),
                position=position,
            )
            for i, runner in enumerate(runners)
        ]

    def collect(self) -> Sample:
        samples = [s for call in self._calls if (s := self._pool.collect(call)) is not LOST]
        return Sample(
            [segment for sample in samples for segment in sample.segments],
            [outcome for sample in samples for outcome in sample.outcomes],
        )


class Evaluation:
    """Greedy episodes on given seeds, shared among runners. One is under way at a time."""

    _job_numbers = count()

    def __init__(
        self,
        pool: RunnerPool,
        weights: Weights,
        seeds: Sequence[int],
        *,
        played_by: PlayedBy = "all",
        keep: bool = False,
    ) -> None:
        self._pool, self._seeds = pool, seeds
        self._arguments = {"weights": weights, "keep": keep}
        runners = [] if played_by == "local" else pool.remote_runners()
        if not runners or played_by == "all":
            runners.append(LOCAL)
        # Which of the seeds each runner plays, and under what job number.
        self._shares: list[tuple[int, int, range]] = [
            (runner, next(self._job_numbers), range(i, len(seeds), len(runners)))
            for i, runner in enumerate(runners[: len(seeds)])
        ]
        self._calls: list[tuple[Call, tuple[int, int, range]]] = []
        self._outcomes: dict[int, Outcome] = {}

    def advance(self, **limits: float) -> list[Outcome] | None:
        """Collect the last slice of work and start the next. Returns the outcomes when done."""
        for call, share in sorted(self._calls, key=lambda pair: pair[0].runner):
            outcomes = self._pool.collect(call)
            if outcomes is not None:
                self._shares.remove(share)
            if outcomes is LOST:
                self._shares.append((LOCAL, *share[1:]))
            elif outcomes is not None:
                self._outcomes.update(zip(share[2], outcomes, strict=True))
        first_shares = {share[0]: share for share in reversed(self._shares)}
        self._calls = [(self._submit(*share, limits), share) for share in first_shares.values()]
        return None if self._shares else [self._outcomes[i] for i in range(len(self._seeds))]

    def finish(self) -> list[Outcome]:
        while (outcomes := self.advance(seconds=_SLICE_SECONDS)) is None:
            pass
        return outcomes

    def _submit(self, runner: int, job: int, indices: range, limits: dict[str, float]) -> Call:
        seeds = [self._seeds[i] for i in indices]
        return self._pool.submit(
            runner, "evaluate", job=job, seeds=seeds, **self._arguments, **limits
        )
