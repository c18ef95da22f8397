"""All the groups of settings, flat. docs/settings.md is generated from their descriptions."""

import math
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import Field

from rlhf_ray.config.base import Settings
from rlhf_ray.config.feedback import PeopleSettings, RewardModelSettings, ScheduleSettings
from rlhf_ray.config.files import format_settings
from rlhf_ray.config.task import EnvSettings
from rlhf_ray.config.training import (
    CheckSettings,
    LearningSettings,
    MachineSettings,
    NetworkSettings,
    SamplingSettings,
    SavingSettings,
)
from rlhf_ray.errors import UserError

# With `intervention_steps`, what `scale` multiplies.
_SCALED = (
    *("steps", "epsilon_decay_steps", "first_intervention", "intervention_gap"),
    *("pretrain_updates", "intervention_updates"),
)
_IN_CHECKPOINTS = (
    "memory",
    *("action_bins", "action_repeat", "joint_actions", "action_masks", "dict_cameras"),
    "feedback",
    "reward_model",
    "reward_scale",
    "optimizer",
    *NetworkSettings.model_fields,
)
WITH_NO_SCHEDULE = {
    name: ScheduleSettings.model_fields[name].default
    for name in (
        *("intervention_steps", "first_intervention", "interventions", "intervention_gap"),
        *("intervention_gap_growth", "wait", "wait_timeout"),
    )
}
_SUGGESTED = frozenset({"steps", "eval_interval"})  # by the preset `preferences`


class PageOptions(Settings):
    """Where the page is served. These belong to one command, so a run doesn't store them."""

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    share: bool = False
    public_url: str | None = None


class Config(
    MachineSettings,
    SavingSettings,
    CheckSettings,
    SamplingSettings,
    LearningSettings,
    PeopleSettings,
    RewardModelSettings,
    ScheduleSettings,
    EnvSettings,
):
    """What to learn, from whom, and how.

    `preset` names settings to start from. `scale` multiplies the budget, the epsilon decay, the
    schedule and the offline updates.
    """

    _suggested: frozenset[str] = frozenset()

    def __init__(self, *, preset: str | None = None, scale: float = 1, **values: Any) -> None:
        if isinstance(values.get("demos"), Path):
            values["demos"] = str(values["demos"])
        super().__init__(**((_read_preset(preset) if preset else {}) | values))
        if scale != 1:
            super().__init__(**self.given | self._scaled(scale))
        elif preset == "preferences":
            self._suggested = _SUGGESTED - values.keys()
        if self.bonus is not None and self.feedback == "reward-model":
            raise UserError("bonus has no effect on a reward model: add --feedback bonus.")
        if self.open_ended:
            self._check_open_ended()

    def _check_open_ended(self) -> None:
        if self.feedback != "reward-model":
            raise UserError(f"Teaching takes a reward model: use `train` for {self.feedback}.")
        if self.max_queries is None and self.teacher != "human":
            raise UserError("A simulated teacher is never content: give it --max-queries.")
        for name, value in WITH_NO_SCHEDULE.items():
            if getattr(self, name) != value:
                raise UserError(f"Teaching has no schedule: drop {name}, or use `train`.")

    @property
    def given(self) -> dict[str, Any]:
        """The preset stands in for what it only suggests, so that a task's own default can win."""
        firm = {name: value for name, value in super().given.items() if name not in self._suggested}
        return firm | {"preset": "preferences"} if self._suggested else firm

    def _scaled(self, scale: object) -> dict[str, Any]:
        if not isinstance(scale, int | float) or not 0 < scale <= 1e6:
            raise UserError(
                f"The setting scale can't be {scale!r}: give a number above 0, such as 0.05."
            )
        if self.open_ended:
            raise UserError("Teaching has no schedule: drop scale, or use `train`.")
        fixed = self.with_fixed_schedule()
        scaled: dict[str, Any] = {
            name: math.ceil(round(getattr(fixed, name) * scale, 6)) for name in _SCALED
        }
        if self.intervention_steps is not None:
            scaled["intervention_steps"] = [round(step * scale) for step in self.intervention_steps]
        return scaled

    def with_defaults(self, preset: str | None = None, **defaults: Any) -> Self:
        """With those values, and under them that preset's, for the settings that weren't given."""
        suggested = {name: getattr(self, name) for name in self._suggested}
        return type(self)(**{**suggested, **defaults, **self.given, "preset": preset})

    def check_goes_on_from(
        self, earlier: Self, cure: str = "", also_fixed: Sequence[str] = ()
    ) -> None:
        for name in (*_IN_CHECKPOINTS, *also_fixed):
            if getattr(self, name) != getattr(earlier, name):
                raise UserError(f"{name} can't change once a run has started: train anew{cure}.")

    def to_yaml(self) -> str:
        # Without `out`, so that the folder can move and `--config` can take the file back.
        return format_settings(self.model_dump(mode="json", exclude={"out"}))


def _read_preset(name: str) -> dict[str, Any]:
    presets = {
        file.name.removesuffix(".yaml"): file
        for file in resources.files(__package__).joinpath("presets").iterdir()
    }
    if name not in presets:
        raise UserError(f"There is no preset {name!r}: choose from {', '.join(sorted(presets))}.")
    values = yaml.safe_load(presets[name].read_bytes())
    return (_read_preset(values.pop("preset")) if "preset" in values else {}) | values
