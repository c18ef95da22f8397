"""The replay buffer: a ring of online steps, beside offline data that is never evicted."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from rlhf_ray.config.training import LearningSettings
from rlhf_ray.data.steps import Segment
from rlhf_ray.data.table import StepTable, segments_in
from rlhf_ray.envs.spaces import Spaces

# Online steps are saved in parts, so that a checkpoint needs little memory and any number of
# learners can share it out.
_PARTS_PER_BUFFER = 64
_MIN_PART_STEPS = 256
_MAX_PART_VALUES = 2**27


class Replay:
    """One learner's replay: its share of the online steps, and all the offline data."""

    def __init__(
        self, settings: LearningSettings, spaces: Spaces, device: torch.device, at_once: int = 0
    ) -> None:
        """`at_once` is the most steps that one addition brings."""
        self._settings = settings
        share = settings.buffer_size // max(1, settings.num_learners)
        share = min(share, settings.steps * (spaces.history + 1))  # the most rows that it can fill
        largest_addition = max(at_once, _MIN_PART_STEPS)
        self.online = StepTable(
            spaces, max(share, 3 * (spaces.history + 1) * largest_addition), device
        )
        self.offline = StepTable(spaces, 1, device)
        self.demo_steps = 0  # demonstrations come first in the offline table
        self._latest_ranked = 0  # the first step of the last intervention's episodes
        self._last_steps: dict[str, list[int]] = {}  # of each clip, by query key

    def add_demonstrations(self, segments: Sequence[Segment]) -> None:
        self._add_offline(segments)
        self.demo_steps = len(self.offline)

    def add_ranked(self, clips: Mapping[str, Sequence[Segment]]) -> None:
        """Keep the episodes played for some queries."""
        self._latest_ranked = steps = len(self.offline)
        for key, segments in clips.items():
            ends = steps + np.cumsum([len(segment.actions) for segment in segments])
            self._last_steps[key], steps = (ends - 1).tolist(), int(ends[-1])
        self._add_offline([segment for segments in clips.values() for segment in segments])

    def set_bonuses(self, bonuses: Mapping[str, np.ndarray]) -> None:
        """Set each clip's bonus on its last step. Those of other queries' clips go."""
        table = self.offline
        table.feedback_rewards.zero_()
        for key, values in bonuses.items():
            rows = table.step_rows(torch.tensor(self._last_steps[key], device=table.device))
            table.feedback_rewards[rows] = torch.tensor(values, device=table.device).float()

    def offline_rows_per_batch(self) -> int:
        """How much of an online batch is offline data: the set share, unless there is little."""
        natural_share = len(self.offline) / (len(self.offline) + len(self.online))
        # In coarse steps, as each value needs a CUDA graph of its own.
        share = min(self._settings.offline_share, math.ceil(2 * natural_share * 32) / 32)
        return min(round(share * self._settings.batch_size), self._settings.batch_size - 1)

    def draw_online(self, into: Tensor, generator: torch.Generator) -> None:
        """Fill a tensor with step numbers, drawn uniformly."""
        into.random_(self.online.first_step, self.online.steps_written, generator=generator)

    def draw_offline(self, into: Tensor, generator: torch.Generator) -> None:
        keep_all = self._settings.intervention_data == "replay"
        skipped = 0 if keep_all else max(0, self._latest_ranked - self.demo_steps)
        into.random_(0, len(self.offline) - skipped, generator=generator)
        if skipped:
            into.add_(into >= self.demo_steps, alpha=skipped)

    def online_parts(self) -> Sequence[Tensor]:
        """The online rows in parts, each for `StepTable.export`."""
        frame_values = math.prod(self.online.frames.shape[1:])
        steps = min(
            self._settings.buffer_size // _PARTS_PER_BUFFER, _MAX_PART_VALUES // frame_values
        )
        return self.online.rows_since(0).split(max(steps, _MIN_PART_STEPS)) if self.online else ()

    def offline_state(self) -> tuple[dict[str, np.ndarray], dict]:
        """Arrays and JSON. Feedback rewards are left out: they are set again from the answers."""
        layout = {
            "demo_steps": self.demo_steps,
            "latest_ranked": self._latest_ranked,
            "last_steps": self._last_steps,
        }
        return self.offline.export(self.offline.rows_since(0)), layout

    def restore(self, columns: dict[str, np.ndarray], layout: dict) -> None:
        """Take back `offline_state`, and empty the online steps."""
        spaces, device = self.online.spaces, self.online.device
        self.online = StepTable(spaces, self.online.capacity, device)
        self.offline = StepTable(spaces, 1, device)
        self._add_offline(list(segments_in(columns, spaces)))
        self.demo_steps, self._latest_ranked = layout["demo_steps"], layout["latest_ranked"]
        self._last_steps = dict(layout["last_steps"])

    def _add_offline(self, segments: Sequence[Segment]) -> None:
        needed = self.offline.rows_written + sum(len(segment.frames) for segment in segments)
        if needed > self.offline.capacity:
            self.offline = self.offline.enlarged(needed + needed // 2)
        self.offline.add(segments)
