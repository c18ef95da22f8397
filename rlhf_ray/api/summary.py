"""What summary.json says of a run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlhf_ray.envs.lockstep import standard_error
from rlhf_ray.storage.deliveries import POLICY_FACTS, VERDICT_FACTS
from rlhf_ray.training.loop import Loop


def summary_of(
    loop: Loop, seconds_saving: float, earlier: Mapping[str, Any] | None
) -> dict[str, Any]:
    """While the folder's policy is an earlier command's, `earlier` is the summary that has it."""
    asked, checks = loop.interventions, loop.checks
    is_finished, returns = checks.delivered is not None, checks.counters.final_returns
    findings = loop.method.findings(list(asked.queries), asked.answers, is_finished)
    summary = {
        "finished": is_finished,
        **findings.verdict._asdict(),
        "open_ended": loop.config.open_ended,
        "goal": asked.edition.goal,
        "env_steps": loop.progress.env_steps,
        "updates": loop.counters.updates,
        "queries_answered": asked.queries_answered,
        "video_seconds": round(asked.steps_shown / loop.env.frames_per_second, 2),
        "labeller_seconds": sum(answer.seconds or 0 for answer in asked.own_answers),
        "wall_seconds": round(loop.history.wall_seconds, 2),
        "checkpoint_seconds": round(seconds_saving, 2),
        "steps_to_solve": checks.counters.steps_to_solve,
        "reward_threshold": loop.env.reward_threshold,
        "policy_env_steps": checks.delivered and checks.delivered.env_steps,
        "score": float(np.mean(returns)) if returns else None,
        "score_standard_error": standard_error(returns) if returns else None,
        "score_episodes": len(returns),
        "teacher_score": checks.counters.teacher_score,
        **loop.method.figures._asdict(),
        "memory_would_help": findings.memory_would_help,
        "trust": findings.trust,
    }
    if earlier is None:
        return summary
    kept = (*POLICY_FACTS, *VERDICT_FACTS) if is_finished else POLICY_FACTS
    return summary | {name: earlier[name] for name in kept if name in earlier}
