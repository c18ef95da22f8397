"""What every request passes first: the token check, the rate limit and the privacy headers.

The token is the first part of the path, not a cookie. So a link works as a bookmark, several
links work in one browser, and another site can't make a request in a labeller's name.
"""

import re
import time
from dataclasses import dataclass, field
from functools import cache

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlhf_ray.errors import say
from rlhf_ray.feedback.database import DiskFault
from rlhf_ray.web.access.tokens import Access, Person

# Requests a second, and how many may come at once.
DATA_RATE = (50, 300)  # for each person
LINK_RATE = (1_000, 10_000)  # for each link: a page loads some 100 files, and a team may share it

_HEADERS = {
    # Gradio needs inline scripts and eval. Nothing may be fetched from anywhere else.
    "Content-Security-Policy": (
        "default-src 'self' blob: data:; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
        "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; form-action 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}
_NO_ENTRY = PlainTextResponse(
    "This link is incomplete, or no longer valid. Ask whoever sent it for a new one.", 403
)
_TOO_FAST = PlainTextResponse(
    "Too many requests. Try again in a moment.", 429, {"Retry-After": "1"}
)


def disk_fault_reply(fault: Exception) -> Response:
    """The page keeps its answers and tries again, so the owner needs telling only once."""
    _tell_the_owner(str(fault))
    return PlainTextResponse("The run's disk can't be written to.", 507)


@cache
def _tell_the_owner(message: str) -> None:
    say(f"{message} Open pages keep their answers until then.")


@dataclass
class RateLimit:
    """A token bucket for each person."""

    per_second: float
    burst: float
    _full_at: dict[Person, float] = field(default_factory=dict)

    def allows(self, person: Person) -> bool:
        now = time.monotonic()
        full_at = max(now, self._full_at.get(person, now)) + 1 / self.per_second
        if full_at - now > self.burst / self.per_second:
            return False
        self._full_at[person] = full_at
        return True


class Gate:
    """Hands `/TOKEN/path` to the app as `/path`, with the caller as `scope["user"]`."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access
        self._data_rate, self._link_rate = RateLimit(*DATA_RATE), RateLimit(*LINK_RATE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token, slash, path = scope["path"].removeprefix("/").partition("/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(raw=list(message["headers"]))
                headers.update(_HEADERS)
                if not path.startswith("assets/"):  # Gradio's, which are named by their content
                    headers["Cache-Control"] = "no-store"
                message = {**message, "headers": headers.raw}
            await send(message)

        try:
            caller = await self._admit(token, path, Headers(scope=scope))
        except DiskFault as fault:  # a new guest is written down
            caller = disk_fault_reply(fault)
        if isinstance(caller, Person) and slash:
            inner = {**scope, "path": f"/{path}", "raw_path": None, "user": caller}
            await self._app(inner, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            response = RedirectResponse(f"{token}/") if isinstance(caller, Person) else caller
            await response(scope, receive, send_with_headers)

    async def _admit(self, token: str, path: str, headers: Headers) -> Person | Response:
        person = await run_in_threadpool(self._access.holder, token)
        if person is None:
            return _NO_ENTRY
        if not self._link_rate.allows(person):
            return _TOO_FAST
        if not path.startswith("api/"):
            return person
        if person.role == "shared":
            browser_id = headers.get("X-Browser", "")
            if not re.fullmatch(r"[0-9a-f]{32}", browser_id):
                return _NO_ENTRY
            person = await run_in_threadpool(self._access.guest, browser_id)
            if person is None:
                return _NO_ENTRY
        return person if self._data_rate.allows(person) else _TOO_FAST
