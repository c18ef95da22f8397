"""What a new run begins with: demonstrations, and an earlier run's policy."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlhf_ray.config.config import Config
from rlhf_ray.config.training import NetworkSettings
from rlhf_ray.data.demonstrations import load_demonstrations
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.demonstrators import DEMONSTRATORS, play_for
from rlhf_ray.envs.memory import with_memory, without_memory
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError

if TYPE_CHECKING:
    from rlhf_ray.dqn.network import Weights
    from rlhf_ray.dqn.policy import Policy


def are_played(demos: str | None) -> bool:
    """Such demonstrations depend on the run's seed."""
    return demos in DEMONSTRATORS or (demos is not None and Path(demos, "run.json").is_file())


def demonstrations_for(config: Config, env: Env) -> list[Episode]:
    if not config.demos or config.demos in DEMONSTRATORS or not are_played(config.demos):
        return load_demonstrations(config, env)
    policy = _load(config.demos)
    with closing(Env(config.replace(**_space_settings(policy.spaces)))) as own:
        _check_fits(policy, own.spaces, config.demos)
        played = play_for(config, own, lambda _: policy.choose)
    return [with_memory(without_memory(each, own.spaces), env.spaces) for each in played]


def with_policy_s_settings(config: Config) -> Config:
    """Those that shape the network, where they aren't given."""
    if not config.policy_from:
        return config
    policy = _load(config.policy_from)
    layers = policy.network.architecture.to_json()
    shared = {name: layers[name] for name in NetworkSettings.model_fields if name in layers}
    return config.with_defaults(**shared | _space_settings(policy.spaces))


def first_weights(config: Config, spaces: Spaces) -> Weights | None:
    if not config.policy_from:
        return None
    from rlhf_ray.dqn.network import Architecture, get_weights

    policy = _load(config.policy_from)
    _check_fits(policy, spaces, str(config.policy_from))
    if policy.network.architecture != Architecture.of(config, spaces):
        raise UserError(
            f"The policy in {config.policy_from} has another network: use that run's "
            "hidden_sizes, activation, layer_norm and dueling, or give it as --demos."
        )
    return get_weights(policy.network)


def _load(run: str | Path) -> Policy:
    from rlhf_ray.dqn.policy import load_policy  # here, so that mistakes don't wait for torch

    return load_policy(run)


def _space_settings(spaces: Spaces) -> dict[str, Any]:
    settings: dict[str, Any] = {"memory": spaces.memory, "action_repeat": spaces.repeat}
    settings |= {"joint_actions": True} if spaces.is_joint else {}
    settings |= {"action_bins": spaces.bins} if spaces.actions.is_continuous else {}
    return settings | {"action_masks": spaces.is_masked, "dict_cameras": spaces.sees_cameras}


def _check_fits(policy: Policy, spaces: Spaces, name: str) -> None:
    then, now = policy.spaces.to_json(), spaces.to_json()
    if part := next((part for part in now if now[part] != then[part]), None):
        raise UserError(
            f"The policy in {name} doesn't fit this run (its {part} is {then[part]}, and this "
            f"one's {now[part]}): use the same env and settings."
        )
