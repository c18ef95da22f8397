"""RLlib's seeding, without its change to how torch runs."""

from contextlib import AbstractContextManager
from unittest.mock import patch


def torch_mode_kept() -> AbstractContextManager:
    """For RLlib's constructors, which would turn on torch's deterministic mode for the process.

    Runs repeat without it. It imports the compiler, and fills each new tensor, the replay included.
    """
    return patch("torch.use_deterministic_algorithms")
