"""Start Ray on loopback, so that it contacts nothing outside, or join a cluster."""

import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from rlhf_ray.errors import UserError, one_line
from rlhf_ray.quick_start import Preload, quick_start
from rlhf_ray.signals import reclaim_sigterm, sigterm_as_ctrl_c
from rlhf_ray.watchdog import Watchdog

_PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every OS, this keeps listeners on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_gcs_server_port_wait_time_s": "60",
}
_CONNECT_SECONDS = 5
# Ray's own limits, of 5 to 60 s, are for a machine with nothing else to do.
_PATIENCE = {
    "agent_register_timeout_ms": 300_000,
    "worker_register_timeout_seconds": 300,
    "gcs_rpc_server_connect_timeout_s": 60,
}

_watchdogs: list[Watchdog] = []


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
    from ray._private import ray_constants, utils

    if ray.is_initialized():
        return False
    # Ray read its environment when it was imported, which may have been before this module.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False  # or `uv run` uploads the current folder
    # Ray's handler for SIGTERM would take the node down before anything is saved.
    with patch.object(utils, "set_sigterm_handler"):
        if address or in_submitted_job():
            _join(address or "auto")
        else:
            ray_constants.ENABLE_RAY_CLUSTER = False
            _start_private(num_cpus, preload)
    reclaim_sigterm()  # Ray's C++ sets a handler too, which prints a stack trace
    return True


def _start_private(num_cpus: int | None, preload: Preload | None) -> None:
    os.environ.update(_PRIVATE_RAY)
    # Otherwise Ray would write a token into the home folder.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    try:
        _try_private(num_cpus, preload)
    except _NotStarted:
        print("Ray is slow to start. Trying again.", file=sys.stderr, flush=True)
        with _not_waiting_for_agent():
            _try_private(num_cpus, preload)


class _NotStarted(UserError):
    pass


def _try_private(num_cpus: int | None, preload: Preload | None) -> None:
    import ray
    from ray._private import services
    from ray._private.node import Node

    _watchdogs.append(watchdog := Watchdog())
    try:
        with (
            # The API server queries cloud metadata addresses, even with dashboard and reports off.
            patch.object(Node, "start_api_server"),
            patch.object(Node, "start_monitor"),
            # A signal to the whole job must leave Ray standing until the run is saved.
            patch.object(services, "ConsolePopen", partial(watchdog.start, services.ConsolePopen)),
            quick_start(preload, "rlhf_ray.worker_setup") as system_config,
        ):
            ray.init(
                "local",
                num_cpus=num_cpus,
                include_dashboard=False,
                logging_level=logging.ERROR,
                _system_config=system_config | _PATIENCE,
            )
    except BaseException as error:
        _stop_ray()
        # Ray's timeouts have no class of their own: one is a bare Exception.
        if isinstance(error, Exception) and not isinstance(error, ImportError):
            cause = one_line(error).partition(". ")[0].rstrip(".")
            raise _NotStarted(
                f"Ray did not start ({cause}): check that this machine has CPU, memory and "
                "temporary space to spare, then run the command again."
            ) from error
        raise


@contextmanager
def _not_waiting_for_agent() -> Iterator[None]:
    """The raylet aborts unless its runtime env agent reports a port within 15 s, or it has one.

    Another process may take a port that is chosen ahead, so this is only for the second try.
    """
    from ray._private.node import Node

    start_raylet = Node.start_raylet

    def start(node: Any, *arguments: Any, **options: Any) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            node._ray_params.runtime_env_agent_port = probe.getsockname()[1]
        start_raylet(node, *arguments, **options)

    with patch.object(Node, "start_raylet", start):
        yield


def _stop_ray() -> None:
    import ray

    try:
        ray.shutdown()
    finally:
        while _watchdogs:
            _watchdogs.pop().end_all()


def _join(address: str) -> None:
    import ray

    # A job's own --working-dir has brought its modules already.
    modules = [] if in_submitted_job() else _modules_from_current_folder()
    try:
        # With an empty list, Ray fails to start any worker.
        runtime_env = {"py_modules": modules} if modules else None
        ray.init(address, runtime_env=runtime_env, logging_level=logging.ERROR)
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
    """Ray for the length of a command, in which SIGTERM acts as Ctrl-C.

    A Ray that was already running is left running.
    """
    with sigterm_as_ctrl_c():
        started = start_ray(num_cpus, address, preload)
        try:
            yield
        finally:
            if started:
                _stop_ray()
