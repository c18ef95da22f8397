"""RLlib's options as settings. One that would have no effect here is refused by name."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from rlhf_ray.config.config import Config
from rlhf_ray.errors import UserError
from rlhf_ray.ray_compat import BATCH_SIZE_ATTRIBUTE, MODEL_CONFIG_ATTRIBUTE
from rlhf_ray.rllib.env_source import from_creator

# Settings that RLlib's own builder methods set, by their attributes there.
RLLIB_NAMES = {
    "env_kwargs": "env_config",
    "demos": "input_",
    "learning_rate": "lr",
    "batch_size": BATCH_SIZE_ATTRIBUTE,
    "model_config": MODEL_CONFIG_ATTRIBUTE,
}
SETTINGS = {*Config.model_fields, "preset", "scale"}
_HOOKS = (
    *("on_algorithm_init", "on_train_result", "on_checkpoint_loaded"),
    *("on_evaluate_start", "on_evaluate_end"),
)
# RLlib, or the algorithm, acts on these as they are.
_HONOURED = {
    *("callbacks_class", "env_runner_cls", "num_gpus_per_learner", "log_level", "log_sys_usage"),
    *(f"callbacks_{hook}" for hook in _HOOKS),
}
_MODEL_NAMES = {
    "fcnet_hiddens": "hidden_sizes",
    "fcnet_activation": "activation",
    "fcnet_use_layernorm": "layer_norm",
}
_INSTEAD = {
    "train_batch_size": "train_batch_size_per_learner",
    "rollout_fragment_length": "steps_per_round",
    "evaluation_interval": "eval_interval",
    "evaluation_duration": "eval_episodes",
    "replay_buffer_config": "buffer_size",
    "num_gpus": "num_gpus_per_learner",
    "model": "model_config",
}
_UNLESS_GIVEN: dict[str, Any] = {"feedback": "none", "teacher": "oracle", "stop_when_solved": False}


def settings_from(options: Mapping[str, Any]) -> Config:
    """`options` are the attributes of an AlgorithmConfig that differ from a new one's."""
    names = {attribute: name for name, attribute in RLLIB_NAMES.items()}
    given = {names.get(key, key): value for key, value in options.items() if key not in _HONOURED}
    _check_callbacks(options.get("callbacks_class", ()))
    given = _model_settings(given.pop("model_config", {})) | given
    if per_runner := given.pop("num_envs_per_env_runner", None):
        given["num_envs"] = per_runner * max(1, given["num_env_runners"])
    if isinstance(sources := given.get("demos"), list):
        if len(sources) != 1:
            raise UserError("offline_data takes one input: give a folder or a glob for many files.")
        given["demos"] = sources[0]
    if callable(given.get("env")):
        given["env"] = from_creator(given["env"])
    for name in given.keys() - SETTINGS:
        raise refusal(name)
    preset = Config(preset=given.pop("preset", None)).given
    return Config(**_UNLESS_GIVEN | preset | given)


def refusal(option: str) -> UserError:
    name = option.removeprefix("callbacks_").lstrip("_")
    nearest = difflib.get_close_matches(name, SETTINGS, n=1, cutoff=0.7)
    instead = _INSTEAD.get(name) or next(iter(nearest), None)
    cure = f"did you mean {instead!r}?" if instead else "leave it out."
    return UserError(f"RLHFDQN has no use for the option {name!r}: {cure}")


def _model_settings(model_config: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(model_config):  # which holds all of RLlib's defaults too
        usual = vars(type(model_config)())  # type: ignore[misc]
        model_config = {
            k: v for k, v in vars(model_config).items() if v != usual[k] or k == "fcnet_hiddens"
        }
    for name in model_config.keys() - _MODEL_NAMES.keys():
        raise UserError(f"model_config can't hold {name!r}: it takes {', '.join(_MODEL_NAMES)}.")
    return {_MODEL_NAMES[name]: value for name, value in model_config.items()}


def _check_callbacks(makers: Any) -> None:
    """Runners return arrays, so there are no episode objects to call back with."""
    for maker in makers if isinstance(makers, list | tuple) else [makers]:
        kind = maker if isinstance(maker, type) else type(maker())
        for hook, usual in vars(RLlibCallback).items():
            if hook.startswith("on_") and hook not in _HOOKS and getattr(kind, hook) is not usual:
                raise UserError(f"RLHFDQN never calls {hook}: it calls {', '.join(_HOOKS)}.")
