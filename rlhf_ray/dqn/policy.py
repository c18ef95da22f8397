"""A trained policy: load it and act. It needs neither Ray nor the env, and runs no stored code."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from rlhf_ray.dqn.network import Architecture, QNetwork, Weights, get_weights, seeded, set_weights
from rlhf_ray.envs.memory import remembered
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.errors import UserError
from rlhf_ray.storage.mirror import readable
from rlhf_ray.storage.run_folder import Run, check_version, write_atomically

if TYPE_CHECKING:
    from rlhf_ray.envs.build import Env

FORMAT_VERSION = 1


class Policy:
    """The greedy policy of a Q-network."""

    def __init__(self, spaces: Spaces, architecture: Architecture, weights: Weights) -> None:
        self.spaces = spaces
        with seeded(0):
            self.network = QNetwork(architecture)
        set_weights(self.network, weights)
        self._is_reset = False
        self._last: tuple[np.ndarray | None, int] = (None, 0)  # what it saw, and did

    def reset(self) -> None:
        """Before each episode. It does nothing unless the policy has memory."""
        self._is_reset, self._last = True, (None, 0)

    def act(self, observation: Any) -> Any:
        """The best action for one observation, both as the env has them."""
        try:
            encoded = self.spaces.encode(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UserError(
                f"act takes one observation as the env gives it, and this doesn't fit: {error}"
            ) from None
        if not self.spaces.memory:
            return self.spaces.env_actions[self.choose(encoded)]
        if not self._is_reset:
            raise UserError("This policy has memory: call policy.reset() before each episode.")
        seen = remembered(encoded, self.spaces.action_count, *self._last)
        self._last = seen, self.choose(seen)
        return self.spaces.env_actions[self._last[1]]

    def choose(self, encoded_observation: np.ndarray) -> int:
        """The best action's number."""
        return self.network.greedy(encoded_observation[None])[0]

    def check_fits(self, env: "Env") -> None:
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


def load_policy(run: "str | os.PathLike[str]") -> Policy:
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
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise UserError(
            f"{path} isn't a whole rlhf-ray policy: give a run folder or one of its snapshots."
        ) from None
    check_version(description["version"], FORMAT_VERSION, path)
    architecture = Architecture.from_json(description["architecture"])
    return Policy(Spaces.from_json(description["spaces"]), architecture, weights)
