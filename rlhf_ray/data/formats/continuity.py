"""Recordings whose `new_obs` isn't what the step led to.

Sound data has gaps too: it may be interleaved, shuffled or cut off, and an agent may stand still.
So a gap is refused only if `eps_id` and `t` deny it, or if the gaps have a known fault's pattern.
"""

from dataclasses import dataclass

import numpy as np

from rlhf_ray.data.formats.steps import StepColumns

_REUSED_ARRAY = (
    "obs equals new_obs although the observation changes from step to step, so the recorder "
    "probably reused one array. Record again, with a copy of each observation"
)
_LOOKS_AHEAD = (
    "new_obs isn't the next step's obs, as in n-step recordings, whose summed rewards can't be "
    "undone exactly. Record again with n_step=1, and a copy of each observation"
)
_IF_SOUND = ". If these are separate episodes, give each its own eps_id"
_CHANCE_MEETINGS = 5  # what a few episodes of whole-number observations may have


class Row:
    """One step, with the observations before and after it as keys."""

    __slots__ = ("at", "end", "ended", "episode_id", "start", "steps", "time")

    def __init__(self, steps: StepColumns, at: int) -> None:
        self.steps, self.at, self.ended = steps, at, bool(steps.ended[at])
        self.episode_id = None if steps.episode_ids is None else steps.episode_ids[at]
        self.time = None if steps.times is None else int(steps.times[at])
        self.start = _fingerprint(steps.observations[at])
        self.end = _fingerprint(steps.next_observations[at])


def _fingerprint(observation: np.ndarray) -> bytes:
    """The same for an observation stored compressed and as plain numbers."""
    return observation.astype(np.float32, copy=False).tobytes()


def explain_gap(before: Row, after: Row) -> str:
    """Why two steps that `eps_id` and `t` put in a row don't meet."""
    moves, steps = after.steps.count_moves(), len(after.steps.rewards)
    is_reused = before.start == before.end and moves <= min(after.steps.ended.sum() + 1, steps / 2)
    cause = _REUSED_ARRAY if is_reused else _LOOKS_AHEAD
    return f"in episode {after.episode_id} at t={before.time}, {cause}"


@dataclass
class Gaps:
    """The evidence in one file, for when it lacks `eps_id` or `t`."""

    moves: int = 0
    endings: int = 0
    within_episodes: int = 0
    after_standing_still: int = 0
    has_fractions: bool = False

    def count_steps(self, steps: StepColumns) -> None:
        self.moves += steps.count_moves()
        self.endings += int(np.count_nonzero(steps.ended))

    def count_gap(self, before: Row, after: Row) -> bool:
        """For two adjacent rows. True if they meet: they lead from different places to the same.

        The last n steps of each piece of an n-step recording do.
        """
        is_in_order = before.time is None or after.time == before.time + 1
        if before.episode_id != after.episode_id or not is_in_order or before.end == after.start:
            return False
        end_alike = (before.end, before.ended) == (after.end, after.ended)
        meet = end_alike and before.start != after.start
        if not before.ended or (meet and before.time is not None):
            self.within_episodes += 1
            self.after_standing_still += before.start == before.end
        if meet and not self.has_fractions:
            self.has_fractions = bool((np.frombuffer(after.end, np.float32) % 1).any())
        return meet

    def check(self, episodes: int, episodes_that_meet: int) -> None:
        # An episode's first or last observation may be a copy, though the others aren't.
        if self.moves <= self.endings + 1 and self.after_standing_still > max(1, self.moves):
            raise ValueError(_REUSED_ARRAY + _IF_SOUND)
        by_chance = 0 if self.has_fractions else _CHANCE_MEETINGS
        if self.within_episodes and episodes_that_meet > max(by_chance, episodes / 2):
            raise ValueError(_LOOKS_AHEAD + _IF_SOUND)
