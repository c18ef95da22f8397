"""What earlier releases stored, restated so that their runs go on as they did."""

from typing import Any

_FIRST_FALLBACK_EPISODE_STEPS = 2_000
_WHOLE_EPISODES = {"clip_seconds": None, "shared_starts": 0}
_ONE_FLAT_NETWORK = {"joint_actions": True, "action_masks": False, "dict_cameras": False}


def upgraded_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Of a config.yaml or a checkpoint."""
    stored = _WHOLE_EPISODES | _ONE_FLAT_NETWORK | stored
    if "only_as_needed" not in stored:
        stored = stored | {"only_as_needed": False}
        if stored.get("feedback") == "reward-model":
            budget = stored.get("max_queries")
            stored |= {"bonus": None, "max_queries": 50 if budget is None else budget}
    if "fallback_episode_steps" in stored:
        return stored
    upgraded = stored | {"fallback_episode_steps": _FIRST_FALLBACK_EPISODE_STEPS}
    if (weight := weight_in_reward_scale(stored)) != 1:
        upgraded["env_reward_weight"] = 1.0
        if stored.get("bonus"):
            upgraded["bonus"] = stored["bonus"] / weight
        if stored.get("reward_scale"):
            upgraded["reward_scale"] = stored["reward_scale"] * weight
    return upgraded


def weight_in_reward_scale(stored: dict[str, Any]) -> float:
    """The first release's fitted scales undid `env_reward_weight`, so it moves into the scale."""
    return 1.0 if "fallback_episode_steps" in stored else stored.get("env_reward_weight") or 1.0


def upgraded_progress(stored: dict[str, Any]) -> dict[str, Any]:
    """Of a checkpoint."""
    return {"unscheduled_made": int(stored["has_asked_last_queries"])} | stored


def search_defaults(stored: dict[str, Any]) -> dict[str, Any]:
    """For the rest of a search's runs, from the config.yaml of its folder."""
    defaults: dict[str, Any] = {} if "joint_actions" in stored else _ONE_FLAT_NETWORK
    if "only_as_needed" in stored:
        return defaults
    return {"feedback": "bonus", "only_as_needed": False, **_WHOLE_EPISODES, **defaults}
