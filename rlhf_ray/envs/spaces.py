"""Between an env's own spaces and the arrays and action numbers that the networks use."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from rlhf_ray.errors import UserError

MAX_ACTIONS = 10_000
MAX_CHANNELS = 4
MIN_IMAGE_SIDE = 36  # the least that the Nature CNN takes


@dataclass(frozen=True)
class Spaces:
    """Observations become float32 vectors or channel-first uint8 images; actions count from 0."""

    observation: spaces.Space
    action: spaces.Space
    history: int = 1  # an image observation is a stack of this many frames, oldest first
    memory: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.action, spaces.Discrete | spaces.MultiDiscrete):
            raise UserError(
                f"DQN needs discrete actions, but this env's are {self.action}: "
                "choose a discrete variant of the env, or wrap it to discretise them."
            )
        if self.action_count > MAX_ACTIONS:
            raise UserError(
                f"This env has {self.action_count:,} actions, and the limit is {MAX_ACTIONS:,}: "
                "wrap it to offer fewer."
            )
        describe(self.observation)
        if self.memory and self.is_image:
            raise UserError("memory=true isn't for images: wrap the env in FrameStackObservation.")

    @cached_property
    def _choices(self) -> tuple[np.ndarray, np.ndarray]:
        """The size and first value of each part of an action."""
        action: Any = self.action
        sizes = action.n if isinstance(action, spaces.Discrete) else action.nvec
        return np.ravel(sizes), np.ravel(action.start)

    @cached_property
    def action_count(self) -> int:
        return math.prod(self._choices[0].tolist())

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of what the networks see."""
        observed = self.observed_shape
        return (3 * observed[0] + self.action_count,) if self.memory else observed

    @cached_property
    def observed_shape(self) -> tuple[int, ...]:
        """Of an encoded observation."""
        if not self.is_image:
            return (spaces.flatdim(self.observation),)
        sides = [size for size in self.observation.shape or () if size > MAX_CHANNELS][-2:]
        return (spaces.flatdim(self.observation) // math.prod(sides), *sides)

    @cached_property
    def is_image(self) -> bool:
        """Bytes, with two long sides: HW, CHW or HWC, each perhaps stacked."""
        box = self.observation
        if not isinstance(box, spaces.Box) or box.dtype != np.uint8 or len(box.shape) < 2:
            return False
        return min(box.shape[-3:-1] if self.channels_last else box.shape[-2:]) >= MIN_IMAGE_SIDE

    @property
    def preset(self) -> str | None:
        """The preset that holds the defaults for such observations, if they need their own."""
        if isinstance(self.observation, spaces.Discrete):
            return "tabular"
        return "images" if self.is_image else None

    @cached_property
    def channels_last(self) -> bool:
        shape = self.observation.shape or ()
        return len(shape) >= 3 and shape[-1] <= MAX_CHANNELS

    @cached_property
    def env_actions(self) -> list[Any]:
        """The env's own action for each action number."""
        sizes, starts = self._choices
        parts = np.stack(np.unravel_index(np.arange(self.action_count), sizes), axis=1) + starts
        if isinstance(self.action, spaces.Discrete):
            return parts[:, 0].tolist()
        return [row.reshape(self.action.shape).astype(self.action.dtype) for row in parts]

    def action_numbers(self, env_actions: np.ndarray) -> np.ndarray:
        """The numbers of a column of the env's own actions. ValueError if one isn't the env's."""
        sizes, starts = self._choices
        parts = env_actions.reshape(len(env_actions), len(sizes)) - starts
        if (parts != np.round(parts)).any():
            raise ValueError("actions must be whole numbers")
        return np.ravel_multi_index(tuple(parts.astype(np.int64).T), tuple(sizes))

    def encode(self, observation: Any) -> np.ndarray:
        if self.is_image:
            image = np.moveaxis(observation, -1, -3) if self.channels_last else observation
            return np.array(image, dtype=np.uint8, order="C").reshape(self.observed_shape)
        if type(self.observation) is not spaces.Box:
            observation = spaces.flatten(self.observation, observation)
        # A copy, as some envs hand out the same array at each step.
        return np.array(observation, dtype=np.float32).reshape(self.observed_shape)

    def check_unchanged(self, stored: dict[str, Any], env_name: str) -> None:
        """`stored` is `to_json` of the spaces that a run was trained on."""
        stored = {"memory": False} | stored
        for part, now in self.to_json().items():
            if now != stored[part]:
                raise UserError(
                    f"{env_name} no longer has the spaces that the run was trained on (its {part} "
                    f"was {stored[part]}, and is {now}): undo that change, or train anew."
                )

    def __reduce__(self) -> tuple:
        # Without the bounds, which nothing here uses and which are large for images.
        return Spaces.from_json, (self.to_json(),)

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": describe(self.observation),
            "action": describe(self.action),
            "history": self.history,
            "memory": self.memory,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        own = rebuild(data["observation"]), rebuild(data["action"])
        return cls(*own, data["history"], data.get("memory", False))


def describe(space: spaces.Space) -> dict[str, Any]:
    """As much of a space as encoding needs, in plain JSON."""
    match space:
        case spaces.Box():
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype)}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            sizes, starts = space.nvec.tolist(), space.start.tolist()
            return {"type": "MultiDiscrete", "n": sizes, "start": starts}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "shape": list(space.shape)}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe(part) for part in space.spaces]}
        case spaces.Dict():
            return {"type": "Dict", "parts": [[k, describe(v)] for k, v in space.spaces.items()]}
    raise UserError(
        f"Observations of type {type(space).__name__} have no fixed size: "
        "wrap the env to give Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
    )


def rebuild(data: dict[str, Any]) -> spaces.Space:
    match data["type"]:
        case "Box":
            dtype = np.dtype(data["dtype"])
            bounds = {"u": (0, 255), "f": (-np.inf, np.inf)}
            low, high = bounds.get(dtype.kind, (0, 1))
            return spaces.Box(low, high, tuple(data["shape"]), dtype.type)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"])
        case "Tuple":
            return spaces.Tuple([rebuild(part) for part in data["parts"]])
    return spaces.Dict([(key, rebuild(part)) for key, part in data["parts"]])
