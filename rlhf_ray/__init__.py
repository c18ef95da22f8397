"""Teach a Gymnasium agent with demonstrations and people's rankings, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlhf_ray.api import resume, train
    from rlhf_ray.config import Config, PageOptions
    from rlhf_ray.errors import UserError
    from rlhf_ray.evaluation import evaluate
    from rlhf_ray.policy import load_policy
    from rlhf_ray.report.page import write_report
    from rlhf_ray.run_folder import Run
    from rlhf_ray.training.algorithm import RLHFDQN, RLHFDQNConfig
    from rlhf_ray.tuning.search import tune

__all__ = [
    "RLHFDQN",
    "Config",
    "PageOptions",
    "RLHFDQNConfig",
    "Run",
    "UserError",
    "evaluate",
    "load_policy",
    "resume",
    "train",
    "tune",
    "write_report",
]

# Loaded on first use: Ray and torch take seconds to import.
_MODULES = {
    "RLHFDQN": "training.algorithm",
    "RLHFDQNConfig": "training.algorithm",
    "Config": "config",
    "PageOptions": "config",
    "Run": "run_folder",
    "UserError": "errors",
    "evaluate": "evaluation",
    "load_policy": "policy",
    "resume": "api",
    "train": "api",
    "tune": "tuning.search",
    "write_report": "report.page",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rlhf_ray' has no attribute {name!r}")
    return getattr(import_module(f"rlhf_ray.{_MODULES[name]}"), name)
