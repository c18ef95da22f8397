"""Overlap the slow parts of a start: Ray's own processes, and each import of torch and RLlib."""

import gc
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

# The raylet would wait for the dashboard agent to report these, and abort after 15 s.
# Nothing here uses them, and -1 is how Ray's minimal install says that there are none.
_NO_DASHBOARD_PORTS = [
    f"--{name}_port=-1" for name in ("metrics_agent", "metrics_export", "dashboard_agent_listen")
]


class Preload(NamedTuple):
    """A module that this process and that many workers import while Ray starts."""

    module: str
    workers: int


@contextmanager
def quick_start(preload: Preload | None, worker_setup: str) -> Iterator[dict[str, Any]]:
    """For `ray.init`, which takes what this yields as its system config.

    Every worker imports the module `worker_setup` first.
    """
    from ray._private import services

    start_process = services.start_ray_process
    workers = preload.workers if preload else 0
    modules = [preload.module] if preload and workers else []

    def start(command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        if process_type != "raylet":
            return start_process(command, process_type, *arguments, **options)
        # Ray's own count is a worker for each core, however few will be used.
        command = [*command, *_NO_DASHBOARD_PORTS, f"--num_prestart_python_workers={workers}"]
        raylet = start_process(command, process_type, *arguments, **options)
        if preload:
            _import_without_collecting(preload.module)
        return raylet

    with patch.object(services, "start_ray_process", start):
        yield {
            # The raylet's first call to its object store comes too early, and then waits this long.
            "raylet_client_connect_timeout_milliseconds": 20,
            "raylet_client_num_connect_attempts": 6_000,
            "preload_python_modules": [worker_setup, *modules],
        }


def _import_without_collecting(module: str) -> None:
    """A fifth of such an import is otherwise garbage collection."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        importlib.import_module(module)
    finally:
        if was_enabled:
            gc.enable()
