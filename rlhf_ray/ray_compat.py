"""Every use of a private part of Ray or RLlib. Ray is imported only by the calls that need it."""

import logging
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

# The raylet would wait for the dashboard agent to report these, and abort after 15 s.
# Nothing here uses them, and -1 is how Ray's minimal install says that there are none.
_NO_DASHBOARD_PORTS = [
    f"--{name}_port=-1" for name in ("metrics_agent", "metrics_export", "dashboard_agent_listen")
]
BATCH_SIZE_ATTRIBUTE, MODEL_CONFIG_ATTRIBUTE = "_train_batch_size_per_learner", "_model_config"


def _nothing(*arguments: Any, **options: Any) -> None:
    pass


@contextmanager
def _replaced(owner: Any, name: str, value: Any = _nothing) -> Iterator[None]:
    original = getattr(owner, name)  # so that a name which Ray has dropped is an error
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def container_cpus() -> int:
    from ray._private.utils import get_num_cpus

    return int(get_num_cpus(override_docker_cpu_warning=True))


def connecting() -> AbstractContextManager[None]:
    """Around any `ray.init`."""
    from ray._private import ray_constants, utils

    # Ray read its environment when it was imported, which may have been before this module.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False  # or `uv run` uploads the current folder
    # Ray's handler for SIGTERM would take the node down before anything is saved.
    return _replaced(utils, "set_sigterm_handler")


def load_what_prints_autoscaler_events() -> None:
    """Ray's log thread would import these at the first event, racing the main thread's imports."""
    import_module("ray.autoscaler.v2.utils")
    import_module("ray._private.event.event_logger")


def keep_worker_sigterm_handler() -> None:
    from ray._private import utils

    utils.set_sigterm_handler = _nothing  # Ray's own handler exits


@contextmanager
def private_node(
    start_process: Callable[..., Any], workers: int, meanwhile: Callable[[], None]
) -> Iterator[None]:
    """Around a local `ray.init`. `meanwhile` is called while the raylet and `workers` start."""
    from ray._private import node, ray_constants, services

    ray_constants.ENABLE_RAY_CLUSTER = False  # listen on loopback
    start_ray_process = services.start_ray_process

    def start(command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        if process_type != "raylet":
            return start_ray_process(command, process_type, *arguments, **options)
        # Ray's own count is a worker for each core, however few will be used.
        command = [*command, *_NO_DASHBOARD_PORTS, f"--num_prestart_python_workers={workers}"]
        raylet = start_ray_process(command, process_type, *arguments, **options)
        meanwhile()
        return raylet

    with (
        # The API server queries cloud metadata addresses, even with dashboard and reports off.
        _replaced(node.Node, "start_api_server"),
        _replaced(node.Node, "start_monitor"),
        _replaced(services, "ConsolePopen", partial(start_process, services.ConsolePopen)),
        _replaced(services, "start_ray_process", start),
    ):
        yield


def system_config(worker_imports: list[str]) -> dict[str, Any]:
    """Options for a local `ray.init`."""
    settings = {
        "preload_python_modules": worker_imports,
        # The raylet's first call to its object store comes too early, and then waits this long.
        "raylet_client_connect_timeout_milliseconds": 20,
        "raylet_client_num_connect_attempts": 6_000,
        # Ray's own limits, of 5 to 60 s, are for a machine with nothing else to do.
        "agent_register_timeout_ms": 300_000,
        "worker_register_timeout_seconds": 300,
        "gcs_rpc_server_connect_timeout_s": 60,
    }
    return {"_system_config": settings}


def not_waiting_for_agent() -> AbstractContextManager[None]:
    """The raylet aborts unless its runtime env agent reports a port within 15 s, or it has one."""
    from ray._private.node import Node

    start_raylet = Node.start_raylet

    def start(node: Any, *arguments: Any, **options: Any) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            node._ray_params.runtime_env_agent_port = probe.getsockname()[1]
        start_raylet(node, *arguments, **options)

    return _replaced(Node, "start_raylet", start)


def registered_env(name: str) -> Callable[..., Any] | None:
    """What `register_env` was given under that name."""
    if (registry := sys.modules.get("ray.tune.registry")) is None:
        return None
    key, entries = (registry.ENV_CREATOR, name), registry._global_registry
    return entries.get(*key) if entries.contains(*key) else None


@contextmanager
def registrations_kept() -> Iterator[None]:
    """Around a Ray's whole life. It takes over what `register_env` was given, and ends with it."""
    registry = sys.modules.get("ray.tune.registry")
    pending = registry._global_registry._to_flush if registry else {}
    before = dict(pending)
    try:
        yield
    finally:
        pending.update(before | pending)


def batch_as_json(batch: Any, compressed_columns: list[str]) -> str:
    from ray.rllib.offline.json_writer import _to_json

    return _to_json(batch, compressed_columns)


def torch_mode_kept() -> AbstractContextManager[None]:
    """For RLlib's constructors, which would turn on torch's deterministic mode for the process.

    Runs repeat without it. It imports the compiler, and fills each new tensor, the replay included.
    """
    return _replaced(sys.modules["torch"], "use_deterministic_algorithms")


@contextmanager
def setup_cut_short() -> Iterator[None]:
    """Around `Algorithm.setup`, which then starts no runner and makes no callback."""
    from ray.rllib.algorithms import algorithm
    from ray.rllib.env.env_runner_group import EnvRunnerGroup

    with _replaced(EnvRunnerGroup, "add_workers"), _replaced(algorithm, "make_callback"):
        yield


def add_runners(group: Any, count: int) -> dict[int, Any]:
    """Returns their actors, as RLlib's own asynchronous calls come back in no fixed order."""
    # By value, so that restarting a runner depends on nothing in the object store.
    group._remote_config_obj_ref = group._remote_config
    group.add_workers(count)
    return dict(group._worker_manager.actors())


def kill_learners(group: Any) -> None:
    group._backend_executor.shutdown(graceful_termination=False)


def quiet_module_warning() -> None:
    """RLlib warns about a deprecated class that its own constructors use."""
    logger = logging.getLogger("ray._common.deprecation")
    logger.addFilter(lambda record: "RLModuleConfig" not in record.getMessage())


class AlgorithmHooks:
    def set_iteration(self, iteration: int) -> None:
        self._iteration = iteration

    def _setup_logdir(self: Any) -> None:
        if self._storage:  # outside Tune, RLlib would leave an empty folder in the home folder
            super()._setup_logdir()  # type: ignore[misc]


class ConfigHooks:
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Weights travel with each call, so RLlib has nothing to keep in step.
        self._dont_auto_sync_env_runner_states = True


class LearnerHooks:
    def __init__(self: Any, **options: Any) -> None:
        with torch_mode_kept():
            super().__init__(**options)

    @property
    def rank(self: Any) -> int:
        return self._learner_index

    def _make_modules_ddp_if_necessary(self) -> None:
        """The trainer averages one flat gradient over RLlib's process group instead."""
