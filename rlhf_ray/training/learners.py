"""One or many learners, as one."""

from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller
from typing import Any

from ray.exceptions import RayTaskError
from ray.rllib.core.learner.learner_group import LearnerGroup

from rlhf_ray.dqn.table import Segment
from rlhf_ray.errors import UserError, one_line
from rlhf_ray.training.learner import Arrays


class LearnerLost(Exception):
    """A learner died, and its share of the replay with it."""


class Learners:
    """Calls `DQNLearner` methods by name through RLlib's LearnerGroup."""

    def __init__(self, group: LearnerGroup) -> None:
        self._group = group
        self._online_sizes = [0] * max(1, len(group))
        self._shard_of_stream: dict[int | None, int] = {}

    @property
    def all_have_online_steps(self) -> bool:
        return min(self._online_sizes) > 0

    def all(self, method: str, *arguments: Any) -> Any:
        """Call every learner. Returns the first one's result."""
        return self._call(methodcaller(method, *arguments))[0]

    def one(self, method: str, *arguments: Any, learner: int = 0) -> Any:
        return self._call(methodcaller(method, *arguments), [learner])[0]

    def add_online(self, segments: Sequence[Segment], online_steps: int) -> None:
        """An episode's steps all go to the same learner, so that it stays whole."""
        shards: list[list[Segment]] = [[] for _ in self._online_sizes]
        known = self._shard_of_stream
        # As when the driver samples alone. No learner can update until each has steps.
        are_envs_few = len(known.keys() | {each.stream for each in segments}) < len(shards)
        for segment in segments:
            if are_envs_few and segment.start == 0 and segment.stream in known:
                known[segment.stream] = (known[segment.stream] + 1) % len(shards)
            shards[known.setdefault(segment.stream, len(known) % len(shards))].append(segment)
        for learner, shard in enumerate(shards):
            self._online_sizes[learner] = self.one(
                "add_online", shard, online_steps, learner=learner
            )

    def online_parts(self) -> Iterator[Arrays]:
        """Every shard's steps, roughly oldest first."""
        counts = self._call(methodcaller("count_online_parts"))
        for index in range(max(counts)):
            for learner, parts in enumerate(counts):
                if index < parts:
                    yield self.one("online_part", index, learner=learner)

    def restore(self, shared: tuple[Arrays, Arrays, dict], parts: Iterator[Arrays]) -> None:
        self.all("set_shared_state", *shared)
        sizes = self._online_sizes = [0] * len(self._online_sizes)
        for index, part in enumerate(parts):
            learner = index % len(sizes)
            sizes[learner] = self.one("add_online_part", part, learner=learner)

    def _call(self, function: Callable, learners: list[int] | None = None) -> list[Any]:
        replies = self._group.foreach_learner(
            function, remote_actor_ids=learners, healthy_only=False
        )
        results = sorted(replies, key=lambda reply: reply.actor_id or 0)
        errors = [result.get() for result in results if not result.ok]
        # When one dies, the others fail in their next exchange of gradients.
        if lost := [error for error in errors if not isinstance(error, RayTaskError)]:
            raise LearnerLost(one_line(lost[0]))
        if errors:
            raise errors[0].cause if isinstance(errors[0].cause, UserError) else errors[0]
        return [result.get() for result in results]
