"""The one record of play: demonstrations, training episodes and clips to rank."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Episode:
    """T steps of play. If neither `terminated` nor `truncated`, it was cut off unfinished."""

    observations: np.ndarray  # T + 1 rows: the last is what the last action led to
    actions: np.ndarray  # T rows
    rewards: np.ndarray  # T floats, as the env gave them
    terminated: bool
    truncated: bool
    seed: int | None = None  # what the env was reset with, where known
    epsilon: float | None = None  # the chance of a random action, if a policy played it
    masks: np.ndarray | None = None  # T + 1 rows, of the choices that were allowed

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def total_reward(self) -> float:
        return float(self.rewards.sum(dtype=np.float64))

    def clip(self, start: int, stop: int) -> Episode:
        """Steps `start` to `stop`, which end as the episode did only if they reach its end."""
        reaches_end = stop >= len(self)
        return replace(
            self,
            observations=self.observations[start : stop + 1],
            actions=self.actions[start:stop],
            rewards=self.rewards[start:stop],
            terminated=self.terminated and reaches_end,
            truncated=self.truncated and reaches_end,
            seed=self.seed if start == 0 else None,
            masks=None if self.masks is None else self.masks[start : stop + 1],
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """By the names that the constructor takes."""
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
