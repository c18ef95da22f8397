"""One or many learners, as one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Concatenate

from rlhf_ray.config.migrations import weight_in_reward_scale
from rlhf_ray.data.steps import Segment, segments_of
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.storage.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.calls import call_of
from rlhf_ray.training.learner import Learner


class Learners(ABC):
    def __init__(self, count: int, spaces: Spaces) -> None:
        self.spaces, self._online_sizes = spaces, [0] * count
        self._shard_of_stream: dict[int | None, int] = {}

    @abstractmethod
    def _run[T](self, call: Callable[[Learner], T], learners: list[int] | None = None) -> list[T]:
        """On those learners, or on all."""

    def all[**P, T](
        self, method: Callable[Concatenate[Learner, P], T], *a: P.args, **k: P.kwargs
    ) -> T:
        """Call every learner. Returns the first one's result."""
        return self._run(call_of(method, *a, **k))[0]

    def one[T](self, call: Callable[[Learner], T], learner: int = 0) -> T:
        return self._run(call, [learner])[0]

    @property
    def all_have_online_steps(self) -> bool:
        return min(self._online_sizes) > 0

    def add_demonstrations(self, episodes: Sequence[Episode]) -> None:
        self.all(Learner.add_demonstrations, segments_of(episodes, self.spaces))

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
            adding = call_of(Learner.add_online, shard, online_steps)
            self._online_sizes[learner] = self.one(adding, learner)

    def save(self, writer: CheckpointWriter) -> None:
        trainer, offline, writer.values["offline_layout"] = self.one(Learner.shared_state)
        writer.add_arrays("trainer", trainer)
        writer.add_arrays("offline", offline)
        counts = enumerate(self._run(Learner.count_online_parts))
        oldest_first = sorted((i, learner) for learner, count in counts for i in range(count))
        for number, (index, learner) in enumerate(oldest_first):
            part = self.one(call_of(Learner.online_part, index), learner)
            writer.add_arrays(f"online-{number:05d}", part)

    def load(self, reader: CheckpointReader) -> None:
        trainer, values, sizes = reader.arrays("trainer"), reader.values, self._online_sizes
        trainer["reward_scale"] *= weight_in_reward_scale(values["settings"])
        offline = reader.arrays("offline"), values["offline_layout"]
        self.all(Learner.set_shared_state, trainer, *offline)
        for learner, part in zip(cycle(range(len(sizes))), reader.numbered("online-")):
            sizes[learner] = self.one(call_of(Learner.add_online_part, part), learner)


class LocalLearners(Learners):
    """One, in this process."""

    def __init__(self, learner: Learner, spaces: Spaces) -> None:
        super().__init__(1, spaces)
        self.learner = learner

    def _run[T](self, call: Callable[[Learner], T], learners: list[int] | None = None) -> list[T]:
        return [call(self.learner)]
