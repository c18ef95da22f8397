"""How a query is shown to one labeller: under a name that says nothing, in their own order."""

import hmac
import secrets
from dataclasses import dataclass

from rlhf_ray.feedback.database import Database


@dataclass(frozen=True)
class Ticket:
    code: str  # all that the browser learns
    query: str
    display_order: tuple[int, ...]


class Tickets:
    """Derives tickets from a secret of the run, so that they hold across reloads and restarts."""

    def __init__(self, database: Database) -> None:
        self._database = database
        with database.transaction():
            self._secret = database.recall("secret") or secrets.token_hex(32)
            database.remember("secret", self._secret)

    def issue(self, labeller: str, key: str) -> Ticket:
        [(number, clips)] = self._database.run(
            "SELECT id, count(*) FROM queries JOIN clips ON query = key WHERE key = ?", (key,)
        )
        order = sorted(range(clips), key=lambda clip: self.sign("order", labeller, key, clip))
        return Ticket(f"{number}-{self.sign('ticket', labeller, key)}", key, tuple(order))

    def redeem(self, labeller: str, code: str) -> Ticket | None:
        """The ticket with this code, if it was issued to this labeller."""
        number = code.partition("-")[0]
        for (key,) in self._database.run("SELECT key FROM queries WHERE id = ?", (number,)):
            ticket = self.issue(labeller, key)
            if hmac.compare_digest(ticket.code.encode(), code.encode()):
                return ticket
        return None

    def sign(self, *parts: str | int) -> str:
        return hmac.digest(self._secret.encode(), ascii(parts).encode(), "sha256").hex()[:32]
