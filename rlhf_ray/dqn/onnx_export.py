"""A policy as an ONNX model that takes observations as the env gives them."""

import logging
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlhf_ray.dqn.policy import Policy
from rlhf_ray.errors import UserError
from rlhf_ray.storage.run_folder import write_output


def _leaves(space: spaces.Space, name: str) -> Iterator[tuple[str, spaces.Space]]:
    """One input for each part of a Dict or Tuple, in the order that flattening uses."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield name, space
        return
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    for key, part in parts:
        yield from _leaves(part, f"{name}.{key}")


def _flattened(space: spaces.Space, batch: Tensor) -> Tensor:
    """`gymnasium.spaces.flatten`, in operations that ONNX has."""
    columns = batch.reshape(batch.shape[0], -1)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return columns.float()
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    values = np.concatenate(
        [start + np.arange(n) for start, n in zip(np.ravel(space.start), sizes, strict=True)]
    )
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return (columns.index_select(1, torch.tensor(owners)) == torch.tensor(values)).float()


class _Exported(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network, self._spaces = policy.network, policy.spaces
        self.inputs = dict(_leaves(policy.spaces.observation, "observation"))
        self._env_actions = torch.tensor(np.array(policy.spaces.env_actions))
        self.outputs, self._memory_size = ["q_values", "action"], 0
        if policy.spaces.memory:
            self._memory_size = policy.spaces.shape[0] - policy.spaces.observed_shape[0]
            self.inputs["memory"] = spaces.Box(-np.inf, np.inf, (self._memory_size,))
            self.outputs.append("next_memory")

    def forward(self, parts: list[Tensor]) -> tuple[Tensor, ...]:
        if self._spaces.is_image:
            images = parts[0].movedim(-1, -3) if self._spaces.channels_last else parts[0]
            encoded = images.reshape(-1, *self._spaces.shape).float()
        else:
            encoded = torch.cat(list(map(_flattened, self.inputs.values(), parts)), dim=1)
        count, extremes = self._spaces.action_count, []
        if self._memory_size:  # as in envs/memory.py. All zeros, with no action, begins an episode
            [width] = self._spaces.observed_shape
            now, last_action, highest, lowest = encoded.split([width, count, width, width], dim=1)
            has_begun = last_action.sum(1, keepdim=True) > 0
            extremes = [
                torch.where(has_begun, e, now) for e in (now.maximum(highest), now.minimum(lowest))
            ]
            encoded = torch.cat([now, last_action, *extremes], dim=1)
        q_values = self.network(encoded)
        action = q_values.argmax(dim=1)
        outputs = q_values, self._env_actions.index_select(0, action)
        if not extremes:
            return outputs
        return *outputs, torch.cat([(action[:, None] == torch.arange(count)).float(), *extremes], 1)


def export_onnx(policy: Policy, file: Path) -> None:
    """Its outputs are `q_values` and the env's own `action`, each with a row per observation."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("--onnx needs the onnx extra: pip install 'rlhf-ray[onnx]'.")
    model, batch = _Exported(policy).eval(), torch.export.Dim("batch")
    examples = [
        torch.from_numpy(np.zeros((2, *(s.shape or ())), s.dtype)) for s in model.inputs.values()
    ]
    # It would list torchvision's absent operators.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            (examples,),
            input_names=list(model.inputs),
            output_names=model.outputs,
            dynamic_shapes=([{0: batch} for _ in examples],),
            verbose=False,
        )
    assert program is not None
    write_output(file, program.model_proto.SerializeToString())
