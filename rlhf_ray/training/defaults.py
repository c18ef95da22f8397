"""The defaults that depend on the task."""

from typing import Any

from rlhf_ray.config.config import Config
from rlhf_ray.envs.build import EnvFacts
from rlhf_ray.envs.fitting import FEW_JOINTS

# These count env steps, and were chosen for an action that is never held.
_COUNTED_IN_STEPS = (
    *("steps", "n_step", "learning_starts", "steps_per_round", "epsilon_decay_steps"),
    *("eval_interval", "offline_loss_fade_steps", "max_steps_ahead", "steps_per_answer"),
)
_BODY_GAMMA = 0.97  # for each choice
_BODY_STEPS = 500_000
_BODY_CLIP_SECONDS = 4
_EPISODES_PER_CHECK = 25  # or the checks would take more steps than training
_LONGEST_BODY_EPISODE = 1_000


def fitted_to(config: Config, env: EnvFacts) -> Config:
    """With what suits the env for the settings that weren't given."""
    spaces, actions = env.spaces, env.spaces.actions
    usual, fitted = config.with_defaults(preset=spaces.preset), dict[str, Any]()
    if (repeat := actions.repeat) > 1:
        fitted = {name: repeat * getattr(usual, name) for name in _COUNTED_IN_STEPS}
        fitted["n_step"] = min(fitted["n_step"], 100)
        fitted["gamma"] = round(usual.gamma ** (1 / repeat), 6)
        fitted["updates_per_step"] = usual.updates_per_step / repeat
    if actions.is_continuous:
        fitted |= {"action_bins": actions.bins, "action_repeat": repeat}
        fitted["n_step"] = repeat  # the noise of later choices would hide one head's part
    if actions.is_continuous and len(actions.head_sizes) > FEW_JOINTS:
        interval = _EPISODES_PER_CHECK * min(env.episode_limit, _LONGEST_BODY_EPISODE)
        fitted |= {
            "steps": _BODY_STEPS,
            "gamma": round(_BODY_GAMMA ** (1 / repeat), 6),
            "steps_per_answer": _BODY_STEPS // 20,
            "tau": 0.6,
            "clip_seconds": _BODY_CLIP_SECONDS,
            "eval_interval": max(interval, usual.eval_interval),
            "finalist_episodes": 4,
            "offline_probe_episodes": 0,
        }
        if not spaces.has_pictures:
            fitted["hidden_sizes"] = (256, 256)
    return config.with_defaults(preset=spaces.preset, **fitted)
