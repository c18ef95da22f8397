"""Every setting of a run. docs/settings.md is generated from the descriptions here."""

import math
import zlib
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic
import yaml
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rlhf_ray.config_file import format_settings
from rlhf_ray.errors import UserError
from rlhf_ray.settings import Settings

if TYPE_CHECKING:
    import numpy as np

Fraction = Annotated[float, Field(ge=0, le=1)]
# With `intervention_steps`, what `scale` multiplies.
_SCALED = (
    "steps",
    "epsilon_decay_steps",
    "first_intervention",
    "intervention_gap",
    "pretrain_updates",
    "intervention_updates",
)


class PageOptions(Settings):
    """Where the page is served. These belong to one command, so a run doesn't store them."""

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    share: bool = False
    public_url: str | None = None


class Config(Settings):
    """What to learn, from whom, and how.

    `preset` names settings to start from. `scale` multiplies the budget, the epsilon decay, the
    schedule and the offline updates.
    """

    # The task
    env: str = "LunarLander-v3"
    """A Gymnasium id, or `module:factory`."""
    env_kwargs: dict[str, pydantic.JsonValue] = {}
    """Keyword arguments for the env."""
    wrappers: tuple[str | dict[str, dict[str, pydantic.JsonValue]], ...] = ()
    """Innermost first: a name in `gymnasium.wrappers` or `module:Class`, or that and arguments."""
    max_episode_steps: PositiveInt | None = None
    """Cut episodes off here. Unset: the limit that the env or a wrapper declares."""
    fallback_episode_steps: PositiveInt = 100_000
    """Where nothing declares a limit, episodes are cut off here, with a warning."""
    reward_threshold: float | None = None
    """The mean return that counts as solved. Unset: the env's own, if it has one."""
    steps: NonNegativeInt = 200_000
    """The budget in env steps, episodes played for ranking included."""
    stop_when_solved: bool = True
    """Stop once the policy is confirmed to have solved the env."""
    confirm_solved: bool = True
    """Stopping takes a second pass, with a margin. Without it, the first pass stops the run."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Seeds every random choice."""
    out: Path | None = None
    """The run folder. Unset: a new one under `runs/`."""

    # Demonstrations
    demos: str | None = None
    """RLlib JSON or Parquet (file, folder, glob), `minari:ID`, or scripted: `novice`, `expert`."""
    demo_steps: PositiveInt = 30_000
    """How many steps a scripted demonstrator plays."""
    pretrain_updates: NonNegativeInt = 2_000
    """Offline updates on the demonstrations, before any env step."""
    offline_loss: Literal["td", "imitation", "margin", "cql"] = "imitation"
    """Plain TD, or TD plus a term: imitation, DQfD's large margin, or the CQL penalty."""
    offline_loss_weight: NonNegativeFloat = 0.1
    """The weight of that term."""
    offline_loss_fade_steps: NonNegativeInt = 10_000
    """That term fades out over this many online steps, so that the first ones can't undo it."""
    offline_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of each online batch drawn from demonstrations and episodes played for ranking."""

    # Feedback
    feedback: Literal["none", "bonus", "reward-model"] = "bonus"
    """How rankings teach."""
    teacher: str = "human"
    """Who ranks: `human`, a simulated teacher such as `oracle`, or `module:function`."""
    env_reward_weight: NonNegativeFloat = 1.0
    """The weight of the env's reward against the feedback's. At 1 they are of like size."""
    teacher_delay: NonNegativeFloat = 0
    """A simulated teacher answers each query this many rounds late on average, so out of order."""
    labels_from: Path | None = None
    """An earlier run whose answers this one starts from. They don't count towards the budget."""
    max_queries: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """The query budget, spread over the interventions. Unset: one each; 50 for a reward model."""
    clips_per_query: Annotated[int, Field(ge=2, le=8)] = 5
    """How many clips a query shows."""
    query_epsilons: Annotated[tuple[Fraction, ...], Field(min_length=1)] = (
        0.05,
        0.1,
        0.2,
        0.3,
        0.5,
    )
    """The epsilons of the episodes played for a query, spread over its clips."""
    bonus: NonNegativeFloat | None = None
    """The best clip's bonus; the worst gets minus this. Unset: the spread of the returns."""
    intervention_updates: NonNegativeInt = 192
    """Offline updates after each intervention."""
    intervention_data: Literal["replay", "latest"] = "replay"
    """They draw on all the replay, or on demonstrations and the latest ranked episodes alone."""

    # When to intervene
    intervention_steps: tuple[NonNegativeInt, ...] | None = None
    """The online steps at which to intervene. If set, it replaces the next four."""
    first_intervention: NonNegativeInt | None = None
    """The online step of the first. Unset: 1,024, or 0 for a reward model with demonstrations."""
    interventions: Annotated[int, Field(ge=0, le=1_000)] | None = None
    """How many there are. Unset: 3, or 12 for a reward model."""
    intervention_gap: PositiveInt | None = None
    """Online steps from the first to the second. Unset: 1,024, or to fill 85% of the budget."""
    intervention_gap_growth: Annotated[float, Field(ge=1, le=2)] | None = None
    """Each gap is this many times the last; 1 is even. Unset: 1, or 1.1 for a reward model."""

    # The reward model
    reward_model: Literal["auto", "linear", "mlp", "transformer"] = "auto"
    """`auto`: `linear` for observations of up to about 48 numbers, else `mlp`."""
    query_selection: Literal["disagreement", "recent", "uniform"] = "disagreement"
    """Recent episodes that the ensemble disagrees on, any recent ones, or any at all."""
    clip_steps: PositiveInt | None = None
    """Rank clips of this many steps. Unset: whole episodes."""
    label_noise: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of choices taken to be random."""
    reward_updates: PositiveInt = 150
    """Updates to each member of a neural ensemble, at each fit."""
    rune: NonNegativeFloat = 0
    """RUNE's beta_0: a bonus for the ensemble's disagreement. The paper uses 0.05."""
    surf: bool = False
    """SURF: crop the clips, and learn from confident guesses about unlabelled pairs."""
    prefer_demos: bool = False
    """Take demonstrations to be better than the first episodes. Wrong for poor demonstrators."""
    finalist_episodes: PositiveInt = 20
    """With no env reward, the episodes that each of the last snapshots plays to be chosen."""

    # People
    instructions: Annotated[str, Field(max_length=10_000)] = ""
    """What labellers should prefer, shown on the page."""
    answers_per_query: PositiveInt | Literal["everyone"] = 1
    """How many people answer each query. `everyone`: all who are invited."""
    lease_seconds: PositiveFloat = 60
    """A query returns to the pool once its labeller's page has been gone for this long."""
    wait: bool = True
    """Wait for the answers at each intervention."""
    wait_timeout: PositiveFloat | None = None
    """Go on after waiting this many seconds. Late answers still count."""
    max_steps_ahead: NonNegativeInt = 5_000
    """When not waiting, how many online steps training may run past an unanswered query."""

    # The network
    hidden_sizes: tuple[Annotated[int, Field(ge=1, le=8_192)], ...] = (128, 128)
    """The width of each hidden layer. Images first pass through the Nature CNN."""
    activation: Literal["relu", "silu"] = "relu"
    """The hidden layers' activation."""
    layer_norm: bool = True
    """LayerNorm before each hidden activation."""
    dueling: bool = True
    """Split Q into a state value and advantages (Wang et al. 2016)."""
    observation_scaling: Literal["standardize", "pixel", "none"] = "standardize"
    """Standardise by the first data seen, divide by 255, or leave as is."""

    # Learning
    double: bool = True
    """The online network picks the action that the target network values (van Hasselt 2016)."""
    n_step: Annotated[int, Field(ge=1, le=100)] = 3
    """Rewards summed before bootstrapping."""
    action_gap: Annotated[float, Field(ge=0, lt=1)] = 0.7
    """Advantage learning (Bellemare et al. 2016): lowers a worse action's target by this share."""
    gamma: Fraction = 0.99
    """The discount per step."""
    reward_scale: PositiveFloat | None = None
    """Multiplies rewards before learning. Unset: fitted to the first data seen."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """RMSprop is centred, with alpha 0.95 and eps 0.01."""
    learning_rate: PositiveFloat = 1e-3
    """The optimiser's step size."""
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 128
    """Transitions per update, on each learner."""
    updates_per_step: PositiveFloat = 0.25
    """Updates per online env step."""
    learning_starts: NonNegativeInt = 1_000
    """Online steps before the first online update."""
    target_update_interval: PositiveInt = 16
    """Updates between moves of the target network."""
    tau: Annotated[float, Field(gt=0, le=1)] = 0.3
    """How far the target network moves each time: 1 copies."""
    policy_average_updates: NonNegativeInt = 320
    """The policy that is checked and delivered averages the weights of about this many updates."""
    buffer_size: Annotated[int, Field(ge=1_000, le=100_000_000)] = 1_000_000
    """Online steps kept in replay. Demonstrations and ranked episodes are kept besides."""

    # Exploration
    epsilon_start: Fraction | None = None
    """Epsilon at the first online step. Unset: 0.1 with demonstrations, else 1."""
    epsilon_end: Fraction = 0.04
    """Epsilon once it has decayed."""
    epsilon_decay_steps: NonNegativeInt = 5_000
    """Online steps over which epsilon falls linearly."""
    random_action_steps: PositiveInt | None = None
    """A random action is held for 1 to this many steps. Unset: 1 with demonstrations, else 5."""
    epsilon_spread: Annotated[float, Field(ge=1)] = 2.0
    """Each episode's epsilon is the scheduled one times a factor between 1 over this and this."""

    # Checks and saving
    eval_interval: PositiveInt = 2_500
    """Env steps between checks of the greedy policy. Each check saves a policy snapshot."""
    eval_episodes: Annotated[int, Field(ge=2, le=100_000)] = 100
    """Fresh episodes in a full check, and in the final score."""
    offline_probe_episodes: NonNegativeInt = 2
    """Greedy episodes before and after each offline phase, for the report."""
    checkpoint_seconds: PositiveFloat = 60
    """The least time between checkpoints. Large ones are spaced to take under 4% of the time."""
    keep_checkpoints: PositiveInt = 2
    """How many of the newest checkpoints stay on disk."""
    keep_snapshots: PositiveInt = 100
    """How many of the newest policy snapshots stay on disk."""

    # The machine
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the learner runs. `auto`: on a GPU when there is one."""
    num_env_runners: NonNegativeInt | None = None
    """Rollout worker processes. Unset: fitted to the machine. 0 samples in the driver."""
    num_learners: NonNegativeInt = 0
    """Learner processes, which train data-parallel. 0 learns in the driver."""
    gpus_per_learner: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of a GPU that each learner reserves from Ray."""
    num_envs: Annotated[int, Field(ge=1, le=4_096)] = 8
    """Envs stepped side by side, over all runners. Each runner gets at least one."""
    steps_per_round: Annotated[int, Field(ge=1, le=100_000)] = 256
    """Env steps, over all runners, between two exchanges of weights and samples."""
    runner_timeout: PositiveFloat = 120
    """Seconds without a word after which a runner counts as hung, and is restarted."""

    def __init__(self, *, preset: str | None = None, scale: float = 1, **values: Any) -> None:
        if isinstance(values.get("demos"), Path):
            values["demos"] = str(values["demos"])
        super().__init__(**((_read_preset(preset) if preset else {}) | values))
        if scale != 1:
            super().__init__(**(self.model_dump(exclude_unset=True) | self._scaled(scale)))

    def _scaled(self, scale: object) -> dict[str, Any]:
        if not isinstance(scale, int | float) or not 0 < scale <= 1e6:
            raise UserError(
                f"The setting scale can't be {scale!r}: give a number above 0, such as 0.05."
            )
        fixed = self.with_fixed_schedule()
        scaled: dict[str, Any] = {
            name: math.ceil(round(getattr(fixed, name) * scale, 6)) for name in _SCALED
        }
        if self.intervention_steps is not None:
            scaled["intervention_steps"] = [round(step * scale) for step in self.intervention_steps]
        return scaled

    @property
    def uses_env_reward(self) -> bool:
        return self.env_reward_weight > 0

    @property
    def total_reward_weight(self) -> float:
        """Fitted scales divide by this, so that a large weight shrinks the feedback instead."""
        return 1.0 if self.reward_scale else max(1.0, self.env_reward_weight)

    @property
    def asks_people(self) -> bool:
        return self.teacher == "human" and self.query_budget > 0

    def with_defaults_from(self, preset: str | None) -> Self:
        """With that preset's values for the settings that weren't given."""
        return self.replace(preset=preset) if preset else self

    def with_fixed_schedule(self) -> Self:
        """With the unset schedule settings filled in, so that a larger budget doesn't move them."""
        learns_reward = self.feedback == "reward-model"
        gap = 1_024
        if self.max_queries and self.steps <= 3 * gap:  # or some would never be asked
            gap = max(1, self.steps // 4)
        first = 0 if learns_reward and self.demos else gap
        first = first if self.first_intervention is None else self.first_intervention
        count = (12 if learns_reward else 3) if self.interventions is None else self.interventions
        growth = self.intervention_gap_growth or (1.1 if learns_reward else 1.0)
        if learns_reward:
            first = first if self.first_intervention is not None else min(first, self.steps // 4)
            gaps = sum(growth**i for i in range(count - 1)) or 1
            gap = max(1, round((0.85 * self.steps - first) / gaps))
        return self.replace(
            first_intervention=first,
            interventions=count,
            intervention_gap=self.intervention_gap or gap,
            intervention_gap_growth=growth,
        )

    def schedule(self) -> list[int]:
        """The online step of each intervention."""
        if self.feedback == "none":
            return []
        if self.intervention_steps is not None:
            return sorted(self.intervention_steps)
        fixed: Any = self.with_fixed_schedule()
        steps: list[int] = []
        step, gap = fixed.first_intervention, fixed.intervention_gap
        while len(steps) < fixed.interventions and step < 2**53:
            steps.append(round(step))
            step, gap = step + gap, gap * fixed.intervention_gap_growth
        return steps

    @property
    def longest_random_action(self) -> int:
        """Holding one explores further than a twitch, but spoils a pretrained policy's episodes."""
        return self.random_action_steps or (1 if self.demos else 5)

    def epsilon(self, online_steps: int) -> float:
        start = self.epsilon_start
        if start is None:
            start = 0.1 if self.demos else 1.0
        left = max(0.0, 1 - online_steps / max(1, self.epsilon_decay_steps))
        return self.epsilon_end + (start - self.epsilon_end) * left

    def schedule_in_budget(self) -> list[int]:
        return [step for step in self.schedule() if step < self.steps]

    def query_counts(self) -> list[int]:
        """How many queries each intervention makes. The early ones get what doesn't divide."""
        interventions = len(self.schedule_in_budget())
        budget = self.query_budget - self.last_query_count()
        return [len(range(i, budget, interventions)) for i in range(interventions)]

    def last_query_count(self) -> int:
        """How many queries are kept back to choose the policy, where no env reward can."""
        if self.feedback != "reward-model" or self.uses_env_reward:
            return 0
        return min(2, (self.query_budget + 7) // 10)

    @property
    def query_budget(self) -> int:
        if self.feedback == "none":
            return 0
        if self.max_queries is not None:
            return self.max_queries
        return 50 if self.feedback == "reward-model" else len(self.schedule_in_budget())

    def clip_epsilons(self) -> list[float]:
        """An epsilon for each clip of a query, spread evenly over `query_epsilons`."""
        stride = (len(self.query_epsilons) - 1) / (self.clips_per_query - 1)
        return [self.query_epsilons[round(i * stride)] for i in range(self.clips_per_query)]

    def rng(self, purpose: str, *counters: int) -> "np.random.Generator":
        """A random stream that depends on nothing but the seed and the arguments."""
        import numpy as np

        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), *counters])

    def to_yaml(self) -> str:
        # Without `out`, so that the folder can move and `--config` can take the file back.
        return format_settings(self.model_dump(mode="json", exclude={"out"}))


def _read_preset(name: str) -> dict[str, Any]:
    presets = {
        file.name.removesuffix(".yaml"): file
        for file in resources.files("rlhf_ray").joinpath("presets").iterdir()
    }
    if name not in presets:
        raise UserError(f"There is no preset {name!r}: choose from {', '.join(sorted(presets))}.")
    values = yaml.safe_load(presets[name].read_bytes())
    return (_read_preset(values.pop("preset")) if "preset" in values else {}) | values
