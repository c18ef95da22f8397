"""Waiting for the cluster: whether there is need to, and how it is called off."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rlhf_ray.cluster.capacity import PARTS_OF_A_GPU, Capacity, Demand
from rlhf_ray.errors import Interrupted
from rlhf_ray.processes.signals import handling, sigterm_as_ctrl_c

# Ray goes on counting the resources of a process for a moment after it has ended.
_RELEASE_SECONDS = 10

logger = logging.getLogger(__name__)


def has_room(demand: Demand) -> bool:
    """Whether it can start now, with no new node and no other job ending."""
    import ray

    if ray.util.get_current_placement_group():  # a trial, whose room is reserved
        return True
    deadline = time.monotonic() + _RELEASE_SECONDS
    while Capacity.now().fits(demand) and time.monotonic() < deadline:
        free = ray.available_resources()
        missing_gpus = demand.gpus - free.get("GPU", 0)
        if free.get("CPU", 0) >= demand.cpus and missing_gpus < 1 / PARTS_OF_A_GPU:
            return True
        time.sleep(0.05)
    return False


@contextmanager
def waiting_for(demand: Demand, user: str, if_stopped: str) -> Iterator[None]:
    """Around a call that blocks until `demand` is met. Says so, unless there is room already."""
    try:
        with handling(signal.SIGINT, signal.default_int_handler), sigterm_as_ctrl_c():
            if not has_room(demand):
                logger.warning("Waiting for the cluster to provide %s for %s.", demand, user)
            yield
    except KeyboardInterrupt:
        raise Interrupted(if_stopped) from None
