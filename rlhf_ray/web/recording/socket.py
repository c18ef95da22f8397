"""The websocket between the play view and the game.

Out go frames: a line of JSON, then a JPEG. In come commands, and "seen" for each frame.
"""

import asyncio
import json
import queue
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from rlhf_ray.web.access.gate import DATA_RATE, RateLimit
from rlhf_ray.web.recording.game import Command, Game

FRAMES_IN_FLIGHT = 5  # on a slow connection, frames are skipped instead of piling up
TAKEN_OVER, REFUSED = 4000, 1008  # close codes


class GameSocket:
    """Carries the game's newest frame to the one page that plays it."""

    def __init__(self, game: Game) -> None:
        self._game = game
        self._frame = b""
        self._player: tuple[WebSocket, asyncio.AbstractEventLoop, asyncio.Event] | None = None
        self._rate = RateLimit(*DATA_RATE)
        self.routes = APIRouter()
        self.routes.get("/hello")(self._hello)
        self.routes.websocket("/play")(self._play)

    def show(self, status: dict[str, Any], picture: bytes) -> None:
        """Called from the game's thread."""
        self._frame = json.dumps(status).encode() + b"\n" + picture
        if player := self._player:
            _, loop, changed = player
            loop.call_soon_threadsafe(changed.set)

    def _hello(self) -> dict[str, Any]:
        keys, name = self._game.keys, self._game.env.name
        bindings = [asdict(binding) for binding in keys.bindings]
        return {"view": "play", "env": name, "bindings": bindings, "waits": keys.is_turn_based}

    async def _play(self, socket: WebSocket) -> None:
        await socket.accept()
        changed, window = asyncio.Event(), asyncio.Semaphore(FRAMES_IN_FLIGHT)
        previous, self._player = self._player, (socket, asyncio.get_running_loop(), changed)
        self._command(Command(do="pause"))
        if previous:
            with suppress(RuntimeError, WebSocketDisconnect):
                await previous[0].close(TAKEN_OVER)
        sender = asyncio.create_task(self._send_frames(socket, changed, window))
        try:
            async for text in socket.iter_text():
                if text == "seen":
                    window.release()
                elif self._rate.allows(socket.user):
                    self._command(Command.model_validate_json(text))
                else:
                    await socket.close(REFUSED)
        except ValidationError, KeyError:  # KeyError: a binary message
            await socket.close(REFUSED)
        except RuntimeError:  # closed from this side
            pass
        finally:
            sender.cancel()
            if self._player and self._player[0] is socket:
                self._player = None
                self._command(Command(do="pause"))

    async def _send_frames(
        self, socket: WebSocket, changed: asyncio.Event, window: asyncio.Semaphore
    ) -> None:
        with suppress(RuntimeError, WebSocketDisconnect):
            while True:
                await changed.wait()
                self._game.stalled_since = time.monotonic() if window.locked() else None
                await window.acquire()
                self._game.stalled_since = None
                changed.clear()
                await socket.send_bytes(self._frame)

    def _command(self, command: Command) -> None:
        with suppress(queue.Full):  # only if the env hangs
            self._game.commands.put_nowait(command)
