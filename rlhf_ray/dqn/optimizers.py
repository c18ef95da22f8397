"""Optimisers for one flat parameter vector.

torch's classes cost more per step than a small network's arithmetic, and import the compiler when
first built.
"""

from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam


class Optimizer(Protocol):
    state: dict[str, Tensor]

    def step(self, gradient: Tensor) -> None: ...


def _zero_state(parameters: Tensor) -> dict[str, Tensor]:
    return {
        "mean": torch.zeros_like(parameters),
        "square": torch.zeros_like(parameters),
        "steps": parameters.new_zeros(()),
    }


class Adam:
    """Adam, with decoupled weight decay."""

    def __init__(self, parameters: Tensor, learning_rate: float, weight_decay: float = 0) -> None:
        self._parameters, self._rate, self._decay = parameters, learning_rate, weight_decay
        self.state = _zero_state(parameters)

    def step(self, gradient: Tensor) -> None:
        state = self.state
        adam(
            *([self._parameters], [gradient], [state["mean"]], [state["square"]]),
            max_exp_avg_sqs=[],
            state_steps=[state["steps"]],
            fused=True,
            capturable=gradient.is_cuda,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._rate,
            weight_decay=self._decay,
            eps=1e-8,
            maximize=False,
        )


class RMSprop:
    """Centred RMSprop, as in Mnih et al. (2015)."""

    def __init__(self, parameters: Tensor, learning_rate: float) -> None:
        self._parameters, self._rate = parameters, learning_rate
        self.state = _zero_state(parameters)

    def step(self, gradient: Tensor) -> None:
        mean, square = self.state["mean"], self.state["square"]
        mean.lerp_(gradient, 0.05)
        square.mul_(0.95).addcmul_(gradient, gradient, value=0.05)
        # Not torch's own, whose sqrt on a CPU takes longer than all the rest.
        spread = square.addcmul(mean, mean, value=-1).clamp_(min=0).rsqrt_().reciprocal_()
        self._parameters.addcdiv_(gradient, spread.add_(0.01), value=-self._rate)
