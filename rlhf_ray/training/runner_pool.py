"""Calls to the rollout workers that outlive any of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayError, RayTaskError
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from rlhf_ray.capacity import Demand, counted
from rlhf_ray.errors import UserError
from rlhf_ray.waiting import has_room

LOCAL = 0  # the runner inside the driver
LOST: Any = object()  # the result of a call whose runner died or hung
_START_SECONDS = 120  # starting may take longer than a short runner_timeout

logger = logging.getLogger(__name__)


def last_line(error: RayError) -> str:
    """Ray's account of an actor's death ends with its cause, often after a traceback."""
    return str(error).strip().rpartition("\n")[2]


@dataclass(frozen=True, eq=False)
class Call:
    runner: int
    method: str
    arguments: dict[str, Any]
    reply: Any  # Ray's reference to it; None for a local call, which runs when it is collected


class RunnerPool:
    """A runner is left out while it waits for a node, or for Ray to restart it."""

    def __init__(self, group: EnvRunnerGroup, count: int, timeout: float) -> None:
        """Starts `count` remote runners in the group, and returns without waiting for them."""
        self._group, self._local, self._timeout = group, group.local_env_runner, timeout
        # Runners that have room are waited for, so that the results don't depend on timing.
        self._are_awaited = count > 0 and has_room(Demand(count))
        group.add_workers(count)
        # RLlib's own asynchronous calls can't be collected in a fixed order.
        self._actors = dict(group._worker_manager.actors())
        # A ping to each runner that is left out.
        self._absent = {runner: actor.ping.remote() for runner, actor in self._actors.items()}
        self._unstarted = set(self._actors)
        self._are_late = self._has_told_of_failure = False
        if count and not self._are_awaited:
            self._announce_late()

    def remote_runners(self) -> list[int]:
        """Those that are fit for work."""
        if self._are_awaited:
            self._await_start()
        present = self._present()
        if self._are_late and not self._absent:
            self._are_late = False
            logger.warning("Every runner has joined.")
        return present

    def close(self) -> None:
        """RLlib's own `stop` would wait for ever for a runner that has no node."""
        self._group.reset([])
        if not (self._actors and ray.is_initialized()):
            return
        try:
            stops = [self._actors[runner].stop.remote() for runner in self._present()]
            ray.wait(stops, num_returns=len(stops), timeout=self._timeout)
        finally:
            self._are_awaited = False
            self._absent.clear()
            while self._actors:
                ray.kill(self._actors.popitem()[1])

    def _await_start(self) -> None:
        pings = list(self._absent.values())
        seconds = max(self._timeout, _START_SECONDS)
        self._are_awaited = False
        if ray.wait(pings, num_returns=len(pings), timeout=seconds)[1]:
            self._announce_late()  # another job took their room, or their node went

    def _announce_late(self) -> None:
        waiting = len(self._actors) - len(self._present())
        self._are_late = True
        logger.warning(
            "Waiting for the cluster to provide %s for runners. Training goes on meanwhile.",
            counted(waiting, "CPU"),
        )

    def _announce_failed_start(self, runner: int, error: RayError) -> None:
        if not self._has_told_of_failure:  # the others mostly fail the same way
            self._has_told_of_failure = True
            cause = last_line(error)
            logger.warning("Runner %d couldn't start (%s). Going on without it.", runner, cause)

    def _present(self) -> list[int]:
        for runner, ping in list(self._absent.items()):
            try:
                ray.get(ping, timeout=0)
                del self._absent[runner]
                self._unstarted.discard(runner)
            except GetTimeoutError:
                pass
            except RayError as error:
                self._absent[runner] = self._actors[runner].ping.remote()
                if runner in self._unstarted and not isinstance(error, ActorUnavailableError):
                    self._announce_failed_start(runner, error)
        return [runner for runner in self._actors if runner not in self._absent]

    def submit(self, runner: int, method: str, **arguments: Any) -> Call:
        reply = (
            None if runner == LOCAL else getattr(self._actors[runner], method).remote(**arguments)
        )
        return Call(runner, method, arguments, reply)

    def collect(self, call: Call) -> Any:
        if call.runner == LOCAL:
            return getattr(self._local, call.method)(**call.arguments)
        if call.runner in self._absent:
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
        self._absent[call.runner] = self._actors[call.runner].ping.remote()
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
