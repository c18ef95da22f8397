"""The demonstrations that a config names, and what is in them."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rlhf_ray.config.task import DemoSettings
from rlhf_ray.data.formats.files import JSON_SUFFIXES
from rlhf_ray.data.formats.minari_format import PREFIX as MINARI_PREFIX
from rlhf_ray.data.formats.minari_format import write_minari
from rlhf_ray.data.formats.names import Given
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.data.formats.rllib_json import write_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.demonstrators import DEMONSTRATORS, demonstrate
from rlhf_ray.envs.memory import with_memory
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError


def load_demonstrations(settings: DemoSettings, env: Env) -> list[Episode]:
    if settings.demos is None:
        return []
    if settings.demos in DEMONSTRATORS:
        return demonstrate(settings.demos, settings, env)
    episodes = read_episodes(
        settings.demos,
        replace(env.spaces, memory=False),
        env.episode_limit,
        names=settings.demo_columns,
        needs_rewards=settings.needs_recorded_rewards,
    )
    return [with_memory(episode, env.spaces) for episode in episodes]


def convert(
    source: str,
    destination: str,
    env: Env | None,
    time_limits: Collection[float] = (),
    names: Given | None = None,
) -> list[Episode]:
    """Write any readable source as RLlib JSON or a Minari dataset. Nothing is overwritten.

    The recording's `time_limits`, or else the env's, tell which `dones` are time-outs.
    """
    path = Path(destination)
    is_minari = destination.startswith(MINARI_PREFIX)
    if not is_minari and not destination.endswith(JSON_SUFFIXES):
        raise UserError(
            f"Can't tell the format of {destination}: end it in .json, or give {MINARI_PREFIX}ID."
        )
    if "://" in destination:
        raise UserError(f"Can't write to {destination}: give a local file, and copy it there.")
    if not is_minari and os.path.lexists(path):
        raise UserError(f"{destination} exists already: choose another name.")
    env_limit = env.episode_limit if env else None
    episodes = read_episodes(
        source, None, env_limit, recorded_limits=time_limits, names=names, needs_rewards=False
    )
    if is_minari:
        write_minari(destination, episodes)
        return episodes
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_episodes(path, episodes, None)
    except OSError as error:
        raise UserError(f"Can't write {destination}: {error.strerror}.") from None
    return episodes


def describe_episodes(episodes: Sequence[Episode]) -> dict[str, Any]:
    returns = np.array([episode.total_reward for episode in episodes])
    actions = np.concatenate([episode.actions for episode in episodes])
    values, counts = np.unique(actions, axis=0 if actions.ndim > 1 else None, return_counts=True)
    statistics: dict = {"mean": np.mean, "std": np.std, "min": min, "median": np.median, "max": max}
    # Continuous actions are all different, and a count of each would say nothing.
    counted = zip(values.tolist(), counts.tolist(), strict=True) if len(values) <= 100 else ()
    return {
        "episodes": len(episodes),
        "unfinished": sum(not (each.terminated or each.truncated) for each in episodes),
        "steps": len(actions),
        "total_reward": float(returns.sum()),
        "returns": {name: float(of(returns)) for name, of in statistics.items()},
        "observation_shape": list(episodes[0].observations.shape[1:]),
        "action_counts": {str(value): count for value, count in counted},
    }
