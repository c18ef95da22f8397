"""The settings of the learners, the runners and the machine."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rlhf_ray.config.base import Fraction, Settings
from rlhf_ray.config.task import DemoSettings, RewardSettings


class NetworkSettings(Settings):
    """The network."""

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


class LearningSettings(NetworkSettings, RewardSettings):
    """Learning."""

    double: bool = True
    """The online network picks the action that the target network values (van Hasselt 2016)."""
    n_step: Annotated[int, Field(ge=1, le=100)] = 3
    """Rewards summed before bootstrapping."""
    action_gap: Annotated[float, Field(ge=0, lt=1)] = 0.7
    """Advantage learning (Bellemare et al. 2016): lowers a worse action's target by this share."""
    gamma: Fraction = 0.99
    """The discount per step."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """RMSprop is centred, with alpha 0.95 and eps 0.01."""
    learning_rate: PositiveFloat = 1e-3
    """The optimiser's step size."""
    input_decay: NonNegativeFloat = 0
    """With over 32 observed numbers, shrinks each one's weights, to drop the irrelevant ones."""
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
    offline_loss: Literal["td", "imitation", "margin", "cql"] = "imitation"
    """Plain TD, or TD plus a term: imitation, DQfD's large margin, or the CQL penalty."""
    offline_loss_weight: NonNegativeFloat = 0.1
    """The weight of that term."""
    offline_loss_fade_steps: NonNegativeInt = 10_000
    """That term fades out over this many online steps, so that the first ones can't undo it."""
    offline_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of each online batch drawn from demonstrations and episodes played for ranking."""
    intervention_data: Literal["replay", "latest"] = "replay"
    """Updates after an intervention draw on all the replay, or on demonstrations and its clips."""
    num_learners: NonNegativeInt = 0
    """Learner processes, which train data-parallel. 0 learns in the driver."""


class SamplingSettings(DemoSettings):
    """Sampling and exploration."""

    num_envs: Annotated[int, Field(ge=1, le=4_096)] = 8
    """Envs stepped side by side, over all runners. Each runner gets at least one."""
    steps_per_round: Annotated[int, Field(ge=1, le=100_000)] = 256
    """Env steps, over all runners, between two exchanges of weights and samples."""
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

    @property
    def longest_random_action(self) -> int:
        """Holding one explores further than a twitch, but spoils a pretrained policy's episodes."""
        return self.random_action_steps or (1 if self.has_head_start else 5)

    def epsilon(self, online_steps: int) -> float:
        start = self.epsilon_start
        if start is None:
            start = 0.1 if self.has_head_start else 1.0
        left = max(0.0, 1 - online_steps / max(1, self.epsilon_decay_steps))
        return self.epsilon_end + (start - self.epsilon_end) * left


class CheckSettings(RewardSettings):
    """Checks."""

    stop_when_solved: bool = True
    """Stop once the policy is confirmed to have solved the env."""
    confirm_solved: bool = True
    """Stopping takes a second pass, with a margin. Without it, the first pass stops the run."""
    eval_interval: PositiveInt = 2_500
    """Env steps between checks of the greedy policy. Each check saves a policy snapshot."""
    eval_episodes: Annotated[int, Field(ge=2, le=100_000)] = 100
    """Fresh episodes in a full check, and in the final score."""
    offline_probe_episodes: NonNegativeInt = 2
    """Greedy episodes before and after each offline phase, for the report."""


class SavingSettings(Settings):
    """Saving."""

    checkpoint_seconds: PositiveFloat = 60
    """The least time between checkpoints. Large ones are spaced to take under 4% of the time."""
    keep_checkpoints: PositiveInt = 2
    """How many of the newest checkpoints stay on disk."""
    keep_snapshots: PositiveInt = 100
    """How many of the newest policy snapshots stay on disk."""


class MachineSettings(Settings):
    """The machine."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the learner runs. `auto`: on a GPU when there is one."""
    num_env_runners: NonNegativeInt | None = None
    """Rollout worker processes. Unset: fitted to the machine. 0 samples in the driver."""
    gpus_per_learner: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of a GPU that each learner reserves from Ray."""
    runner_timeout: PositiveFloat = 120
    """Seconds without a word after which a runner counts as hung, and is restarted."""
