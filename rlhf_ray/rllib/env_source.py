"""An env's name with what makes it, as other processes may know nothing by that name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rlhf_ray.config.config import Config
from rlhf_ray.config.named import Named
from rlhf_ray.envs.making import find_env, with_version
from rlhf_ray.ray_compat import registered_env


def with_env_source(config: Config) -> Config:
    if isinstance(config.env, Named):
        return config
    if creator := registered_env(config.env):
        return config.replace(env=from_creator(creator, config.env))
    return config.replace(env=Named.of(find_env(config.env), with_version(config.env)))


def from_creator(creator: Callable[..., Any], name: str | None = None) -> Named:
    """RLlib's envs take their settings as one argument. A plain name wouldn't say so."""
    return Named.of(partial(_create, creator), name or f"<{Named.of(creator).strip('<>')}>")


def _create(creator: Callable[..., Any], **env_config: Any) -> Any:
    from ray.rllib.env.env_context import EnvContext

    return creator(EnvContext(env_config, worker_index=0))
