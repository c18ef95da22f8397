"""Between an env's own spaces and the arrays and action numbers that the networks use."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from rlhf_ray.errors import UserError

MAX_ACTIONS = 10_000


@dataclass(frozen=True)
class Spaces:
    """Observations become flat float32 vectors; actions are numbered from 0."""

    observation: spaces.Space
    action: spaces.Space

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
        """The shape of an encoded observation."""
        return (spaces.flatdim(self.observation),)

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
        if type(self.observation) is not spaces.Box:
            observation = spaces.flatten(self.observation, observation)
        # A copy, as some envs hand out the same array at each step.
        return np.array(observation, dtype=np.float32).reshape(self.shape)

    def to_json(self) -> dict[str, Any]:
        return {"observation": describe(self.observation), "action": describe(self.action)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        return cls(rebuild(data["observation"]), rebuild(data["action"]))


def describe(space: spaces.Space) -> dict[str, Any]:
    """As much of a space as encoding needs, in plain JSON."""
    match space:
        case spaces.Box():
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype)}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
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
            return spaces.Box(0, 1, tuple(data["shape"]), np.dtype(data["dtype"]).type)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"])
        case "Tuple":
            return spaces.Tuple([rebuild(part) for part in data["parts"]])
    return spaces.Dict([(key, rebuild(part)) for key, part in data["parts"]])
