"""The settings that say what is to be learned."""

import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rlhf_ray.config.base import Settings
from rlhf_ray.config.named import Name

if TYPE_CHECKING:
    import numpy as np


class RunSettings(Settings):
    """The run."""

    steps: NonNegativeInt = 200_000
    """The budget in env steps, episodes played for ranking included."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Seeds every random choice."""
    out: Path | None = None
    """The run folder. Unset: a new one under `runs/`."""

    def rng(self, purpose: str, *counters: int) -> np.random.Generator:
        """A random stream that depends on nothing but the seed and the arguments."""
        import numpy as np

        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), *counters])


class RewardSettings(RunSettings):
    """The env's reward."""

    env_reward_weight: NonNegativeFloat = 1.0
    """The weight of the env's reward against the feedback's. At 1 they are of like size."""
    reward_scale: PositiveFloat | None = None
    """Multiplies rewards before learning. Unset: fitted to the first data seen."""

    @property
    def uses_env_reward(self) -> bool:
        return self.env_reward_weight > 0

    @property
    def total_reward_weight(self) -> float:
        """Fitted scales divide by this, so that a large weight shrinks the feedback instead."""
        return 1.0 if self.reward_scale else max(1.0, self.env_reward_weight)


class EnvSettings(RewardSettings):
    """The env."""

    env: Name = "LunarLander-v3"
    """A Gymnasium id or `module:factory`. From Python, also a class or a function."""
    env_kwargs: dict[str, pydantic.JsonValue] = {}
    """Keyword arguments for the env."""
    wrappers: tuple[Name | dict[Name, dict[str, pydantic.JsonValue]], ...] = ()
    """Innermost first: a name in `gymnasium.wrappers` or `module:Class`, or that and arguments."""
    max_episode_steps: PositiveInt | None = None
    """Cut episodes off here. Unset: the limit that the env or a wrapper declares."""
    fallback_episode_steps: PositiveInt = 100_000
    """Where nothing declares a limit, episodes are cut off here, with a warning."""
    memory: bool = False
    """The reward and the policy also see the last action, and each number's extremes so far."""
    action_bins: Annotated[int, Field(ge=2, le=255)] | None = None
    """Values to choose from, in each dimension of a Box. Unset: 11, or 3 with over 2 dimensions."""
    action_repeat: Annotated[int, Field(ge=1, le=32)] | None = None
    """Env steps for which a choice is held. Unset: 1, or for a Box up to 4, by the frame rate."""
    joint_actions: bool = False
    """One head for all of a MultiDiscrete's combinations, up to 10,000, and not one a part."""
    action_masks: bool = True
    """Obey an `action_mask` in the env's info or observation."""
    dict_cameras: bool = True
    """Pictures within a Dict or Tuple go through a CNN. Without it they are flattened."""
    observation_names: tuple[str, ...] = ()
    """For the report: a name for each observed number, in the order that flattening gives."""
    action_names: tuple[str, ...] = ()
    """For the report: a name for each action, or for each part of one that has several."""
    reward_threshold: float | None = None
    """The mean return that counts as solved. Unset: the env's own, if it has one."""


class DemoSettings(RewardSettings):
    """Demonstrations."""

    demos: str | None = None
    """A file, folder or glob, `minari:ID`, a run to play, or scripted: `novice`, `expert`."""
    demo_columns: dict[str, str | tuple[str, ...]] = {}
    """Columns with unusual names, by what they hold, as in `{obs: [x, y], actions: key}`."""
    demo_steps: PositiveInt = 30_000
    """How many steps a scripted demonstrator, or a run, plays."""
    pretrain_updates: NonNegativeInt = 2_000
    """Offline updates on the demonstrations, before any env step."""
    policy_from: Path | None = None
    """An earlier run, or a policy's file, whose network this one starts from."""

    @property
    def has_head_start(self) -> bool:
        return bool(self.demos or self.policy_from)

    @property
    def needs_recorded_rewards(self) -> bool:
        return self.uses_env_reward
