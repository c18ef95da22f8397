"""Who may open the page. A link holds a token, of which only the hash is stored."""

import hashlib
import re
import secrets
import unicodedata
from dataclasses import dataclass
from itertools import count
from typing import Literal

from rlhf_ray.config.files import with_plain_spaces
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.database import Database
from rlhf_ray.feedback.team import Team

MAX_NAME_LENGTH = 80
MAX_GUESTS = 10_000

# The shared link stands for nobody: each browser that opens it becomes a guest.
Role = Literal["owner", "shared", "guest", "invited"]


@dataclass(frozen=True)
class Person:
    role: Role
    name: str


OWNER, SHARED = Person("owner", "owner"), Person("shared", "shared")


def invited(name: str) -> Person:
    name = _tidy(name)
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UserError(f"A name is 1 to {MAX_NAME_LENGTH} printable characters: choose another.")
    if not name.isprintable():
        raise UserError(f"The name {name!r} holds a character that isn't printable: retype it.")
    if re.fullmatch(rf"{OWNER.name}|{SHARED.name}|guest-\d+", name.replace(" ", "")):
        raise UserError(f"The name {name!r} is kept for the page's own links: choose another.")
    return Person("invited", name)


class Access:
    def __init__(self, database: Database) -> None:
        self._database = database

    def issue(self, person: Person) -> str:
        """A new token. Those that the person already has stay valid."""
        token = secrets.token_hex(16)
        name = Team(self._database).known_as(person.name) or person.name
        self._database.insert("tokens", sha256=_hash(token), role=person.role, name=name)
        return token

    def revoke(self, name: str) -> None:
        """End all of someone's links. Their answers stay."""
        with self._database.transaction():
            name = Team(self._database).known_as(with_plain_spaces(name)) or _tidy(name)
            if not self._database.run("SELECT 1 FROM tokens WHERE name = ?", (name,)):
                raise UserError(f"Nobody called {name!r} has a link: check the spelling.")
            self._database.run("UPDATE tokens SET revoked = 1 WHERE name = ?", (name,))
            self._database.run("DELETE FROM leases WHERE labeller = ?", (name,))

    def holder(self, token: str) -> Person | None:
        sql = "SELECT role, name FROM tokens WHERE sha256 = ? AND role != 'guest' AND NOT revoked"
        return next((Person(*row) for row in self._database.run(sql, (_hash(token),))), None)

    def guest(self, browser_id: str) -> Person | None:
        """Who a browser on the shared link is. None if revoked, or if there are too many."""
        sha256 = _hash(f"browser {browser_id}")
        lookup = "SELECT name, revoked FROM tokens WHERE sha256 = ?"
        if not self._database.run(lookup, (sha256,)):
            self._add_guest(sha256)
        rows = self._database.run(lookup, (sha256,))
        return next((Person("guest", name) for name, revoked in rows if not revoked), None)

    def holders(self, role: Role) -> set[str]:
        """The names of those whose links are valid."""
        sql = "SELECT name FROM tokens WHERE role = ? AND NOT revoked"
        return {name for (name,) in self._database.run(sql, (role,))}

    def _add_guest(self, sha256: str) -> None:
        with self._database.transaction():
            [(guests,)] = self._database.run("SELECT count(*) FROM tokens WHERE role = 'guest'")
            if guests >= MAX_GUESTS:
                return
            # Answers copied from another run may carry that run's guests' names.
            sql = "SELECT name FROM tokens UNION SELECT labeller FROM answers"
            taken = {name for (name,) in self._database.run(sql)}
            name = next(f"guest-{n}" for n in count(1) if f"guest-{n}" not in taken)
            self._database.insert("tokens", sha256=sha256, role="guest", name=name)


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", re.sub(" +", " ", with_plain_spaces(name).strip()))


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
