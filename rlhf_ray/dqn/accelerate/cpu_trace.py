"""Replay a fixed sequence of CPU work without Python's and autograd's bookkeeping."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class Traced:
    """Calls `work` from a trace: the CPU's counterpart of a CUDA graph.

    A call with new shapes notes each operation, and later ones repeat them on the same memory, so
    that views and allocations cost nothing. `work` must use the same tensors each time, besides
    its arguments, and no Python number that may change. Reading a tensor's value is an error.
    """

    def __init__(self, work: Callable[..., None]) -> None:
        self._work = work
        self._shapes: list[torch.Size] | None = None
        self._slots: list[Tensor] = []
        self._operations: list[Callable[[], Any]] = []

    def __call__(self, *arguments: Tensor) -> None:
        shapes = [argument.shape for argument in arguments]
        if shapes != self._shapes:
            slots = [argument.clone() for argument in arguments]
            with _Tracer() as tracer:
                self._work(*slots)
            self._shapes, self._slots, self._operations = shapes, slots, tracer.operations
            return
        with torch.inference_mode():
            for slot, argument in zip(self._slots, arguments, strict=True):
                slot.copy_(argument)
            for operation in self._operations:
                operation()


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Callable[[], Any]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it imports it, which takes a second

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not all(isinstance(part, Tensor) for part in _tensors(result)):
            raise RuntimeError(f"{op} makes a Python value of a tensor, which a trace freezes")
        call = partial(op.op, *args, **(kwargs or {}))
        if op._schema.is_mutable:
            self.operations.append(call)
        elif not op.is_view:
            # A loss would take a scalar `out` for its workspace, and warn of resizing it.
            if isinstance(result, Tensor) and result.dim() and (writing := _writing_form(op)):
                overload, name = writing
                self.operations.append(
                    partial(overload.op, *args, **call.keywords, **{name: result})
                )
            else:
                self.operations.append(partial(_overwrite, _tensors(result), call))
        return result


@cache
def _writing_form(op: Any) -> tuple[Any, str] | None:
    """The overload that takes the same arguments and a tensor for the result, and its name."""
    wanted = [(each.name, each.type) for each in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        overload = getattr(op.overloadpacket, name)
        *given, last = overload._schema.arguments
        if last.is_out and [(each.name, each.type) for each in given] == wanted:
            return overload, last.name
    return None


def _tensors(result: Any) -> list[Tensor]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [part for part in parts if part is not None]


def _overwrite(results: list[Tensor], call: Callable[[], Any]) -> None:
    for old, new in zip(results, _tensors(call()), strict=True):
        old.copy_(new)
