"""Find a user's mistakes before Ray starts and before anything is written."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from rlhf_ray.cluster.hardware import NO_GPU, default_runner_count, has_local_gpu
from rlhf_ray.cluster.start import check_address, in_submitted_job
from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.envs.build import Env, EnvFacts
from rlhf_ray.envs.probe import (
    check_wrappers_keep_nothing,
    checked_env,
    random_episodes,
)
from rlhf_ray.envs.video import FIRST_REPLAYS, are_alike, replay_digest
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError, say
from rlhf_ray.feedback.imported import check_labels
from rlhf_ray.feedback.simulated import check_rule_fits, find_team
from rlhf_ray.feedback.store import Store
from rlhf_ray.rllib.env_source import with_env_source
from rlhf_ray.rllib.head_start import demonstrations_for, first_weights, with_policy_s_settings
from rlhf_ray.storage.checkpoint import CheckpointReader, DamagedCheckpoint
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.training.defaults import fitted_to
from rlhf_ray.web.access.address import check_page

_LEAST_STEPS_TRIED = 1_000
_READ_AT_THE_START = ("out", "demo_steps", "pretrain_updates", "labels_from", "policy_from")


class Start(NamedTuple):
    """What a run begins or goes on with."""

    config: Config
    env: EnvFacts
    demonstrations: Sequence[Episode]


def check_new(config: Config, page: PageOptions, address: str | None) -> Start:
    """Fills in what depends on the machine, env or budget, so that config.yaml repeats the run."""
    config = with_policy_s_settings(with_env_source(config))
    with _checked(config, page, address) as env:
        check_wrappers_keep_nothing(env)
        if config.num_env_runners is None:
            # `teach` needs a core for the page, its videos and the browser.
            spare_cores = int(config.open_ended and config.asks_people)
            config = config.replace(num_env_runners=default_runner_count(spare_cores))
        config = fitted_to(config, env.facts).with_fixed_schedule()
        check_labels(config, env)
        first_weights(config, env.spaces)
        demonstrations = demonstrations_for(config, env)
        _check_offline(config, demonstrations)
        _check_budget(config, env)
        return Start(config, env.facts, demonstrations)


def check_resumed(
    run: Run,
    changes: Mapping[str, Any],
    page: PageOptions,
    address: str | None,
    has_new_goal: bool = False,
) -> Start:
    config, taken = with_env_source(run.config.replace(**changes)), steps_taken(run)
    with closing(Store(run.feedback_path)) as store:
        asked = sum(key.startswith("intervention-") for key in store.keys()) * (not has_new_goal)
    if has_new_goal and (config.steps <= taken or not config.query_budget):
        raise UserError(
            f"A new goal needs queries, and --steps above the {taken:,} that the run has taken."
        )
    if config.steps < min(taken, run.config.steps):
        raise UserError(
            f"--steps is the whole run's budget, and it has taken {taken:,}: give more."
        )
    if "max_queries" in changes and config.query_budget < asked:
        raise UserError(
            f"--max-queries is the goal's budget, and it has asked {asked:,}: give more."
        )
    with _checked(config, page, address) as env:
        if "max_queries" in changes:
            _check_budget(config, env, taken, asked)
        if not run.checkpoints():
            return Start(config, env.facts, demonstrations_for(config, env))
        _check_resumable(run, config, env)
        return Start(config, env.facts, ())


def steps_taken(run: Run) -> int:
    return run.summary["env_steps"] if run.summary_path.exists() else 0


@contextmanager
def _checked(config: Config, page: PageOptions, address: str | None) -> Iterator[Env]:
    if config.feedback == "none" and not config.uses_env_reward and not config.demos:
        raise UserError(
            "With no feedback and env reward weight 0 there is nothing to learn from: drop one."
        )
    find_team(config.teacher)
    if config.asks_people:
        check_page(page)
    check_address(address)
    learns_elsewhere = config.num_learners and (address or in_submitted_job())
    if config.device == "cuda" and not learns_elsewhere and not has_local_gpu():
        raise UserError(NO_GPU)
    with checked_env(config, draws=config.asks_people) as env:
        check_rule_fits(config, env)
        _check_names(config, env)
        yield env


def _check_offline(config: Config, demonstrations: Sequence[Episode]) -> None:
    shown = [each for each in demonstrations if each.seed is not None or not config.asks_people]
    if config.learns_offline and config.query_budget and len(shown) <= config.clips_per_query:
        raise UserError(
            "With --steps 0 only demonstrations are ranked, which takes over "
            f"{config.clips_per_query}, and {len(shown)} can be shown (people need ones with "
            "seeds): give more --steps, or ask for none with --max-queries 0."
        )


def _check_names(config: Config, env: Env) -> None:
    actions = env.spaces.actions
    has_one_head = len(actions.head_sizes) == 1 and actions.is_numbered
    counts = {
        "observation_names": 0 if env.spaces.has_pictures else env.spaces.observed_shape[0],
        "action_names": actions.count if has_one_head else len(actions.head_sizes),
    }
    for setting, count in counts.items():
        if (given := len(getattr(config, setting))) not in (0, count):
            raise UserError(f"{setting} has {given} names, and {env.name} takes {count}.")


def _check_budget(config: Config, env: Env, taken: int = 0, queries_asked: int = 0) -> None:
    """Say now if the queries won't all be asked. `env` must draw if people are asked."""
    if config.open_ended or config.learns_offline:
        return
    if config.max_queries and config.feedback == "none":
        say(f"No query will be asked, of {config.max_queries:,}: feedback is none.")
    elif config.max_queries and not taken and not config.schedule_in_budget():
        say(f"No intervention falls within {config.steps:,} steps, to ask the queries at.")
    elif not taken and config.steps and config.schedule() != config.schedule_in_budget():
        within, planned = len(config.schedule_in_budget()), len(config.schedule())
        say(f"Only {within} of the {planned} interventions fall within {config.steps:,} steps.")
    queries = config.query_budget - queries_asked - config.last_query_count()
    is_free = config.feedback == "reward-model" and not config.asks_people
    if not config.max_queries or queries <= 0 or is_free:
        return
    steps_left, episodes = config.steps - taken, queries * config.clips_per_query
    room = max(0, steps_left) // episodes
    clip_steps = config.with_clip_steps(env.frames_per_second).clip_steps
    if config.feedback == "reward-model" and (clip_steps or math.inf) <= room:
        return
    tried = random_episodes(env, limit=max(room + 1, _LEAST_STEPS_TRIED))
    length = sum(map(len, tried)) // max(1, len(tried))
    if length <= room:
        return
    if config.feedback == "reward-model" and are_alike(
        [replay_digest(env, tried[0]) for _ in range(FIRST_REPLAYS)]
    ):
        return  # its queries are about episodes that are played anyway
    raise UserError(
        f"{queries:,} queries take {episodes:,} new episodes, or {episodes * length:,} steps and "
        f"more, and --steps leaves {max(0, steps_left):,}: raise it, or lower --max-queries."
    )


def _check_resumable(run: Run, config: Config, env: Env) -> None:
    """What the checkpoint was made with must still hold."""
    cure = f", with --labels-from {run.path} to keep its answers"
    config.check_goes_on_from(run.config, cure, also_fixed=_READ_AT_THE_START)
    for folder in reversed(run.checkpoints()):
        with suppress(DamagedCheckpoint, KeyError):  # the first release's don't say
            return env.spaces.check_unchanged(CheckpointReader(folder).values["spaces"], env.name)
    if run.policy_path.exists() or run.snapshots():
        from rlhf_ray.dqn.policy import load_policy

        load_policy(run).check_fits(env)
    return None
