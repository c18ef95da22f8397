"""A run's labellers: their names, what each has given, and leaving out or erasing that."""

import json
import statistics
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from rlhf_ray.errors import UserError
from rlhf_ray.feedback.agreement import Agreement, agreement
from rlhf_ray.feedback.database import Database
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.store import IS_LEFT_OUT, OF_THIS_GOAL

_ALL = ""  # in place of a query
_HAS_A_LINK = "role IN ('invited', 'guest')"


class Labeller(NamedTuple):
    name: str
    has_link: bool
    revoked: bool
    left_out: bool
    answers: int
    cant_tell: int
    median_seconds: float | None
    total_seconds: float | None
    agreement: float | None


@dataclass(frozen=True)
class Team:
    database: Database

    def known_as(self, name: str) -> str | None:
        """How that name is stored, whatever spaces it was typed with."""
        sql = "SELECT name FROM tokens WHERE role != 'erased' UNION SELECT labeller FROM answers"
        alike = [each for (each,) in self.database.run(sql) if _letters(each) == _letters(name)]
        return name if name in alike else next(iter(alike), None)

    def table(self) -> tuple[list[Labeller], Agreement]:
        """Over all goals, the busiest first."""
        sql = f"SELECT name, min(revoked) FROM tokens WHERE {_HAS_A_LINK} GROUP BY name"
        revoked = dict(self.database.run(sql))
        given: dict[str, list[Answer]] = defaultdict(list, {name: [] for name in revoked})
        sql = "SELECT query, labeller, ranks, seconds FROM answers"
        for query, name, ranks, seconds in self.database.run(sql):
            given[name].append(Answer(query, name, ranks and tuple(json.loads(ranks)), seconds))
        agreed = agreement(answer for own in given.values() for answer in own)
        labellers, left_out = [], self.left_out()
        for name, own in sorted(given.items(), key=lambda item: (-len(item[1]), item[0])):
            times = [answer.seconds for answer in own if answer.seconds is not None]
            labellers.append(
                Labeller(
                    name,
                    has_link=revoked.get(name) == 0,
                    revoked=bool(revoked.get(name)),
                    left_out=name in left_out,
                    answers=len(own),
                    cant_tell=sum(answer.ranks is None for answer in own),
                    median_seconds=statistics.median(times) if times else None,
                    total_seconds=sum(times) if times else None,
                    agreement=agreed.by_labeller.get(name),
                )
            )
        return labellers, agreed

    def answers_of(self, name: str) -> list[tuple[Answer, bool]]:
        """About the current goal, the newest query first, with whether each is left out."""
        rows = self.database.run(
            f"SELECT query, ranks, seconds, {IS_LEFT_OUT} FROM answers JOIN queries ON key = query "
            f"WHERE labeller = ? AND {OF_THIS_GOAL} AND NOT copied ORDER BY queries.id DESC",
            (name,),
        )
        return [
            (Answer(query, name, ranks and tuple(json.loads(ranks)), seconds), bool(is_left_out))
            for query, ranks, seconds, is_left_out in rows
        ]

    def left_out(self) -> set[str]:
        """Those of whom no answer teaches."""
        sql = "SELECT labeller FROM left_out WHERE query = ?"
        return {name for (name,) in self.database.run(sql, (_ALL,))}

    def find(self, name: str, query: str | None = None) -> str:
        """The stored name of someone who must exist, and must have answered that query."""
        if (found := self.known_as(name)) is None:
            raise UserError(f"This run has no labeller called {name!r}: check the spelling.")
        sql = "SELECT 1 FROM answers WHERE labeller = ? AND query = ?"
        if query is not None and not self.database.run(sql, (found, query)):
            raise UserError(
                f"{found} has no answer to {query!r}: `rlhf-ray export --labels` lists the queries."
            )
        return found

    def leave_out(self, name: str, query: str | None = None) -> None:
        """One answer, or all of someone's. They stay stored."""
        with self.database.transaction():
            name = self.find(name, query)
            if self.database.insert("left_out", labeller=name, query=query or _ALL):
                self._note_amendment()

    def put_back(self, name: str, query: str | None = None) -> None:
        with self.database.transaction():
            name = self.find(name, query)
            if query and name in self.left_out():
                raise UserError(f"All of {name}'s answers are left out: put back {name} first.")
            sql = "DELETE FROM left_out WHERE labeller = ? AND query = ? RETURNING 1"
            if self.database.run(sql, (name, query or _ALL)):
                self._note_amendment()

    def erase(self, name: str) -> None:
        """Their name and answers, for good. Their links end, and their queries are open again."""
        database = self.database
        with database.transaction():
            values = (self.find(name),)
            for table in ("answers", "replaced_answers"):
                own = f"FROM {table} WHERE labeller = ?"
                database.run(f"INSERT INTO erased_answers SELECT query, answered_at {own}", values)
            for table in ("answers", "replaced_answers", "left_out", "leases"):
                database.run(f"DELETE FROM {table} WHERE labeller = ?", values)
            changes = "role = 'erased', name = '', revoked = 1"
            database.run(f"UPDATE tokens SET {changes} WHERE name = ? AND {_HAS_A_LINK}", values)
            self._note_amendment()
        database.run("VACUUM")  # the file's free space may hold rows that were deleted long ago

    def _note_amendment(self) -> None:
        self.database.remember("amendments", 1 + (self.database.recall("amendments") or 0))


def _letters(name: str) -> str:
    return "".join(unicodedata.normalize("NFC", name).split())
