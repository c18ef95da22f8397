"""The requests of the owner's view."""

import math
import statistics
from collections import defaultdict
from typing import Any

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Request, Response

from rlhf_ray.feedback.agreement import agreement
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.store import AnswersPerQuery, Store
from rlhf_ray.feedback.verdict import in_words
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.access.tokens import OWNER, Access
from rlhf_ray.web.owner.policy_video import PolicyVideo
from rlhf_ray.web.status import RunStatus

CURVES = (
    "train/return",
    "eval/return",
    "train/epsilon",
    "train/learned_return",
    "reward_model/held_out_accuracy",
)
MAX_POINTS = 300


async def _only_the_owner(request: Request) -> None:
    if request.user != OWNER:
        raise HTTPException(403, "This needs the owner's link.")


def owner_routes(
    run: Run, store: Store, status: RunStatus, video: PolicyVideo, needed: AnswersPerQuery
) -> APIRouter:
    router = APIRouter(prefix="/owner", dependencies=[Depends(_only_the_owner)])
    picture, config = run.path / "learned_reward.png", run.config

    @router.get("/overview")
    def overview() -> dict[str, Any]:
        history = run.history()
        [(asked_at,)] = store.database.run("SELECT max(step) FROM queries WHERE NOT copied")
        summary = run.summary if run.summary_path.exists() else {}
        has_reward = config.uses_env_reward or any(row.get("train/return") for row in history)
        shown = CURVES if has_reward else CURVES[2:]
        facts = {
            "verdict": in_words(summary, "RUN"),
            "trust": summary.get("trust", {}),
            "has_reward": has_reward,
            "run": run.path.name,
            "env": config.env,
            "env_steps": max(history[-1]["env_steps"] if history else 0, asked_at or 0),
            "curves": {name: points for name in shown if (points := _curve(history, name))},
            "video": video.refresh(is_training=status.is_training),
            "picture": picture.stat().st_mtime if picture.exists() else None,
        }
        still_open = len(store.open_queries(needed, filmed=True))
        return facts | status.tell(OWNER.name, still_open) | _team(store, status)

    @router.get("/policy.mp4")
    def policy_video() -> Response:
        if video.mp4 is None:
            raise HTTPException(404, "No policy has been filmed yet.")
        return Response(video.mp4, media_type="video/mp4")

    @router.get("/learned_reward.png")
    def learned_reward() -> Response:
        if not picture.exists():
            raise HTTPException(404, "This run has no learned reward.")
        return Response(picture.read_bytes(), media_type="image/png")

    return router


def _curve(history: list[dict[str, float]], name: str) -> list[list[float]]:
    """[env steps, value] pairs. Neighbours in a long curve are averaged."""
    points = [
        [row["env_steps"], value]
        for row in history
        if (value := row.get(name)) is not None and math.isfinite(value)
    ]
    if len(points) <= MAX_POINTS:
        return points
    return [part.mean(axis=0).tolist() for part in np.array_split(np.array(points), MAX_POINTS)]


def _team(store: Store, status: RunStatus) -> dict[str, Any]:
    answers, has_link = store.answers(), Access(store.database).labellers()
    agreed = agreement(answers)
    given: dict[str, list[Answer]] = defaultdict(list, {name: [] for name in has_link})
    for answer in answers:
        given[answer.labeller].append(answer)
    labellers = []
    for name, own in sorted(given.items(), key=lambda item: (-len(item[1]), item[0])):
        times = [answer.seconds for answer in own if answer.seconds is not None]
        labellers.append(
            {
                "name": name,
                "online": status.is_online(name),
                "revoked": has_link.get(name) is False,
                "answers": len(own),
                "cant_tell": sum(answer.ranks is None for answer in own),
                "median_seconds": statistics.median(times) if times else None,
                "total_seconds": sum(times) if times else None,
                "agreement": agreed.by_labeller.get(name),
            }
        )
    return {
        "answers": len(answers),
        "agreement": agreed.overall,
        "shared_queries": agreed.shared_queries,
        "labellers": labellers,
    }
