"""What the owner's view shows."""

import math
import shlex
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import APIRouter, HTTPException, Response

from rlhf_ray.config.config import Config
from rlhf_ray.feedback.orders import Orders
from rlhf_ray.feedback.store import Store
from rlhf_ray.feedback.team import Labeller, Team
from rlhf_ray.feedback.verdict import in_words
from rlhf_ray.storage.deliveries import current_delivery, deliveries, find_delivery
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.access.tokens import OWNER, Access
from rlhf_ray.web.owner.controls import owner_router, possible_orders
from rlhf_ray.web.owner.policy_video import PolicyVideos
from rlhf_ray.web.status import OWNER_S_VIEW, RunStatus

CURVES = (
    "train/return",
    "eval/return",
    "train/epsilon",
    "train/learned_return",
    "reward_model/held_out_accuracy",
)
MAX_POINTS = 300


def owner_routes(
    run: Run, store: Store, status: RunStatus, videos: PolicyVideos, config: Config
) -> APIRouter:
    router, picture = owner_router(), run.path / "learned_reward.png"

    @router.get("/overview")
    def overview(films: bool = True) -> dict[str, Any]:
        still_open = store.open_queries(config.answers_per_query, filmed=True)
        news = status.tell(OWNER_S_VIEW, len(still_open))  # first, so that the rest is as new
        summary = run.summary if run.summary_path.exists() else {}
        labellers, agreed = Team(store.database).table()
        is_waiting = news["state"] in ("waiting", "collecting")
        return news | {
            "run": run.path.name,
            "path": shlex.quote(str(run.path)),
            "env": config.env,
            "verdict": in_words(summary, "RUN") if summary.get("finished", True) else [],
            "outlook": store.database.recall("outlook"),
            "hold_up": _hold_up(store, config, still_open, labellers) if is_waiting else None,
            "can": possible_orders(run, config, news["state"]),
            "is_busy": bool(Orders(store.database).pending()),
            "trust": summary.get("trust", {}),
            "labellers": [
                each._asdict() | {"online": status.is_online(each.name)} for each in labellers
            ],
            "agreement": agreed.overall,
            "shared_queries": agreed.shared_queries,
            "videos": videos.refresh(news["state"], films),
            "deliveries": _deliveries(run),
            "picture": _version(picture),
            "report": _version(run.report_path),
            **_curves(run, store, config),
        }

    @router.post("/leave", status_code=204)
    def leave() -> None:
        status.forget(OWNER_S_VIEW)

    @router.get("/videos/{name}.mp4")
    def video(name: str) -> Response:
        if name not in videos.videos:
            raise HTTPException(404, "That policy hasn't been filmed yet.")
        return Response(videos.videos[name].mp4, media_type="video/mp4")

    @router.get("/delivered/{number}.mp4")
    def delivered_video(number: int) -> Response:
        return _file(find_delivery(run, number).video_path, "video/mp4")

    router.get("/learned_reward.png")(lambda: _file(picture, "image/png"))
    router.get("/report.html")(lambda: _file(run.report_path, "text/html"))
    return router


def _file(path: Path, kind: str) -> Response:
    if not path.exists():
        raise HTTPException(404, f"This run has no {path.name}.")
    return Response(path.read_bytes(), media_type=kind)


def _version(path: Path) -> float | None:
    return path.stat().st_mtime if path.exists() else None


def _deliveries(run: Run) -> list[dict[str, Any]]:
    current = current_delivery(run)
    return [
        each.facts
        | {"number": each.number, "is_current": each == current, "filmed": each.video_path.exists()}
        for each in deliveries(run)
    ]


def _hold_up(store: Store, config: Config, keys: list[str], team: list[Labeller]) -> str | None:
    """Why the oldest open query may never get its answers."""
    if not keys:
        return None
    database, access = store.database, Access(store.database)
    done = {
        name for (name,) in database.run("SELECT labeller FROM answers WHERE query = ?", keys[:1])
    }
    unwanted = done | {each.name for each in team if each.left_out}
    if config.answers_per_query == "everyone":
        missing = sorted(access.holders("invited") - unwanted)
        return (
            f"Everyone who is invited must answer. Missing: {', '.join(missing)}."
            if missing
            else None
        )
    able = access.holders("invited") | (
        access.holders("guest") if access.holders("shared") else set()
    )
    able |= {OWNER.name} if config.open_ended else set()
    if (short := config.answers_per_query - len(done) - len(able - unwanted)) <= 0:
        return None
    return (
        f"Each set of clips needs {_answers(config.answers_per_query)}, and the people who have a "
        f"working link fall {short} short. Send a link to someone new, or finish now."
    )


def _answers(count: int) -> str:
    return "an answer" if count == 1 else f"{count} answers"


def _curves(run: Run, store: Store, config: Config) -> dict[str, Any]:
    history = run.history()
    [(asked_at,)] = store.database.run("SELECT max(step) FROM queries WHERE NOT copied")
    has_reward = config.uses_env_reward or any(row.get("train/return") for row in history)
    shown = CURVES if has_reward else CURVES[2:]
    return {
        "uses_env_reward": config.uses_env_reward,
        "env_steps": max([asked_at or 0, *(row["env_steps"] for row in history)]),
        "curves": {name: points for name in shown if (points := _curve(history, name))},
    }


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
