"""Put episodes together from batches of steps that cut across them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from rlhf_ray.data.formats.continuity import Gaps, Row, explain_gap
from rlhf_ray.data.formats.steps import StepColumns, rows_differ
from rlhf_ray.episode import Episode


@dataclass(slots=True)
class _Partial:
    """The pieces of an episode so far."""

    observations: list[np.ndarray]
    actions: list[np.ndarray] = field(default_factory=list)
    rewards: list[np.ndarray] = field(default_factory=list)
    length: int = 0  # counted from the episode's true start, where the file tells it
    terminated: bool = False
    truncated: bool = False
    done: bool = False  # it ended, and the file doesn't say how
    meets_another: bool = False  # at its last step: see `Gaps.count_gap`
    seed: int | None = None
    cuts: str = "none"  # as in `StepColumns`


class Assembler:
    """Steps join an episode if they have its id and start at the observation where it stopped.

    Methods raise ValueError with the cause.
    """

    def __init__(self) -> None:
        self._partials: list[_Partial] = []
        self._unfinished: dict[tuple[object, bytes], _Partial] = {}  # by id and last observation
        self._shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
        self.steps_cut = 0
        self._start_file()

    def _start_file(self) -> None:
        self._gaps, self._earlier_episodes = Gaps(), len(self._partials)
        self._previous: tuple[Row, _Partial] | None = None
        self._stopped_at: dict[object, Row] = {}  # by id, which another file may use again

    def end_file(self) -> None:
        begun = self._partials[self._earlier_episodes :]
        self._gaps.check(len(begun), sum(partial.meets_another for partial in begun))
        self._start_file()

    def add(self, steps: StepColumns) -> None:
        shapes = (steps.observations.shape[1:], steps.actions.shape[1:])
        if self._shapes not in (None, shapes):
            raise ValueError(
                f"its observations and actions have shapes {shapes}, but earlier lines have "
                f"{self._shapes}. Keep each env's data apart"
            )
        self._shapes = shapes
        count, ids = len(steps.rewards), steps.episode_ids
        breaks = steps.ended[:-1] | rows_differ(
            steps.observations[1:], steps.next_observations[:-1]
        )
        if ids is not None:
            breaks |= ids[1:] != ids[:-1]
        is_linked = steps.cuts != "none"  # so its gaps show no recorder's fault
        if not (steps.is_numbered or is_linked):  # `_episode_for` checks the numbered
            self._gaps.count_steps(steps)
        with np.errstate(over="ignore", invalid="ignore"):  # rows are compared as 32-bit floats
            for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), count]):
                self._add_run(steps, start, stop)

    def _add_run(self, steps: StepColumns, start: int, stop: int) -> None:
        first = Row(steps, start)
        last = first if stop - start == 1 else Row(steps, stop - 1)
        episode_id, partial = first.episode_id, self._episode_for(first)
        partial.observations.append(steps.next_observations[start:stop])
        partial.actions.append(steps.actions[start:stop])
        partial.rewards.append(steps.rewards[start:stop])
        partial.length += stop - start
        partial.meets_another, partial.cuts = False, steps.cuts
        if self._previous and self._gaps.count_gap(self._previous[0], first):
            self._previous[1].meets_another = True
            partial.meets_another = last is first
        self._previous = last, partial
        if not last.ended and steps.cuts != "none":
            self._previous = None
        elif not last.ended:
            self._unfinished[episode_id, last.end] = partial
            if steps.is_numbered:
                self._stopped_at[episode_id] = last
        elif steps.terminated[last.at]:
            partial.terminated = True
        elif steps.truncated[last.at]:
            partial.truncated = True
        else:
            partial.done = True

    def _episode_for(self, first: Row) -> _Partial:
        steps, episode_id, time = first.steps, first.episode_id, first.time
        before = self._stopped_at.pop(episode_id, None)
        if time != 0 and (partial := self._unfinished.pop((episode_id, first.start), None)):
            return partial
        if before and time and before.time == time - 1:
            raise ValueError(explain_gap(before, first))
        partial = _Partial([steps.observations[first.at : first.at + 1].copy()], length=time or 0)
        if steps.seeds is not None and not time:
            partial.seed = int(steps.seeds[first.at])
        self._partials.append(partial)
        return partial

    @property
    def done_lengths(self) -> list[int]:
        """The lengths of the episodes that only `dones` ends."""
        return [partial.length for partial in self._partials if partial.done]

    @property
    def longest(self) -> int:
        return max((partial.length for partial in self._partials), default=0)

    def episodes(self, time_limits: Collection[float]) -> list[Episode]:
        """In order of their first steps. A `dones` after one of `time_limits` is a time-out.

        The pieces are let go one by one, to keep memory down.
        """
        self._unfinished.clear()
        self._partials.reverse()
        episodes = []
        while self._partials:
            partial = self._partials.pop()
            columns = (partial.observations, partial.actions, partial.rewards)
            observations, actions, rewards = map(np.concatenate, columns)
            if partial.done:  # `t` may count from 1, or on through the file
                partial.truncated = partial.length in time_limits or len(actions) in time_limits
                partial.terminated = not partial.truncated
            ending = partial.terminated, partial.truncated
            if partial.cuts == "all" or (partial.cuts != "none" and not partial.terminated):
                observations, actions, rewards = observations[:-1], actions[:-1], rewards[:-1]
                ending, self.steps_cut = (False, any(ending)), self.steps_cut + 1
            if len(actions):
                episodes.append(Episode(observations, actions, rewards, *ending, partial.seed))
        return episodes
