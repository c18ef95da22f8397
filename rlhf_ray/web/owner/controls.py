"""What the owner can do from the page: give orders, and make and end links."""

from typing import Any, Literal, get_args

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel

from rlhf_ray.config.config import Config
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.orders import NEED_NO_TRAINING, Kind, Order, Orders
from rlhf_ray.feedback.store import Store
from rlhf_ray.feedback.team import Team
from rlhf_ray.storage.deliveries import find_delivery
from rlhf_ray.storage.run_folder import SEARCH_RESULTS, Run
from rlhf_ray.web.access.address import link
from rlhf_ray.web.access.tokens import OWNER, SHARED, Access, invited
from rlhf_ray.web.status import TRAINING_STATES, RunStatus, State

MOST_ADDED_QUERIES = 1_000


class Name(BaseModel):
    name: str


class NewLink(BaseModel):
    role: Literal["invited", "shared", "owner"]
    name: str = ""
    replaces: bool = False  # the earlier links end


async def _only_the_owner(request: Request) -> None:
    if request.user != OWNER:
        raise HTTPException(403, "This needs the owner's link.")


def owner_router() -> APIRouter:
    return APIRouter(prefix="/owner", dependencies=[Depends(_only_the_owner)])


def possible_orders(run: Run, config: Config, state: State) -> list[Kind]:
    if (run.path / SEARCH_RESULTS).exists() or state == "finishing":
        return []
    if state not in TRAINING_STATES:
        return list(NEED_NO_TRAINING)
    pointless = {"pause" if state == "paused" else "go_on"}
    if config.open_ended and config.max_queries is None:
        pointless.add("more")
    return [kind for kind in get_args(Kind) if kind not in pointless]


def control_routes(run: Run, store: Store, status: RunStatus, config: Config) -> APIRouter:
    router, database = owner_router(), store.database
    access, team = Access(database), Team(database)

    @router.post("/order", status_code=204)
    def order(order: Order) -> None:
        if order.do not in possible_orders(run, config, status.state):
            raise UserError("The run can't do that just now.")
        if order.do in ("leave_out", "put_back", "erase"):
            team.find(order.text, order.query)
        elif order.do == "go_back":
            find_delivery(run, order.number or 0)
        elif order.do == "more" and not 1 <= (order.number or 0) <= MOST_ADDED_QUERIES:
            raise UserError(f"Ask for 1 to {MOST_ADDED_QUERIES:,} more rankings.")
        Orders(database).post(order)

    @router.post("/answers")
    def answers(labeller: Name) -> list[dict[str, Any]]:
        return [
            {"query": each.query, "ranks": each.ranks, "seconds": each.seconds, "left_out": is_out}
            for each, is_out in team.answers_of(labeller.name)
        ]

    @router.post("/link")
    def new_link(wanted: NewLink) -> dict[str, str]:
        person = {"owner": OWNER, "shared": SHARED}.get(wanted.role) or invited(wanted.name)
        with database.transaction():
            if wanted.replaces and access.holders(person.role):
                access.revoke(person.name)
            token = access.issue(person)
        return {"token": token, "link": link(database.recall("url") or "", token)}

    @router.post("/revoke", status_code=204)
    def revoke(labeller: Name) -> None:
        access.revoke(labeller.name)

    return router
