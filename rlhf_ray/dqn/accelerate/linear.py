"""A linear layer's arithmetic, through the fastest of torch's CPU libraries for its shape."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_HAS_BOTH = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
# oneDNN takes longer than MKL to set up, and then multiplies twice as fast on AMD's cores.
_ONEDNN_MULTIPLICATIONS = 2**20
_NARROW = 16  # MKL is slow to fill fewer columns than a vector register holds


def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # An exported model must hold plain operations, for a batch of any size.
    if not (_HAS_BOTH and inputs.is_cpu and inputs.dim() == 2) or torch.compiler.is_compiling():
        return F.linear(inputs, weight, bias)
    apply = _Differentiable.apply if torch.is_grad_enabled() else _product
    return apply(inputs, weight, bias)


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias."""
    if left.shape[0] * right.numel() < _ONEDNN_MULTIPLICATIONS:
        return F.linear(left, right, bias)
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")


class _Differentiable(torch.autograd.Function):
    """torch gives the oneDNN operation no derivative."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        to_inputs = _product(gradient, weight.T) if ctx.needs_input_grad[0] else None
        if inputs.shape[1] < _NARROW:
            return to_inputs, _product(inputs.T, gradient.T).T, gradient.sum(0)
        return to_inputs, _product(gradient.T, inputs.T), gradient.sum(0)
