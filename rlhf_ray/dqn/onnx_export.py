"""A policy as an ONNX model that takes observations as the env gives them."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlhf_ray.dqn.network import masked
from rlhf_ray.dqn.policy import Policy
from rlhf_ray.dqn.vision import as_planes
from rlhf_ray.envs.spaces import MASK, Spaces, leaves
from rlhf_ray.errors import UserError
from rlhf_ray.storage.run_folder import write_output


def flattened(space: spaces.Space, batch: Tensor) -> Tensor:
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


def encoded(both: Spaces, parts: list[Tensor]) -> Tensor:
    """`Spaces.encode`, for a batch. `parts` begins with the observation's."""
    if both.image:
        return as_planes(parts[0], both.image).float()
    observed = (space for _, space in leaves(both.observation))
    return torch.cat(list(map(flattened, observed, parts, strict=False)), dim=1)


def remembering(both: Spaces, now: Tensor, memory: Tensor) -> Tensor:
    [width] = both.observed_shape
    last_action, highest, lowest = memory.split([both.actions.count, width, width], 1)
    has_begun = last_action.sum(1, keepdim=True) > 0
    extremes = (torch.where(has_begun, e, now) for e in (now.maximum(highest), now.minimum(lowest)))
    return torch.cat([now, last_action, *extremes], dim=1)


class _Exported(nn.Module):
    """`Policy.act`, for a batch. What it remembers and holds is all zeros as an episode begins."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network, self._spaces = policy.network, (both := policy.spaces)
        actions = both.actions
        self.inputs, self.outputs = dict(leaves(both.observation)), ["q_values", "action"]
        if both.is_masked and not both.observes_mask:
            self.inputs[MASK] = spaces.MultiBinary(sum(actions.head_sizes))
        # What envs/memory.py adds; then for how many more steps it holds, and which choices.
        remembered = both.shape[0] - both.observed_shape[0]
        self._state_sizes = [remembered, (both.repeat > 1) * (1 + len(actions.head_sizes))]
        if size := sum(self._state_sizes):
            self.inputs["memory"] = spaces.Box(-np.inf, np.inf, (size,))
            self.outputs.append("next_memory")

    def forward(self, parts: list[Tensor]) -> tuple[Tensor, ...]:
        both, given = self._spaces, dict(zip(self.inputs, parts, strict=False))
        seen = encoded(both, parts)
        state = []
        if both.memory:
            seen = remembering(both, seen, given["memory"][:, : self._state_sizes[0]])
        q = masked(self.network(seen), self._masks(given))
        choices = q.argmax(dim=2)
        if both.repeat > 1:
            held = given["memory"][:, self._state_sizes[0] :].long()
            choices = torch.where(held[:, :1] > 0, held[:, 1:], choices)
            state = [torch.where(held[:, :1] > 0, held[:, :1], both.repeat) - 1, choices]
        if both.memory:
            one_hot = (choices[..., None] == torch.arange(both.actions.shape[1])).flatten(1)
            state = [one_hot, seen[:, -2 * both.observed_shape[0] :], *state]
        outputs = q[:, 0] if both.actions.shape[0] == 1 else q, self._own(choices)
        return (*outputs, torch.cat([each.float() for each in state], 1)) if state else outputs

    def _masks(self, given: dict[str, Tensor]) -> Tensor | None:
        if not self._spaces.is_masked:
            return None
        names = [name for name in given if MASK in name.split(".")[:2]]
        flags = torch.cat(
            [given[name].reshape(given[name].shape[0], -1).float() for name in names], 1
        )
        real = self._spaces.actions.real_choices  # the padding is forbidden already
        return flags[:, torch.tensor(real.cumsum().reshape(real.shape) - 1)] > 0

    def _own(self, choices: Tensor) -> Tensor:
        actions = self._spaces.actions
        if actions.is_joint:
            by_number = np.array([actions.own(number) for number in range(actions.count)])
            return torch.tensor(by_number).index_select(0, choices[:, 0])
        levels = torch.tensor(actions.levels.astype(actions.space.dtype)).flatten()
        chosen = levels[choices + torch.arange(0, actions.count, actions.shape[1])]
        return chosen.reshape(-1, *(actions.space.shape or ()))


def export_onnx(policy: Policy, file: Path) -> None:
    """Its outputs are `q_values` and the env's own `action`, each with a row per observation."""
    write_onnx(_Exported(policy), file)


def write_onnx(model: Any, file: Path) -> None:
    """`model` names its `outputs`, and has a space for each of its `inputs`."""
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise UserError("ONNX needs the onnx extra: pip install 'rlhf-ray[onnx]'.")
    model, batch = model.eval(), torch.export.Dim("batch")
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
