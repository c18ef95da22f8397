"""A trained policy: load it and act. It needs neither Ray nor the env, and runs no stored code."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from rlhf_ray.dqn.network import Architecture, QNetwork, Weights, get_weights, seeded, set_weights
from rlhf_ray.envs.actions import Action
from rlhf_ray.envs.memory import remembered
from rlhf_ray.envs.spaces import MASK, Spaces
from rlhf_ray.errors import UserError
from rlhf_ray.storage.mirror import readable
from rlhf_ray.storage.run_folder import Run, check_version, write_atomically

if TYPE_CHECKING:
    from rlhf_ray.envs.build import Env
    from rlhf_ray.envs.play import Playthrough

FORMAT_VERSION = 1


class Policy:
    """The greedy policy of a Q-network."""

    def __init__(
        self, spaces: Spaces, architecture: Architecture, weights: Weights | None = None
    ) -> None:
        self.spaces = spaces
        with seeded(0):
            self.network = QNetwork(architecture)
        if weights:
            set_weights(self.network, weights)
        self._steps: int | None = None  # since `reset`
        self._last: tuple[np.ndarray | None, Action] = (None, None)  # what it saw, and did

    def reset(self) -> None:
        """Before each episode. It does nothing unless the policy remembers or holds actions."""
        self._steps, self._last = 0, (None, None)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The best action for one observation, both as the env has them. Call it at every step.

        `mask` is the env's `info["action_mask"]`.
        """
        spaces = self.spaces
        try:
            seen = spaces.encode(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UserError(
                f"act takes one observation as the env gives it, and this doesn't fit: {error}"
            ) from None
        masks = self._masks(observation, mask)
        if not spaces.memory and spaces.repeat == 1:
            return spaces.actions.own(self._best(seen, masks))
        if self._steps is None:
            habit = "has memory" if spaces.memory else "holds its actions"
            raise UserError(f"This policy {habit}: call policy.reset() before each episode.")
        if spaces.memory:
            seen = remembered(seen, spaces.actions, *self._last)
        action = self._last[1] if self._steps % spaces.repeat else self._best(seen, masks)
        self._steps, self._last = self._steps + 1, (seen, action)
        return spaces.actions.own(action)

    def _masks(self, observation: Any, given: Any) -> np.ndarray | None:
        if given is None and self.spaces.is_masked:
            if not self.spaces.observes_mask:
                raise UserError(
                    'This policy learned with masks: call act(observation, info["action_mask"]).'
                )
            given = observation[MASK]
        try:
            return None if given is None else self.spaces.actions.mask(given)[None]
        except ValueError as error:
            raise UserError(f"The mask can't be used: {error}.") from None

    def _best(self, seen: np.ndarray, masks: np.ndarray | None) -> Action:
        return self.spaces.actions.recorded(self.network.greedy(seen[None], masks)[0])

    def choices(self, plays: Sequence[Playthrough]) -> list[list[int] | None]:
        """For each episode under way, its best choices, or None while it holds an action."""
        due = plays if self.spaces.repeat == 1 else [p for p in plays if not p.is_holding]
        if not due:
            return [None] * len(plays)
        masks = np.array([play.masks[-1] for play in due]) if self.spaces.is_masked else None
        best = iter(self.network.greedy(np.array([p.observations[-1] for p in due]), masks))
        return list(best) if due is plays else [None if p.is_holding else next(best) for p in plays]

    def choose_all(self, plays: Sequence[Playthrough]) -> list[Action]:
        recorded, pairs = self.spaces.actions.recorded, zip(plays, self.choices(plays), strict=True)
        return [recorded(choices) if choices else play.last_action for play, choices in pairs]

    def choose(self, play: Playthrough) -> Action:
        return self.choose_all([play])[0]

    def check_fits(self, env: Env) -> None:
        env.spaces.check_unchanged(self.spaces.to_json(), env.name)

    def save(self, path: Path) -> None:
        description = {
            "version": FORMAT_VERSION,
            "spaces": self.spaces.to_json(),
            "architecture": self.network.architecture.to_json(),
        }
        metadata = {"rlhf_ray_policy": json.dumps(description)}
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, safetensors.numpy.save(get_weights(self.network), metadata))


def load_policy(run: str | os.PathLike[str]) -> Policy:
    """A run's delivered policy, or its newest snapshot if it is unfinished. Takes a file too."""
    with readable(run) as path:
        return _load(path)


def _load(path: Path) -> Policy:
    if not path.is_file():
        folder = Run.open(path)
        saved = [file for file in (*folder.snapshots(), folder.policy_path) if file.exists()]
        if not saved:
            raise UserError(f"{path} holds no policy yet: go on with `rlhf-ray resume {path}`.")
        path = saved[-1]
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})["rlhf_ray_policy"])
            weights = file.get_tensors()
    except safetensors.SafetensorError, KeyError, ValueError:
        raise UserError(
            f"{path} isn't a whole rlhf-ray policy: give a run folder or one of its snapshots."
        ) from None
    check_version(description["version"], FORMAT_VERSION, path)
    architecture = Architecture.from_json(description["architecture"])
    return Policy(Spaces.from_json(description["spaces"]), architecture, weights)
