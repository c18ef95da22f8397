"""Start Ray on loopback, so that it contacts nothing outside, or join a cluster."""

import gc
import importlib
import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rlhf_ray.errors import UserError, one_line, say
from rlhf_ray.processes.signals import reclaim_sigterm, sigterm_as_ctrl_c
from rlhf_ray.processes.watchdog import Watchdog
from rlhf_ray.ray_compat import (
    connecting,
    load_what_prints_autoscaler_events,
    not_waiting_for_agent,
    private_node,
    registrations_kept,
    system_config,
)

_PRIVATE_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every OS, this keeps listeners on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_gcs_server_port_wait_time_s": "60",
}
_CONNECT_SECONDS = 5

_watchdogs: list[Watchdog] = []


class Preload(NamedTuple):
    """A module that this process and that many workers import while Ray starts."""

    module: str
    workers: int


def in_submitted_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def lasting_path(path: Path) -> Path:
    """Ray deletes a submitted job's folder, so its results go under the home folder."""
    if in_submitted_job() and "runtime_resources" in path.resolve().parts:
        inside = path.resolve().is_relative_to(Path.cwd())
        name = path.resolve().relative_to(Path.cwd()) if inside else path.name
        return Path.home() / "rlhf-ray" / name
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
) -> None:
    """Start or join Ray, unless this process is in one already."""
    import ray

    if ray.is_initialized():
        return
    with connecting():
        if address or in_submitted_job():
            _join(address or "auto")
        else:
            _start_private(num_cpus, preload)
    reclaim_sigterm()  # Ray's C++ sets a handler too, which prints a stack trace


def _start_private(num_cpus: int | None, preload: Preload | None) -> None:
    os.environ.update(_PRIVATE_RAY)
    # Otherwise Ray would write a token into the home folder.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    try:
        _try_private(num_cpus, preload)
    except _NotStarted:
        say("Ray is slow to start. Trying again.")
        # Not at first, as another process may take the port that this chooses ahead.
        with not_waiting_for_agent():
            _try_private(num_cpus, preload)


class _NotStarted(UserError):
    pass


def _try_private(num_cpus: int | None, preload: Preload | None) -> None:
    import ray

    module, workers = preload or (None, 0)
    imports = [f"{__package__}.worker_setup", *([module] if module and workers else [])]
    options = {"include_dashboard": False, "logging_level": logging.ERROR} | system_config(imports)
    # A signal to the whole job must leave Ray standing until the run is saved.
    _watchdogs.append(watchdog := Watchdog())
    try:
        with private_node(watchdog.start, workers, partial(_import_without_collecting, module)):
            ray.init("local", num_cpus=num_cpus, **options)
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


def _import_without_collecting(module: str | None) -> None:
    """A fifth of such an import is otherwise garbage collection."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        if module:
            importlib.import_module(module)
    finally:
        if was_enabled:
            gc.enable()


def _stop_ray() -> None:
    import ray

    try:
        ray.shutdown()
    finally:
        while _watchdogs:
            _watchdogs.pop().end_all()


def _join(address: str) -> None:
    import ray

    load_what_prints_autoscaler_events()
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
    with sigterm_as_ctrl_c(), ExitStack() as stack:
        import ray

        if not ray.is_initialized():
            stack.enter_context(registrations_kept())
            start_ray(num_cpus, address, preload)
            stack.callback(_stop_ray)
        yield
