"""What a run's owner has asked for. It waits in the store for the process that holds the run."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from rlhf_ray.config.feedback import MAX_INSTRUCTIONS
from rlhf_ray.feedback.database import Database

Kind = Literal[
    "instructions",
    "leave_out",
    "put_back",
    "erase",
    "go_back",
    "more",
    "new_goal",
    "pause",
    "go_on",
    "finish",
]
NEED_NO_TRAINING: tuple[Kind, ...] = ("instructions", "leave_out", "put_back", "erase", "go_back")
ENDINGS: tuple[Kind, ...] = ("finish", "go_back")
_OF_THE_MOMENT = ("pause", "go_on", *ENDINGS)


class Order(BaseModel):
    do: Kind
    text: Annotated[str, Field(max_length=MAX_INSTRUCTIONS)] = ""  # instructions, or a name
    query: str | None = None
    # More rankings; a delivery's number; or the env step of the snapshot to finish with.
    number: Annotated[int, Field(ge=0)] | None = None


@dataclass(frozen=True)
class Orders:
    database: Database

    def pending(self) -> list[Order]:
        return [Order(**each) for each in self.database.recall("orders") or ()]

    def post(self, *orders: Order) -> None:
        with self.database.transaction():
            self._keep([*self.pending(), *orders])

    def tick_off(self, order: Order) -> None:
        with self.database.transaction():
            (pending := self.pending()).remove(order)
            self._keep(pending)

    def drop_stale(self) -> None:
        """Those that were meant for a command that has since ended."""
        with self.database.transaction():
            self._keep([order for order in self.pending() if order.do not in _OF_THE_MOMENT])

    def _keep(self, orders: list[Order]) -> None:
        self.database.remember("orders", [order.model_dump() for order in orders] or None)
