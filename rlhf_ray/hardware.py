"""The cores and GPUs that there are, and how many a run takes."""

import os

from rlhf_ray.config import Config

# More than this wait for the learner, unless the env is slow.
_MOST_DEFAULT_RUNNERS = 4
NO_GPU = "A GPU was asked for, but there is none: set device=auto, or install torch for CUDA."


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


def capacity(resource: str) -> float:
    """How much of it the cluster has, or can scale up to."""
    import ray
    from ray._private.state import state

    most = state.get_max_resources_from_cluster_config() or {}
    return max(ray.cluster_resources().get(resource, 0), most.get(resource, 0))


def has_local_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
