"""A learned reward as an ONNX model that takes transitions as the env gives them."""

from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlhf_ray.dqn.onnx_export import encoded, flattened, remembering, write_onnx
from rlhf_ray.envs.spaces import leaves
from rlhf_ray.rewards.reward import Reward


class _Exported(nn.Module):
    """What it remembers is all zeros as an episode begins."""

    def __init__(self, reward: Reward) -> None:
        super().__init__()
        self.model, self._spaces, self._paid = (
            reward.model,
            (both := reward.spaces),
            reward.step_function(torch),
        )
        self._observed = dict(leaves(both.observation))
        self._following = dict(leaves(both.observation, "next_observation"))
        ending = spaces.Box(0, 1, (), np.bool_)  # type: ignore[arg-type]
        self.inputs = (
            self._observed | {"action": both.action} | self._following | {"terminated": ending}
        )
        self.outputs = ["reward"]
        if both.memory:
            self.inputs["memory"] = spaces.Box(
                -np.inf, np.inf, (both.shape[0] - both.observed_shape[0],)
            )
            self.outputs.append("next_memory")

    def forward(self, parts: list[Tensor]) -> tuple[Tensor, ...]:
        both, given = self._spaces, dict(zip(self.inputs, parts, strict=True))
        before, after = (
            encoded(both, [given[name] for name in names])
            for names in (self._observed, self._following)
        )
        features, one_hot = self._action_features(given["action"])
        if both.memory:
            before = remembering(both, before, given["memory"])
            extremes = before[:, -2 * both.observed_shape[0] :]
            after = remembering(both, after, torch.cat([one_hot, extremes], dim=1))
        paid = self._paid(before, after, features, given["terminated"].float()[:, None])
        return (paid, after[:, both.observed_shape[0] :]) if both.memory else (paid,)

    def _action_features(self, own: Tensor) -> tuple[Tensor, Tensor]:
        """Those of `Transitions`, and each head's nearest choice."""
        actions = self._spaces.actions
        if actions.is_joint:
            by_number = torch.tensor(np.array([actions.own(n) for n in range(actions.count)]))
            parts = flattened(actions.space, own) @ flattened(actions.space, by_number).T
            return (one_hot := (parts == by_number[0].numel()).float()), one_hot
        values = own.reshape(own.shape[0], -1).float()
        misses = (values[..., None] - torch.tensor(actions.levels).float()).abs()
        one_hot = (misses.argmin(2)[..., None] == torch.arange(actions.shape[1])).flatten(1).float()
        if not actions.is_continuous:
            return one_hot, one_hot
        middles, reaches = (torch.tensor(each).float() for each in actions.middles_and_reaches)
        scaled = ((values - middles) / reaches).clamp(-1, 1)
        return torch.cat([scaled, scaled.square()], dim=1), one_hot


def export_reward_onnx(reward: Reward, file: Path) -> None:
    write_onnx(_Exported(reward), file)
