"""The requests of the ranking view. The browser sees tickets and display positions only."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from pydantic import BaseModel, Field

from rlhf_ray.feedback.query import Answer, places
from rlhf_ray.feedback.store import Store
from rlhf_ray.feedback.team import Team
from rlhf_ray.web.ranking.leases import Leases
from rlhf_ray.web.ranking.tickets import Ticket, Tickets
from rlhf_ray.web.status import ENDED_STATES, RunStatus


class Visit(BaseModel):
    attentive: bool = True


class Submission(BaseModel):
    ticket: Annotated[str, Field(pattern=r"^[0-9a-f-]+$")]
    # The clips' numbers as shown, in groups of equals, best first. None is "can't tell".
    order: list[list[int]] | None
    seconds: Annotated[float, Field(ge=0, le=1e7, allow_inf_nan=False)]


def ranking_routes(store: Store, leases: Leases, status: RunStatus, owner_ranks: bool) -> APIRouter:
    router, tickets, team = APIRouter(), Tickets(store.database), Team(store.database)

    async def caller(request: Request) -> str:
        if request.user.role == "owner" and not owner_ranks:
            raise HTTPException(403, "This needs a labeller's link.")
        return request.user.name

    Labeller = Annotated[str, Depends(caller)]

    def redeem(labeller: str, code: str) -> Ticket:
        ticket = tickets.redeem(labeller, code)
        if ticket is None:
            raise HTTPException(422, "These clips weren't given to you.")
        return ticket

    def show(labeller: str, key: str | None) -> dict[str, Any] | None:
        if key is None:
            return None
        ticket = tickets.issue(labeller, key)
        return {"ticket": ticket.code, "clips": len(ticket.display_order)}

    def news(labeller: str, attentive: bool) -> dict[str, Any]:
        is_left_out = labeller in team.left_out()
        is_asked = not is_left_out and status.state not in ENDED_STATES
        offer = leases.offer(labeller, attentive=attentive and is_asked)
        return status.tell(labeller, offer.open_queries) | {
            "current": show(labeller, offer.current if is_asked else None),
            "upcoming": show(labeller, offer.upcoming if is_asked else None),
            "answered": offer.answered,
            "excused": is_left_out,
        }

    @router.get("/hello")
    def hello(request: Request) -> dict[str, str]:
        name, own_view = request.user.name, "teach" if owner_ranks else "owner"
        return {
            "view": own_view if request.user.role == "owner" else "rank",
            "name": name,
            "storage": tickets.sign("storage", name),  # keeps runs and people apart in a browser
        }

    @router.get("/earlier/{back}")
    def earlier(labeller: Labeller, back: Annotated[int, Path(ge=1)]) -> dict[str, Any]:
        """One of their answers, to be changed. 1 is the one to the newest query."""
        given = team.answers_of(labeller)
        if back > len(given):
            raise HTTPException(404, "There is no earlier answer.")
        answer, _ = given[back - 1]
        ticket = tickets.issue(labeller, answer.query)
        return {
            "ticket": ticket.code,
            "clips": len(ticket.display_order),
            "order": answer.ranks and _order(answer.ranks, ticket),
            "seconds": answer.seconds or 0,
            "back": back,
            "of": len(given),
        }

    @router.post("/visit")
    def visit(labeller: Labeller, visit: Visit) -> dict[str, Any]:
        return news(labeller, visit.attentive)

    @router.post("/answer")
    def answer(labeller: Labeller, submission: Submission) -> dict[str, Any]:
        ticket = redeem(labeller, submission.ticket)
        ranks = None if submission.order is None else _ranks(submission.order, ticket)
        answer = Answer(ticket.query, labeller, ranks, submission.seconds, ticket.display_order)
        with store.database.transaction():  # one trip to the disk for the answer and the next lease
            had_answered = store.has_answered(ticket.query, labeller)
            counted = store.add_answer(answer)
            receipt = {"counted": counted, "replaced": counted and had_answered}
            return receipt | news(labeller, attentive=True)

    @router.post("/leave", status_code=204)
    def leave(labeller: Labeller) -> None:
        leases.leave(labeller)
        status.forget(labeller)

    @router.get("/clips/{code}/{number}")
    def clip(labeller: Labeller, code: str, number: int) -> Response:
        ticket = redeem(labeller, code)
        position = dict(enumerate(ticket.display_order, 1)).get(number)
        video = None if position is None else store.video(ticket.query, position)
        if video is None:
            raise HTTPException(404, "There is no such clip.")
        return Response(video, media_type="video/mp4")

    return router


def _ranks(order: list[list[int]], ticket: Ticket) -> tuple[float, ...]:
    """Each clip's place, in the query's own order."""
    clips = len(ticket.display_order)
    if sorted(number for group in order for number in group) != list(range(1, clips + 1)):
        raise HTTPException(422, f"A ranking must name each of the {clips} clips once.")
    scores = {
        ticket.display_order[number - 1]: -level
        for level, group in enumerate(order)
        for number in group
    }
    return places([scores[clip] for clip in range(clips)])


def _order(ranks: tuple[float, ...], ticket: Ticket) -> list[list[int]]:
    """The inverse of `_ranks`."""
    shown = [(number, ranks[clip]) for number, clip in enumerate(ticket.display_order, 1)]
    return [[n for n, rank in shown if rank == place] for place in sorted(set(ranks))]
