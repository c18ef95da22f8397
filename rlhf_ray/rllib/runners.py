"""Runners in RLlib's EnvRunnerGroup, and calls that outlive any of them."""

import logging
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import ray
import torch
from ray.exceptions import ActorUnavailableError, GetTimeoutError, RayError, RayTaskError
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from rlhf_ray.cluster.capacity import Demand, counted
from rlhf_ray.cluster.waiting import has_room
from rlhf_ray.errors import UserError
from rlhf_ray.ray_compat import add_runners, torch_mode_kept
from rlhf_ray.training.rollouts import LOCAL, RunnerLost, Runners, Submitted
from rlhf_ray.training.runner import Runner, Sample

_START_SECONDS = 120  # starting may take longer than a short runner_timeout

logger = logging.getLogger(__name__)


def last_line(error: RayError) -> str:
    """Ray's account of an actor's death ends with its cause, often after a traceback."""
    return str(error).strip().rpartition("\n")[2]


class DQNEnvRunner(EnvRunner):
    """RLlib places it, and restarts it if it dies."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        with torch_mode_kept():
            super().__init__(config=config, **kwargs)
        if self.worker_index:
            torch.set_num_threads(1)
        self._spaces = config.env_facts.spaces
        self.runner = Runner(config.settings, self._spaces, self.worker_index)
        self.module = config.get_default_rl_module_spec().build()

    def run[T](self, call: Callable[[Runner], T]) -> T:
        return call(self.runner)

    def sample(self, **arguments: Any) -> Sample:
        return self.runner.sample(**arguments)

    def assert_healthy(self) -> None:
        assert self.module is not None

    def get_spaces(self) -> dict[str, Any]:
        spaces = (self._spaces.observation, self._spaces.action)
        return {INPUT_ENV_SPACES: spaces, DEFAULT_MODULE_ID: spaces}

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """RLlib offers weights here, but each call brings its own."""

    def stop(self) -> None:
        self.runner.close()


class RayRunners(Runners):
    """A runner is left out while it waits for a node, or for Ray to restart it."""

    def __init__(self, group: EnvRunnerGroup, count: int, timeout: float) -> None:
        """Starts `count` remote runners in the group, and returns without waiting for them."""
        super().__init__(group.local_env_runner.runner)
        self._group, self._timeout = group, timeout
        # Runners that have room are waited for, so that the results don't depend on timing.
        self._are_awaited = count > 0 and has_room(Demand(count))
        # RLlib's own asynchronous calls can't be collected in a fixed order.
        self._actors = add_runners(group, count)
        # A ping to each runner that is left out.
        self._absent = {runner: actor.ping.remote() for runner, actor in self._actors.items()}
        self._unstarted = set(self._actors)
        self._are_late = self._has_told_of_failure = False
        if count and not self._are_awaited:
            self._announce_late()

    def remote_runners(self) -> list[int]:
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

    def submit[T](self, runner: int, call: Callable[[Runner], T]) -> Submitted[T]:
        reply = None if runner == LOCAL else self._actors[runner].run.remote(call)
        return Submitted(runner, call, reply)

    def collect[T](self, submitted: Submitted[T]) -> T:
        if (runner := submitted.runner) == LOCAL:
            return super().collect(submitted)
        if runner in self._absent:
            raise RunnerLost
        try:
            return ray.get(submitted.reply, timeout=self._timeout)
        except RayTaskError as error:
            if isinstance(error.cause, UserError):
                raise error.cause from None
            raise
        except GetTimeoutError:
            logger.warning("Runner %d was silent for %g s. Restarting it.", runner, self._timeout)
            ray.kill(self._actors[runner], no_restart=False)
        except RayError:
            logger.warning("Runner %d was lost. Going on without it until it is back.", runner)
        self._absent[runner] = self._actors[runner].ping.remote()
        raise RunnerLost

    def map[T](self, calls: Sequence[Callable[[Runner], T]]) -> list[T]:
        waiting = list(enumerate(calls))[::-1]
        results: dict[int, T] = {}
        running: dict[int, Submitted[T]] = {}
        while waiting or running:
            # Two each, so that none stands idle while the driver is busy with a call of its own.
            for queued, runner in product((0, 1), self.remote_runners()):
                if (
                    len(waiting) > 1
                    and [s.runner for s in running.values()].count(runner) == queued
                ):
                    index, call = waiting.pop()
                    running[index] = self.submit(runner, call)
            if waiting:
                index, call = waiting.pop()
                results[index] = call(self.local)
            for index in list(running):
                if not waiting or ray.wait([running[index].reply], timeout=0)[0]:
                    try:
                        results[index] = self.collect(running.pop(index))
                    except RunnerLost:
                        results[index] = calls[index](self.local)
        return [results[index] for index in range(len(calls))]
