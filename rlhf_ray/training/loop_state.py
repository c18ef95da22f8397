"""What a checkpoint holds of the loop. None of it depends on the number of learners or runners."""

from dataclasses import asdict
from pathlib import Path

from rlhf_ray.config import Config
from rlhf_ray.dqn.network import get_weights, set_weights
from rlhf_ray.migrations import upgraded_progress, upgraded_settings, weight_in_reward_scale
from rlhf_ray.training.checkpoint import CheckpointReader, CheckpointWriter
from rlhf_ray.training.loop import Loop
from rlhf_ray.training.progress import Snapshot

_POOL_PARTS = ("demonstrations", "recent", "archive", "early")


def save_loop(loop: Loop, folder: Path) -> None:
    writer = CheckpointWriter(folder)
    trainer, offline, layout = loop.learners.one("shared_state")
    writer.add_arrays("trainer", trainer)
    writer.add_arrays("offline", offline)
    for number, part in enumerate(loop.learners.online_parts()):
        writer.add_arrays(f"online-{number:05d}", part)

    def snapshot(kept: Snapshot) -> int:
        writer.add_arrays(f"snapshot-{kept.env_steps}", kept.weights)
        return kept.env_steps

    writer.values |= {
        "settings": loop.config.model_dump(mode="json", exclude={"out"}),
        "spaces": loop.stage.spaces.to_json(),
        "progress": asdict(loop.progress),
        "offline_layout": layout,
        "best": [[score, snapshot(kept)] for score, kept in loop.checks.best],
        "finalists": [snapshot(kept) for kept in loop.finalists.snapshots]
        if loop.finalists
        else [],
        "delivered": loop.delivered and snapshot(loop.delivered),
    }
    if loop.rewards:
        writer.add_arrays("reward-model", get_weights(loop.rewards.model))
        writer.values["episodes_seen"] = loop.rewards.pool.seen
        for name in _POOL_PARTS:
            writer.add_episodes(f"episodes-{name}", getattr(loop.rewards.pool, name))
    writer.finish()


def load_loop(loop: Loop, folder: Path) -> None:
    """Fill a new loop from a checkpoint, then catch up with the answers given since."""
    reader = CheckpointReader(folder)
    values = reader.values
    trainer, saved = reader.arrays("trainer"), Config(**upgraded_settings(values["settings"]))
    trainer["reward_scale"] = trainer["reward_scale"] * weight_in_reward_scale(values["settings"])
    shared = (trainer, reader.arrays("offline"), values["offline_layout"])
    loop.learners.restore(shared, reader.numbered("online-"))
    vars(loop.progress).update(upgraded_progress(values["progress"]))

    def snapshot(env_steps: int) -> Snapshot:
        return Snapshot(env_steps, reader.arrays(f"snapshot-{env_steps}"))

    loop.checks.best = [(score, snapshot(env_steps)) for score, env_steps in values["best"]]
    if loop.finalists:
        loop.finalists.snapshots = [snapshot(env_steps) for env_steps in values["finalists"]]
    if loop.rewards:
        set_weights(loop.rewards.model, reader.arrays("reward-model"))
        loop.rewards.pool.seen = values["episodes_seen"]
        for name in _POOL_PARTS:
            setattr(loop.rewards.pool, name, reader.episodes(f"episodes-{name}"))
        if loop.rewards.is_fitted:
            loop.rewards.broadcast()
    loop.interventions.sync()

    has_more_steps = loop.config.steps > saved.steps
    has_more_queries = loop.config.query_budget > saved.query_budget
    if has_more_queries:
        loop.progress.has_asked_last_queries = False
    if has_more_queries or (has_more_steps and loop.config.schedule_in_budget()):
        loop.interventions.plan_for_a_raised_budget()
    if values["delivered"] is None:
        return
    # A finished run goes on only if it has been given more steps, queries or answers.
    has_new_answers = loop.progress.answers_applied > values["progress"]["answers_applied"]
    if has_new_answers or has_more_steps or has_more_queries:
        loop.progress.confirmed_at, loop.progress.final_returns = None, []
        if loop.finalists and (has_new_answers or not has_more_steps):
            loop.finalists.snapshots.pop()  # what is learned from them takes the last one's place
    else:
        loop.delivered = snapshot(values["delivered"])
