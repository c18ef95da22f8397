"""Between an env's own spaces and the arrays that the networks use."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rlhf_ray.envs.actions import Actions
from rlhf_ray.errors import UserError

MAX_CHANNELS = 4
MIN_IMAGE_SIDE = 36  # the least that the Nature CNN takes
MASK = "action_mask"


class Camera(NamedTuple):
    """A picture, and the column where it starts in a flat observation."""

    start: int
    shape: tuple[int, ...]

    @property
    def channels_last(self) -> bool:
        return len(self.shape) >= 3 and self.shape[-1] <= MAX_CHANNELS

    @property
    def planes(self) -> tuple[int, ...]:
        """Its shape with the channels, and any stacked frames, first."""
        sides = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
        return (math.prod(self.shape) // math.prod(sides), *sides)


def cameras_in(space: spaces.Space) -> tuple[Camera, ...]:
    """Bytes, with two long sides: HW, CHW or HWC, each perhaps stacked."""
    found, start = [], 0
    for _, leaf in leaves(space):
        camera = Camera(start, leaf.shape or ())
        is_bytes = isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8
        if is_bytes and len(camera.shape) >= 2 and min(camera.planes[1:]) >= MIN_IMAGE_SIDE:
            found.append(camera)
        start += spaces.flatdim(leaf)
    return tuple(found)


def leaves(space: spaces.Space, name: str = "observation") -> Iterator[tuple[str, spaces.Space]]:
    """Each part of a Dict or Tuple with its name, in the order that flattening uses."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield name, space
        return
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    for key, part in parts:
        yield from leaves(part, f"{name}.{key}")


def columns_besides(cameras: Sequence[Camera], columns: int) -> np.ndarray:
    is_other = np.ones(columns, bool)
    for start, shape in cameras:
        is_other[start : start + math.prod(shape)] = False
    return np.flatnonzero(is_other)


@dataclass(frozen=True)
class Spaces:
    """Observations become float32 vectors or channel-first uint8 images."""

    observation: spaces.Space
    action: spaces.Space
    history: int = 1  # an image observation is a stack of this many frames, oldest first
    memory: bool = False
    bins: int = 0
    repeat: int = 1
    is_joint: bool = False
    is_masked: bool = False
    sees_cameras: bool = False  # those within a Dict or Tuple

    def __post_init__(self) -> None:
        self.actions  # noqa: B018 (it refuses what it can't take)
        describe(self.observation)
        if self.memory and self.has_pictures:
            raise UserError("memory=true isn't for images: wrap the env in FrameStackObservation.")

    @cached_property
    def actions(self) -> Actions:
        return Actions(self.action, self.bins, self.repeat, self.is_joint)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of what the networks see."""
        observed = self.observed_shape
        return (3 * observed[0] + self.actions.count,) if self.memory else observed

    @cached_property
    def observed_shape(self) -> tuple[int, ...]:
        """Of an encoded observation."""
        return self.image.planes if self.image else (spaces.flatdim(self.observation),)

    @cached_property
    def image(self) -> Camera | None:
        """If the whole observation is one."""
        is_box = isinstance(self.observation, spaces.Box)
        return next(iter(cameras_in(self.observation)), None) if is_box else None

    @cached_property
    def is_image(self) -> bool:
        return self.image is not None

    @cached_property
    def cameras(self) -> tuple[Camera, ...]:
        return cameras_in(self.observation) if self.sees_cameras else ()

    @property
    def has_pictures(self) -> bool:
        return self.is_image or self.sees_cameras

    @cached_property
    def number_columns(self) -> np.ndarray:
        """Those that are in no picture."""
        return columns_besides(self.cameras, 0 if self.is_image else self.shape[0])

    @cached_property
    def observes_mask(self) -> bool:
        return isinstance(self.observation, spaces.Dict) and MASK in self.observation.spaces

    @property
    def preset(self) -> str | None:
        """The preset that holds the defaults for such observations, if they need their own."""
        if isinstance(self.observation, spaces.Discrete):
            return "tabular"
        return "images" if self.has_pictures else None

    @cached_property
    def _box_keys(self) -> list[Any]:
        """Of a Dict of nothing but Boxes, as a robot's is. Gymnasium is slow to flatten it."""
        parts = self.observation.spaces if isinstance(self.observation, spaces.Dict) else {}
        return list(parts) if all(type(part) is spaces.Box for part in parts.values()) else []

    def encode(self, observation: Any) -> np.ndarray:
        if self.image:
            image = np.moveaxis(observation, -1, -3) if self.image.channels_last else observation
            return np.array(image, dtype=np.uint8, order="C").reshape(self.observed_shape)
        if self._box_keys:
            observation = np.concatenate([observation[key] for key in self._box_keys], axis=None)
        elif type(self.observation) is not spaces.Box:
            observation = spaces.flatten(self.observation, observation)
        # A copy, as some envs hand out the same array at each step.
        return np.array(observation, dtype=np.float32).reshape(self.observed_shape)

    def check_unchanged(self, stored: dict[str, Any], env_name: str) -> None:
        """`stored` is `to_json` of the spaces that a run was trained on."""
        stored = Spaces.from_json(stored).to_json()
        for part, now in self.to_json().items():
            if now != stored[part]:
                raise UserError(
                    f"{env_name} no longer has the spaces that the run was trained on (its {part} "
                    f"was {stored[part]}, and is {now}): undo that change, or train anew."
                )

    def __reduce__(self) -> tuple:
        # Without the observation's bounds, which are large for images.
        return Spaces.from_json, (self.to_json(),)

    def to_json(self) -> dict[str, Any]:
        action = describe(self.action)
        if isinstance(self.action, spaces.Box):
            action |= {"low": self.action.low.tolist(), "high": self.action.high.tolist()}
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return values | {"observation": describe(self.observation), "action": action}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Spaces:
        own: dict[str, Any] = {name: rebuild(data[name]) for name in ("observation", "action")}
        # The first release had one head, and didn't say so.
        unsaid = {"is_joint": data["action"]["type"] == "MultiDiscrete"}
        return cls(**{**unsaid, **data, **own})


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
            low: Any
            high: Any
            low, high = bounds.get(dtype.kind, (0, 1))
            if "low" in data:
                low, high = (np.array(data[name], dtype) for name in ("low", "high"))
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
