"""Find a user's mistakes before Ray starts and before anything is written."""

import math
import sys
from contextlib import closing, suppress
from typing import Any

from rlhf_ray.cluster import check_address, in_submitted_job
from rlhf_ray.config import Config, PageOptions
from rlhf_ray.envs.build import Env, with_version
from rlhf_ray.envs.probe import (
    check_draws,
    check_plays,
    check_wrappers_keep_nothing,
    random_episodes,
)
from rlhf_ray.envs.video import FIRST_REPLAYS, are_alike, replay_digest
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.simulated import RULES, find_rule
from rlhf_ray.feedback.store import Store
from rlhf_ray.hardware import NO_GPU, default_runner_count, has_local_gpu
from rlhf_ray.labeling.desk import check_page
from rlhf_ray.run_folder import Run
from rlhf_ray.training.checkpoint import CheckpointReader, DamagedCheckpoint

_LEAST_STEPS_TRIED = 1_000
_FIXED_AT_THE_START = (
    *("out", "demo_steps", "pretrain_updates", "labels_from", "feedback", "reward_model"),
    *("hidden_sizes", "activation", "layer_norm", "dueling"),
    *("observation_scaling", "reward_scale", "optimizer"),
)


def check(config: Config, page: PageOptions, address: str | None, *, is_new: bool = True) -> None:
    if config.feedback == "none" and not config.uses_env_reward and not config.demos:
        raise UserError(
            "With no feedback and env reward weight 0 there is nothing to learn from: drop one."
        )
    if config.teacher != "human":
        find_rule(config.teacher)
    if config.asks_people:
        check_page(page)
    check_address(address)
    learns_elsewhere = config.num_learners and (address or in_submitted_job())
    if config.device == "cuda" and not learns_elsewhere and not has_local_gpu():
        raise UserError(NO_GPU)
    _check_env(config, is_new)


def resolve(config: Config, env: Env) -> Config:
    """Fill in what depends on the machine, env or budget, so that config.yaml repeats the run."""
    if config.num_env_runners is None:
        config = config.replace(num_env_runners=default_runner_count())
    config = config.replace(env=with_version(config.env))
    return config.with_defaults_from(env.spaces.preset).with_fixed_schedule()


def _check_env(config: Config, is_new: bool) -> None:
    with closing(Env(config, render=config.asks_people)) as env:
        check_plays(env)
        if not env.has_reward and config.teacher in RULES.keys() - {"random"}:
            raise UserError(
                f"The {config.teacher} teacher ranks by the env's reward, and {config.env} "
                "has none: use --teacher human or module:function."
            )
        if is_new:
            check_wrappers_keep_nothing(env, lambda: Env(config))
        if config.asks_people:
            check_draws(env)


def check_budget(config: Config, env: Env, steps_taken: int = 0, queries_asked: int = 0) -> None:
    """Say now if the queries won't all be asked. `env` must draw if people are asked."""
    if config.max_queries and config.feedback == "none":
        _say(f"No query will be asked, of {config.max_queries:,}: feedback is none.")
    elif config.max_queries and not steps_taken and not config.schedule_in_budget():
        _say(f"No intervention falls within {config.steps:,} steps, to ask the queries at.")
    elif not steps_taken and config.steps and config.schedule() != config.schedule_in_budget():
        within, planned = len(config.schedule_in_budget()), len(config.schedule())
        _say(f"Only {within} of the {planned} interventions fall within {config.steps:,} steps.")
    queries = config.query_budget - queries_asked - config.last_query_count()
    is_free = config.feedback == "reward-model" and not config.asks_people
    if not config.max_queries or queries <= 0 or is_free:
        return
    steps_left, episodes = config.steps - steps_taken, queries * config.clips_per_query
    room = max(0, steps_left) // episodes
    if config.feedback == "reward-model" and (config.clip_steps or math.inf) <= room:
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


def check_resumable(run: Run, config: Config, env: Env) -> None:
    """What the checkpoint was made with must still hold."""
    for name in _FIXED_AT_THE_START:
        if getattr(config, name) != getattr(run.config, name):
            raise UserError(
                f"{name} can't change once a run has started: "
                f"train anew, with --labels-from {run.path} to keep its answers."
            )
    for stored in _stored_spaces(run):
        env.spaces.check_unchanged(stored, env.name)


def _stored_spaces(run: Run) -> list[dict[str, Any]]:
    for folder in reversed(run.checkpoints()):
        with suppress(DamagedCheckpoint, KeyError):  # the first release's don't say
            return [CheckpointReader(folder).values["spaces"]]
    from rlhf_ray.policy import load_policy

    has_policy = run.policy_path.exists() or run.snapshots()
    return [load_policy(run).spaces.to_json()] if has_policy else []


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def check_labels(config: Config, env: Env) -> None:
    """The answers to start from must be about this env."""
    if config.labels_from is None:
        return
    source = Run.open(config.labels_from)
    if config.feedback == "none":
        raise UserError("--labels-from needs --feedback bonus or reward-model.")
    answered, queries = set(), []
    if source.feedback_path.exists():
        with closing(Store(source.feedback_path, read_only=True)) as store:
            answered, queries = {answer.query for answer in store.answers()}, store.queries()
    if not answered:
        raise UserError(f"{source.path} holds no answers: check --labels-from.")
    for clip in (clip for query in queries for clip in query.clips):
        if (
            clip.observations.shape[1:] != env.spaces.shape
            or clip.actions.max() >= env.spaces.action_count
        ):
            raise UserError(
                f"The answers in {source.path} are about {source.config.env}, whose observations "
                f"or actions differ from {config.env}'s: check --labels-from and --env."
            )
