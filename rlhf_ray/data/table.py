"""Steps in preallocated tensors, each frame stored once."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlhf_ray.data.steps import Segment, Steps, Transitions, segments_of
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError


class _StreamEnd(NamedTuple):
    """Where the last segment from an env stopped."""

    position: tuple[int | None, int]  # the episode's seed, and its next step
    episode_id: int
    stack: list[int]  # the rows of the newest observation


class _Constants(NamedTuple):
    """On the table's device, as a CUDA graph can copy nothing there."""

    choices: Tensor
    number_columns: Tensor
    action_middles: Tensor
    action_reaches: Tensor


class Batch(NamedTuple):
    observations: Tensor
    # Each choice's share in the action. A head's add up to 1 over the number of heads.
    actions: Tensor
    returns: Tensor  # the discounted rewards of up to n steps
    discounts: Tensor  # gamma to the number of those steps, or 0 if they end in a termination
    next_observations: Tensor  # where those steps lead
    masks: Tensor | None = None
    next_masks: Tensor | None = None


class StepTable:
    """A ring of rows. A row is one frame, and the step taken from it if there was one.

    Envs take turns to write, so a row links to the rows before and after it in its episode,
    or to itself where there is none. Rows and steps are numbered for ever, and wrap on use.
    """

    def __init__(self, spaces: Spaces, capacity: int, device: torch.device) -> None:
        self.spaces, self.capacity, self.device = spaces, capacity, device
        frame_shape = (spaces.shape[0] // spaces.history, *spaces.shape[1:])

        def column(dtype: torch.dtype, *shape: int) -> Tensor:
            # Left unset, so that memory is only taken as rows are written.
            try:
                return torch.empty(capacity, *shape, dtype=dtype, device=device)
            except RuntimeError:
                raise UserError(
                    f"There isn't the memory on {device} for {capacity:,} steps: lower buffer_size."
                ) from None

        actions = spaces.actions
        self.frames = column(torch.uint8 if spaces.has_pictures else torch.float32, *frame_shape)
        # Beside a camera, the columns that don't fit in bytes.
        self.numbers = column(torch.float32, len(spaces.number_columns) * spaces.sees_cameras)
        self.actions = column(getattr(torch, actions.dtype.name), *actions.recorded_shape)
        self.places = column(torch.float32, len(actions.head_sizes))
        self.masks = column(torch.bool, *(actions.shape if spaces.is_masked else (0,)))
        self.env_rewards = column(torch.float32)
        self.feedback_rewards = column(torch.float32)  # set from the answers, never added to
        self.terminal = column(torch.bool)
        self.before, self.after = column(torch.int64), column(torch.int64)
        self.episode_ids = column(torch.int64)  # the number of the episode's first row
        self._step_rows = column(torch.int64)  # the row of each step, in the order added
        self._choice_rows = column(torch.int64, *(() if spaces.repeat > 1 else (0,)))
        self._constants = _Constants(
            torch.arange(actions.shape[1], device=device),
            torch.tensor(spaces.number_columns, device=device),
            *(torch.tensor(each, device=device) for each in actions.middles_and_reaches),
        )
        self.rows_written = self.first_step = self.steps_written = 0
        self._streams: dict[int | None, _StreamEnd] = {}
        self._additions: deque[tuple[int, int]] = deque()  # oldest row needed, steps written after

    def __len__(self) -> int:
        return self.steps_written - self.first_step

    def add(self, segments: Sequence[Segment]) -> None:
        """Append steps, and drop the oldest that they overwrite."""
        if not segments:
            return
        history, first_row = self.spaces.history, self.rows_written
        oldest_needed = first_row
        frames, before, episode_ids, origins, results, terminals = [], [], [], [], [], []
        for segment in segments:
            episode_id = self.rows_written
            stack: list[int] = []
            end = self._streams.get(segment.stream)
            # After a lost segment or a long silence, the rest is stored as an episode of its own.
            if (
                end
                and end.position == (segment.seed, segment.start)
                and first_row - end.stack[0] < self.capacity // 2
            ):
                _, episode_id, stack = end
                oldest_needed = min(oldest_needed, stack[0])
            fresh = len(segment.frames) - len(stack)
            chain = np.append(np.array(stack, np.int64), self.rows_written + np.arange(fresh))
            self.rows_written += fresh
            frames.append(segment.frames[len(stack) :])
            before.append(np.append(chain[0], chain[:-1])[len(stack) :])
            episode_ids.append(np.full(fresh, episode_id))
            origins.append(chain[history - 1 : -1])
            results.append(chain[history:])
            terminals.append((np.arange(fresh) == fresh - 1) & segment.terminated)
            if segment.stream is not None:
                position = (segment.seed, segment.start + len(segment.actions))
                self._streams[segment.stream] = _StreamEnd(
                    position, episode_id, chain[-history:].tolist()
                )
        if self.rows_written - oldest_needed > self.capacity:
            raise ValueError("one addition must fit in the table")

        rows = self._wrapped(np.arange(first_row, self.rows_written))
        self.frames[rows] = (seen := self._tensor(frames)).to(self.frames.dtype)
        if self.spaces.sees_cameras:
            self.numbers[rows] = seen[:, self._constants.number_columns]
        self.before[rows] = self._wrapped(np.concatenate(before))
        self.after[rows] = rows
        self.terminal[rows] = self._tensor(terminals).bool()
        self.episode_ids[rows] = self._tensor(episode_ids)
        # A row without a step is still read, with weight 0, by the n-step sum.
        self.env_rewards[rows] = self.feedback_rewards[rows] = 0

        step_rows = self._wrapped(np.concatenate(origins))
        self.after[step_rows] = result_rows = self._wrapped(np.concatenate(results))
        actions = np.concatenate([s.actions for s in segments])
        self.actions[step_rows] = self._tensor([actions]).to(self.actions.dtype)
        self.places[step_rows] = self._tensor([self.spaces.actions.places(actions)]).float()
        if self.spaces.is_masked:
            masks: list[Any] = [s.masks for s in segments]
            self.masks[result_rows] = self._tensor([each[1:] for each in masks])
            self.masks[step_rows] = self._tensor([each[:-1] for each in masks])
        self.env_rewards[step_rows] = self._tensor([s.rewards for s in segments]).float()
        numbers = self._wrapped(self.steps_written + np.arange(len(step_rows)))
        self._step_rows[numbers] = step_rows
        if (repeat := self.spaces.repeat) > 1:
            chosen = [each[s.chosen_at(repeat)] for each, s in zip(origins, segments, strict=True)]
            self._choice_rows[numbers] = self._wrapped(np.concatenate(chosen))
        self.steps_written += len(step_rows)
        self._evict(oldest_needed)

    def _evict(self, oldest_needed: int) -> None:
        # Steps go in order, so an addition that needs older rows takes earlier ones with it.
        while self._additions and self._additions[-1][0] >= oldest_needed:
            self._additions.pop()
        self._additions.append((oldest_needed, self.steps_written))
        while self._additions[0][0] < self.rows_written - self.capacity:
            self.first_step = self._additions.popleft()[1]

    def enlarged(self, capacity: int) -> StepTable:
        """A copy with more room. This table must not have wrapped."""
        larger = StepTable(self.spaces, capacity, self.device)
        for name, column in vars(self).items():
            if isinstance(column, Tensor):
                getattr(larger, name)[: self.rows_written] = column[: self.rows_written]
        larger.rows_written, larger.steps_written = self.rows_written, self.steps_written
        return larger

    def step_rows(self, steps: Tensor) -> Tensor:
        """The rows of steps, given by their numbers."""
        return self._step_rows[steps % self.capacity]

    def choice_rows(self, steps: Tensor) -> Tensor:
        """The rows at which those steps' actions were chosen: a value is that of a whole hold."""
        rows = self._choice_rows if self.spaces.repeat > 1 else self._step_rows
        return rows[steps % self.capacity]

    def rows_since(self, step: int) -> Tensor:
        """The rows of all steps from that number on, episode by episode, in order of play."""
        numbers = torch.arange(max(step, self.first_step), self.steps_written, device=self.device)
        rows = self.step_rows(numbers)
        return rows[self.episode_ids[rows].argsort(stable=True)]

    def observations(self, rows: Tensor) -> Tensor:
        if self.spaces.sees_cameras:
            columns, numbers = self._constants.number_columns, self.numbers.index_select(0, rows)
            return self.frames.index_select(0, rows).float().index_copy_(1, columns, numbers)
        if self.spaces.history == 1:
            return self.frames.index_select(0, rows)
        return self.frames.index_select(0, self._stacks(rows).flatten()).view(
            -1, *self.spaces.shape
        )

    def batch(self, rows: Tensor, n_step: int, gamma: float, env_weight: float) -> Batch:
        """n-step transitions. One stops short where its episode does, and a time-out bootstraps."""
        returns = torch.zeros(len(rows), device=self.device)
        discounts, reached = torch.ones_like(returns), rows
        for _ in range(n_step):
            rewards = self.feedback_rewards.index_select(0, reached)
            if env_weight:
                rewards = rewards.add(self.env_rewards.index_select(0, reached), alpha=env_weight)
            returns.addcmul_(discounts, rewards)
            following = self.after.index_select(0, reached)
            discounts = torch.where(following == reached, discounts, discounts * gamma)
            reached = following
        discounts = discounts.masked_fill(self.terminal.index_select(0, reached), 0)
        masks = [self.masks.index_select(0, r) for r in (rows, reached) if self.spaces.is_masked]
        shares = self._shares(rows) / self.places.shape[1]
        seen, next_seen = self.observations(rows), self.observations(reached)
        return Batch(seen, shares, returns, discounts, next_seen, *masks)

    def _shares(self, rows: Tensor) -> Tensor:
        """One-hot by head, but an action between two bins is shared between them."""
        distances = self.places.index_select(0, rows)[..., None] - self._constants.choices
        return (1 - distances.abs_()).clamp_(min=0)

    def _action_features(self, rows: Tensor) -> Tensor:
        if not self.spaces.actions.is_continuous:
            return self._shares(rows).flatten(1)
        constants = self._constants
        scaled = (
            (self.actions[rows] - constants.action_middles) / constants.action_reaches
        ).float()
        return torch.cat([scaled, scaled.square()], dim=1)

    def steps(self, rows: Tensor) -> Steps:
        """Some of `rows_since`, for a reward model."""

        def at(some: Tensor) -> Transitions:
            following = self.after[some]
            seen = self.observations(some), self.observations(following)
            return Transitions(
                *seen, self._action_features(some), self.terminal[following, None].float()
            )

        return Steps(self.episode_ids[rows].unique_consecutive(return_counts=True)[1], rows, at)

    def export(self, rows: Tensor) -> dict[str, np.ndarray]:
        """Some of `rows_since` as plain columns, episode after episode, for `segments_in`."""
        lengths = self.steps(rows).lengths
        ends = lengths.cumsum(0)
        history, results = self.spaces.history, self.after[rows]
        # Each episode's first stack goes in front of the frames that its steps led to.
        slots = (ends - lengths)[:, None] + torch.arange(
            len(lengths) * history, device=self.device
        ).view(-1, history)
        frame_rows = rows.new_full((len(rows) + slots.numel(),), -1)
        frame_rows[slots] = self._stacks(rows[ends - lengths])
        frame_rows[frame_rows < 0] = results
        columns = {
            "frames": self.frames[frame_rows],
            "actions": self.actions[rows],
            "rewards": self.env_rewards[rows],
            "lengths": lengths,
            "terminated": self.terminal[results[ends - 1]],
        }
        if self.spaces.sees_cameras:
            columns["numbers"] = self.numbers[frame_rows]
        if self.spaces.is_masked:
            columns["masks"] = self.masks[frame_rows]
        return {name: column.cpu().numpy() for name, column in columns.items()}

    def _stacks(self, rows: Tensor) -> Tensor:
        """For each row, the rows of its observation's frames, oldest first."""
        stack = [rows]
        for _ in range(self.spaces.history - 1):
            stack.append(self.before.index_select(0, stack[-1]))
        return torch.stack(stack[::-1], dim=1)

    def _tensor(self, parts: list) -> Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(self.device)

    def _wrapped(self, numbers: np.ndarray) -> Tensor:
        return torch.from_numpy(numbers % self.capacity).to(self.device)


def segments_in(columns: dict[str, np.ndarray], spaces: Spaces) -> Iterator[Segment]:
    """The inverse of `StepTable.export`."""
    frames, masks, history = columns["frames"], columns.get("masks"), spaces.history
    if spaces.sees_cameras:
        frames = frames.astype(np.float32)
        frames[:, spaces.number_columns] = columns["numbers"]
    step = frame = 0
    for length, terminated in zip(columns["lengths"].tolist(), columns["terminated"], strict=True):
        yield Segment(
            frames[frame : frame + length + history],
            columns["actions"][step : step + length],
            columns["rewards"][step : step + length],
            bool(terminated),
            masks=None if masks is None else masks[frame + history - 1 : frame + length + history],
        )
        step, frame = step + length, frame + length + history


def steps_of(clips: Sequence[Episode], spaces: Spaces, device: torch.device) -> Steps:
    segments = segments_of(clips, spaces)
    table = StepTable(spaces, sum(len(segment.frames) for segment in segments), device)
    table.add(segments)
    return table.steps(table.rows_since(0))
