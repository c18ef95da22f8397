"""This machine's cores and GPUs, and how many a run takes."""

import os

from rlhf_ray.config.config import Config
from rlhf_ray.ray_compat import container_cpus

# More than this wait for the learner, unless the env is slow.
_MOST_DEFAULT_RUNNERS = 4
NO_GPU = "A GPU was asked for, but there is none: set device=auto, or install torch for CUDA."


def cpu_count() -> int:
    """The cores that this process may use, container limits included."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(container_cpus(), allowed or 1))


def default_runner_count(spare_cores: int = 0) -> int:
    return max(0, min(cpu_count() - 1 - spare_cores, _MOST_DEFAULT_RUNNERS))


def cpus_needed(config: Config) -> int:
    """Enough for every runner and learner asked for to start, even if they must share cores."""
    return max(cpu_count(), (config.num_env_runners or 0) + config.num_learners)


def has_local_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
