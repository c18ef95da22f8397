"""Optimisers for one flat parameter vector.

torch's classes cost more per step than a small network's arithmetic, and import the compiler when
first built.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim.adam import adam


@dataclass(frozen=True, eq=False)
class Optimizer(ABC):
    """Frozen, because a trace or a CUDA graph of `step` keeps the numbers that it first saw."""

    parameters: Tensor
    learning_rate: float
    state: dict[str, Tensor] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.state.update(
            mean=torch.zeros_like(self.parameters),
            square=torch.zeros_like(self.parameters),
            steps=self.parameters.new_zeros(()),
        )

    @abstractmethod
    def step(self, gradient: Tensor) -> None: ...


@dataclass(frozen=True, eq=False)
class Adam(Optimizer):
    """Adam, with decoupled weight decay."""

    weight_decay: float = 0

    def step(self, gradient: Tensor) -> None:
        state = self.state
        adam(
            *([self.parameters], [gradient], [state["mean"]], [state["square"]]),
            max_exp_avg_sqs=[],
            state_steps=[state["steps"]],
            fused=True,
            capturable=gradient.is_cuda,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )


@dataclass(frozen=True, eq=False)
class RMSprop(Optimizer):
    """Centred RMSprop, as in Mnih et al. (2015)."""

    def step(self, gradient: Tensor) -> None:
        mean, square = self.state["mean"], self.state["square"]
        mean.lerp_(gradient, 0.05)
        square.mul_(0.95).addcmul_(gradient, gradient, value=0.05)
        # Not torch's own, whose sqrt on a CPU takes longer than all the rest.
        spread = square.addcmul(mean, mean, value=-1).clamp_(min=0).rsqrt_().reciprocal_()
        self.parameters.addcdiv_(gradient, spread.add_(0.01), value=-self.learning_rate)
