"""Start Ray on loopback, so that it contacts nothing outside."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

_PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every OS, this keeps listeners on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or `uv run` would upload the current folder
}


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
