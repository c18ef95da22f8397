"""Start Ray on loopback, so that it contacts nothing outside."""

import importlib
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from rlhf_ray.config import Config

_PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every OS, this keeps listeners on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the current folder
}

# More than this wait for the learner, unless the env is slow.
_MOST_DEFAULT_RUNNERS = 4

NO_GPU = "A GPU was asked for, but torch finds none: set device=auto, or install torch for CUDA."


def cpu_count() -> int:
    """The cores that this process may use, container limits included."""
    from ray._private.utils import get_num_cpus

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(int(get_num_cpus(override_docker_cpu_warning=True)), allowed or 1))


def default_runner_count() -> int:
    return min(cpu_count() - 1, _MOST_DEFAULT_RUNNERS)


def cpus_needed(config: Config) -> int:
    """Enough for every runner and learner asked for to start, even if they must share cores."""
    return max(cpu_count(), (config.num_env_runners or 0) + config.num_learners)


def has_gpu(*, in_this_process: bool) -> bool:
    import ray
    import torch

    if in_this_process or not ray.is_initialized():
        return torch.cuda.is_available()
    return ray.cluster_resources().get("GPU", 0) > 0


def start_ray(num_cpus: int | None = None) -> bool:
    """Start a private Ray unless this process is already in one. True if it started one."""
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node

    if ray.is_initialized():
        return False
    os.environ.update(_PRIVATE_RAY)
    # Ray read these when it was imported, which may have been before this module.
    ray_constants.ENABLE_RAY_CLUSTER = False
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    # Otherwise Ray would write a token into the home folder.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # The API server queries cloud metadata addresses, even with the dashboard and reports off.
    with patch.object(Node, "start_api_server"), patch.object(Node, "start_monitor"):
        ray.init(
            address="local",
            num_cpus=num_cpus,
            include_dashboard=False,
            logging_level=logging.ERROR,
        )
    return True


@contextmanager
def ray_session(num_cpus: int | None = None) -> Iterator[None]:
    """Ray for the length of a command. A Ray that was already running is left running."""
    import ray

    started = start_ray(num_cpus)
    try:
        yield
    finally:
        if started:
            ray.shutdown()


def preload_in_workers(module: str, workers: int) -> None:
    """Have idle workers import a module now. Actors that start in them later are then quick."""
    import ray

    load = ray.remote(num_cpus=0)(lambda: bool(importlib.import_module(module)))
    for _ in range(workers):
        load.remote()
