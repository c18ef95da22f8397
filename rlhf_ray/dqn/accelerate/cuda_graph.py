"""Replay a fixed sequence of GPU work with one launch."""

from collections.abc import Callable
from typing import Any

import torch


class Graphed:
    """Calls `work`, which must read and write the same tensors each time, as a CUDA graph."""

    def __init__(self, work: Callable[[], None], memory: Any) -> None:
        self._work, self._memory = work, memory
        self._graph: torch.cuda.CUDAGraph | None = None
        self._has_run = False

    def __call__(self) -> None:
        if not self._has_run:
            # Libraries set themselves up on the first call, which a graph can't capture.
            self._has_run = True
            self._work()
            return
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # Not torch.cuda.graph(), whose garbage collection takes longer than the capture.
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                self._graph.capture_begin(self._memory, capture_error_mode="thread_local")
                self._work()
                self._graph.capture_end()
        self._graph.replay()
