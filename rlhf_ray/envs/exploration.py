"""Epsilon-greedy, head by head, with random choices that are held for a moment."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rlhf_ray.envs.actions import Actions


class Luck(NamedTuple):
    """One step's random numbers, for each head."""

    draws: list[float]
    choices: list[int]
    holds: list[int]


def luck_for(
    steps: int, actions: Actions, longest_hold: int, rng: np.random.Generator
) -> Iterator[Luck]:
    """Drawn at once, which is far quicker."""
    shape = (steps, len(actions.head_sizes))
    draws, choices = rng.random(shape), rng.integers(actions.head_sizes, size=shape)
    holds = 1 + rng.integers(longest_hold, size=shape)
    return map(Luck, draws.tolist(), choices.tolist(), holds.tolist(), strict=True)


class Explorer:
    """For one episode, whose epsilon is the scheduled one times `factor`."""

    def __init__(self, actions: Actions, factor: float) -> None:
        self._factor = factor
        self._held: list[list[int]] = [[] for _ in actions.head_sizes]

    def choices(
        self, greedy: Sequence[int], epsilon: float, luck: Luck, mask: np.ndarray | None
    ) -> list[int]:
        choices, epsilon = list(greedy), epsilon * self._factor
        for head, held in enumerate(self._held):
            if held and mask is not None and not mask[head, held[-1]]:
                held.clear()
            if not held and (draw := luck.draws[head]) < epsilon:
                choice = luck.choices[head]
                if mask is not None:  # given that it is below epsilon, the draw is still uniform
                    allowed = mask[head].nonzero()[0]
                    choice = int(allowed[int(draw / min(1, epsilon) * len(allowed))])
                held.extend([choice] * luck.holds[head])
            if held:
                choices[head] = held.pop()
        return choices
