"""Serve some routes, the views and the Gradio shell, behind the gate."""

import asyncio
import socket
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from rlhf_ray.errors import UserError
from rlhf_ray.feedback.database import DiskFault
from rlhf_ray.web.access.gate import Gate, disk_fault_reply
from rlhf_ray.web.access.tokens import Access

MAX_REQUEST_BYTES = 2**16  # room for the longest instructions
MAX_MESSAGE_BYTES = 4_096
_VIEWS = ("", ".ranking", ".owner", ".teaching", ".recording")

# FastAPI hides this warning about itself, but not thread-safely, and Gradio loads on a thread.
warnings.filterwarnings("ignore", r"The '\w+' attribute with value .* `Field\(\)`")


class Server:
    """Runs on its own thread. `routes` answer under /api at once, while Gradio still loads."""

    def __init__(self, listener: socket.socket, access: Access, *routes: APIRouter) -> None:
        app = FastAPI(openapi_url=None)
        # FastAPI's own reply quotes the input, and fails if that is NaN.
        app.add_exception_handler(
            RequestValidationError, lambda *_: JSONResponse({"detail": "Malformed request."}, 422)
        )
        app.add_exception_handler(DiskFault, lambda _, fault: disk_fault_reply(fault))
        app.add_exception_handler(UserError, lambda _, e: JSONResponse({"detail": str(e)}, 422))
        for router in routes:
            app.include_router(router, prefix="/api")
        app.mount(
            "/ui", StaticFiles(packages=[(f"{__package__}{view}", "static") for view in _VIEWS])
        )
        app.mount("/", self._serve_shell)
        config = uvicorn.Config(
            RequestBodyLimitMiddleware(Gate(app, access), MAX_REQUEST_BYTES),
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # paths hold tokens
            server_header=False,
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=1,
        )
        listener.listen(config.backlog)
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([listener],), daemon=True)
        self._thread.start()
        while self._thread.is_alive() and not self._uvicorn.started:
            time.sleep(0.01)
        loader = ThreadPoolExecutor(1)
        self._shell = loader.submit(_load_shell)
        loader.shutdown(wait=False)

    def wait_until_ready(self) -> None:
        self._shell.result()

    def check(self) -> None:
        """Raises if Gradio has failed to load. Until it has loaded, browsers are kept waiting."""
        if self._shell.done():
            self._shell.result()

    def stop(self) -> None:
        self._uvicorn.should_exit = True
        self._thread.join()

    async def _serve_shell(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        shell = await asyncio.shield(asyncio.wrap_future(self._shell))
        return await shell(scope, receive, send)


def _load_shell() -> ASGIApp:
    from rlhf_ray.web.shell import build_shell

    return build_shell()
