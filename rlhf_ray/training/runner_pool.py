"""Calls to the rollout workers that outlive any of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from rlhf_ray.errors import UserError

LOCAL = 0  # the runner inside the driver
LOST: Any = object()  # the result of a call whose runner died or hung

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Call:
    runner: int
    method: str
    arguments: dict[str, Any]
    reply: Any  # Ray's reference to it; None for a local call, which runs when it is collected


class RunnerPool:
    """A runner that fails is left out until Ray has restarted it."""

    def __init__(self, group: EnvRunnerGroup, timeout: float) -> None:
        self._local = group.local_env_runner
        # RLlib's own asynchronous calls can't be collected in a fixed order.
        self._actors = dict(group._worker_manager.actors())
        self._timeout = timeout
        self._recovering: dict[int, Any] = {}  # a ping to each runner that is left out

    def remote_runners(self) -> list[int]:
        """Those that are fit for work."""
        for runner, ping in list(self._recovering.items()):
            try:
                ray.get(ping, timeout=0)
                del self._recovering[runner]
            except GetTimeoutError:
                pass
            except RayError:
                self._recovering[runner] = self._actors[runner].ping.remote()
        return [runner for runner in self._actors if runner not in self._recovering]

    def submit(self, runner: int, method: str, **arguments: Any) -> Call:
        reply = (
            None if runner == LOCAL else getattr(self._actors[runner], method).remote(**arguments)
        )
        return Call(runner, method, arguments, reply)

    def collect(self, call: Call) -> Any:
        if call.runner == LOCAL:
            return getattr(self._local, call.method)(**call.arguments)
        if call.runner in self._recovering:
            return LOST
        try:
            return ray.get(call.reply, timeout=self._timeout)
        except RayTaskError as error:
            if isinstance(error.cause, UserError):
                raise error.cause from None
            raise
        except GetTimeoutError:
            logger.warning(
                "Runner %d was silent for %g s. Restarting it.", call.runner, self._timeout
            )
            ray.kill(self._actors[call.runner], no_restart=False)
        except RayError:
            logger.warning("Runner %d was lost. Going on without it until it is back.", call.runner)
        self._recovering[call.runner] = self._actors[call.runner].ping.remote()
        return LOST

    def map(self, method: str, jobs: Sequence[dict[str, Any]]) -> list[Any]:
        """Run independent calls. Each goes to whichever runner is free, the driver's included."""
        waiting = list(enumerate(jobs))[::-1]
        results: dict[int, Any] = {}
        running: list[tuple[int, Call]] = []
        while waiting or running:
            # Two each, so that none stands idle while the driver is busy with a job of its own.
            for queued in (0, 1):
                for runner in self.remote_runners():
                    if len(waiting) > 1 and sum(c.runner == runner for _, c in running) == queued:
                        index, job = waiting.pop()
                        running.append((index, self.submit(runner, method, **job)))
            if waiting:
                index, job = waiting.pop()
                results[index] = self.collect(self.submit(LOCAL, method, **job))
            for index, call in list(running):
                if not waiting or ray.wait([call.reply], timeout=0)[0]:
                    running.remove((index, call))
                    results[index] = self.collect(call)
                    if results[index] is LOST:
                        results[index] = self.collect(self.submit(LOCAL, method, **jobs[index]))
        return [results[index] for index in range(len(jobs))]
