"""Overlap the slow parts of a start: Ray's own processes, and each import of torch and RLlib."""

import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch


class Preload(NamedTuple):
    """A module that this process and that many workers import while Ray starts."""

    module: str
    workers: int


@contextmanager
def quick_start(preload: Preload | None) -> Iterator[dict[str, Any]]:
    """For `ray.init`, which takes what this yields as its system config."""
    from ray._private import services

    start_process = services.start_ray_process
    workers = preload.workers if preload else 0

    def start(command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        if process_type != "raylet":
            return start_process(command, process_type, *arguments, **options)
        # Ray's own count is a worker for each core, however few will be used.
        command = [*command, f"--num_prestart_python_workers={workers}"]
        raylet = start_process(command, process_type, *arguments, **options)
        if preload:
            _import_without_collecting(preload.module)
        return raylet

    with patch.object(services, "start_ray_process", start):
        yield {
            # The raylet's first call to its object store comes too early, and then waits this long.
            "raylet_client_connect_timeout_milliseconds": 20,
            "raylet_client_num_connect_attempts": 500,
        } | ({"preload_python_modules": [preload.module]} if preload and workers else {})


def _import_without_collecting(module: str) -> None:
    """A fifth of such an import is otherwise garbage collection."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module(module)
    finally:
        if was_enabled:
            gc.enable()
