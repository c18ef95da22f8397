"""Start Ray on loopback, so that it contacts nothing outside, or join a cluster."""

import logging
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from rlhf_ray.errors import UserError, one_line
from rlhf_ray.quick_start import Preload, quick_start

_PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every OS, this keeps listeners on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
}
_CONNECT_SECONDS = 5
# Its input closes when this process ends. psutil won't kill a process whose id has been reused.
_WATCHDOG = """
import contextlib, sys, psutil
watched = [each for each in psutil.process_iter() if str(each.pid) in sys.argv[1:]]
sys.stdin.read()
for each in watched:
    with contextlib.suppress(psutil.Error):
        each.kill()
"""
_watchdogs: list[subprocess.Popen] = []


def in_submitted_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def lasting_path(path: Path) -> Path:
    """Ray deletes a submitted job's folder, so its results go under the home folder."""
    if in_submitted_job() and "runtime_resources" in path.resolve().parts:
        inside = path.resolve().is_relative_to(Path.cwd())
        return (
            Path.home()
            / "rlhf-ray"
            / (path.resolve().relative_to(Path.cwd()) if inside else path.name)
        )
    return path


def check_address(address: str | None) -> None:
    """Ray would retry an unreachable address for minutes."""
    if address in (None, "auto"):
        return
    host, _, port = str(address).rpartition(":")
    if "://" in host or not port.isdecimal():
        raise UserError(
            f"--address takes auto or the head's HOST:PORT, not {address!r}. "
            "From outside the cluster, use `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise UserError(
            f"No Ray cluster answers at {address} ({error}): check --address."
        ) from None


def start_ray(
    num_cpus: int | None = None, address: str | None = None, preload: Preload | None = None
) -> bool:
    """Start or join Ray, unless this process is in one already. True if it did."""
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():
        return False
    # Ray read its environment when it was imported, which may have been before this module.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False  # or `uv run` uploads the current folder
    if address or in_submitted_job():
        _join(address or "auto")
    else:
        ray_constants.ENABLE_RAY_CLUSTER = False
        _start_private(num_cpus, preload)
    return True


def _start_private(num_cpus: int | None, preload: Preload | None) -> None:
    import ray
    from ray._private.node import Node

    os.environ.update(_PRIVATE_RAY)
    # Otherwise Ray would write a token into the home folder.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with (
        # The API server queries cloud metadata addresses, even with the dashboard and reports off.
        patch.object(Node, "start_api_server"),
        patch.object(Node, "start_monitor"),
        quick_start(preload) as system_config,
    ):
        ray.init(
            "local",
            num_cpus=num_cpus,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _system_config=system_config,
        )
    _end_agents_with_this_process()


def _end_agents_with_this_process() -> None:
    """After kill -9, Ray's agents would spend a minute reporting it to a server that is gone."""
    import psutil
    from ray._private.worker import _global_node

    raylet = psutil.Process(_global_node.all_processes["raylet"][0].process.pid)
    command = [
        sys.executable,
        "-P",
        "-c",
        _WATCHDOG,
        *(str(child.pid) for child in raylet.children()),
    ]
    _watchdogs.append(subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True))


def _join(address: str) -> None:
    import ray

    # A job's own --working-dir has brought its modules already.
    modules = [] if in_submitted_job() else _modules_from_current_folder()
    try:
        ray.init(address, runtime_env={"py_modules": modules}, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise UserError(f"Can't join the Ray cluster at {address}: {one_line(error)}") from error


def _modules_from_current_folder() -> list[str]:
    """The user's own modules and packages that are loaded: other nodes won't have them."""
    names = {name for name in sys.modules if name.isidentifier()} - {"rlhf_ray", "__main__"}
    places = (Path.cwd() / f"{name}{suffix}" for name in sorted(names) for suffix in ("", ".py"))
    loaded = [str(getattr(module, "__file__", "")) for module in list(sys.modules.values())]
    return [
        str(place)
        for place in places
        if place.exists() and any(Path(file).is_relative_to(place) for file in loaded)
    ]


@contextmanager
def ray_session(
    num_cpus: int | None = None, address: str | None = None, preload: Preload | None = None
) -> Iterator[None]:
    """Ray for the length of a command. A Ray that was already running is left running."""
    import ray

    started = start_ray(num_cpus, address, preload)
    try:
        yield
    finally:
        if started:
            ray.shutdown()
            while _watchdogs:
                _watchdogs.pop().communicate()
