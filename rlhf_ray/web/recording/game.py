"""An env played by a person in real time. It lives on the server, so a reload loses nothing."""

import io
import math
import queue
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from rlhf_ray.envs.build import Env
from rlhf_ray.envs.keys import KeyMap, PartKeys
from rlhf_ray.envs.play import Playthrough
from rlhf_ray.web.recording.saved import SavedEpisodes

COUNTDOWN_SECONDS = 3
MIN_SPEED = 0.1
# When frames go unseen, the game holds still after so many seconds, and then pauses.
_HOLD_AFTER, _PAUSE_AFTER = 0.25, 3

Phase = Literal["ready", "countdown", "playing", "paused", "review"]


class Command(BaseModel):
    do: Literal["keys", "start", "pause", "keep", "discard", "undo", "speed"]
    keys: list[str] = []  # those held, oldest first
    speed: Annotated[float, Field(ge=MIN_SPEED, le=1)] = 1


class _Decision(NamedTuple):
    """What Undo needs."""

    play: Playthrough
    picture: bytes
    was_kept: bool


class Game:
    """`run` takes commands from `commands`, and calls `show` with each new status and picture."""

    def __init__(
        self, env: Env, keys: KeyMap | PartKeys, saved: SavedEpisodes, speed: float
    ) -> None:
        self.env, self.keys = env, keys
        self.commands: queue.Queue[Command | None] = queue.Queue(1_000)  # None stops the game
        self._saved, self._speed = saved, speed
        self._held: list[str] = []
        self._unplayed: list[str] = []  # pressed since the last step: the shortest tap counts
        self._due = math.inf  # when the next step or count is
        self._count = 0
        self._phase: Phase = "ready"
        self._notice: str | None = None
        self._last: _Decision | None = None
        self.stalled_since: float | None = None  # set from the connection's thread
        self._new_episode(notice=None)

    @property
    def unsaved_steps(self) -> int:
        return len(self._play.actions)

    def run(self, show: Callable[[dict[str, Any], bytes], None]) -> None:
        while True:
            show(self._status(), self._picture)
            try:
                wait = None if self._due == math.inf else max(0, self._due - time.monotonic())
                command = self.commands.get(timeout=wait)
            except queue.Empty:
                self._tick()
                continue
            if command is None:
                return
            self._obey(command)

    def _obey(self, command: Command) -> None:
        match command.do, self._phase:
            case "keys", _:
                self._change_keys(command.keys)
            case "speed", _:
                self._speed = command.speed
            case "start", "ready" | "paused":
                self._notice = None
                self._count = 0 if self.keys.is_turn_based else COUNTDOWN_SECONDS
                self._count_down()
            case "pause", "countdown" | "playing":
                self._phase, self._due = "paused" if self.unsaved_steps else "ready", math.inf
                self._held = []
            case "keep", "review" | "paused":
                self._keep()
            case "discard", "review" | "paused":
                self._last = _Decision(self._play, self._picture, was_kept=False)
                self._new_episode("Discarded.")
            case "undo", "ready":
                self._undo()

    def _change_keys(self, held: list[str]) -> None:
        pressed = [key for key in held if key not in self._held]
        self._held = held
        if self._phase != "playing" or not pressed:
            return
        self._unplayed += pressed
        # A press takes the coming step at once, so that it shows without waiting for the frame.
        # The step after stays when it was due, which keeps the frame rate.
        is_next = self._due - time.monotonic() <= self._period
        if self.keys.is_turn_based or (is_next and self._stalled_seconds <= _HOLD_AFTER):
            self._step()

    def _tick(self) -> None:
        if (stalled := self._stalled_seconds) > _PAUSE_AFTER:
            self._obey(Command(do="pause"))
            self._notice = "The connection stalled."
        elif stalled > _HOLD_AFTER:
            self._due = time.monotonic() + self._period
        elif self._phase == "countdown":
            self._count -= 1
            self._count_down()
        else:
            self._step()

    def _count_down(self) -> None:
        if self._count:
            self._phase, self._due = "countdown", time.monotonic() + 1
        else:
            self._phase, self._unplayed = "playing", []
            self._due = math.inf if self.keys.is_turn_based else time.monotonic()

    def _step(self) -> None:
        tapped = [key for key in self._unplayed if key not in self._held]
        self._unplayed = []
        action = self.keys.action(self._held + tapped, self.unsaved_steps)
        actions, mask = self.env.spaces.actions, self.env.mask
        if action is not None and mask is not None and not actions.allows(mask, action):
            # In real time something must be done, so it is the first action that is allowed.
            action = None if self.keys.is_turn_based else actions.recorded(mask.argmax(1).tolist())
        if action is None:
            return
        self._play.step(action)
        self._draw()
        self._due = max(self._due + self._period, time.monotonic())  # never race to catch up
        if self._play.over:
            self._phase, self._due = "review", math.inf

    def _keep(self) -> None:
        episode = self._play.episode()
        try:
            self._saved.add(replace(episode, truncated=not episode.terminated))
        except OSError as error:
            self._notice = f"Not saved: {error.strerror}. Fix that, then keep it again."
        else:
            self._last = _Decision(self._play, self._picture, was_kept=True)
            self._new_episode("Saved.")

    def _undo(self) -> None:
        """The env has been reset since, so the episode comes back only to be kept or not."""
        if not self._last:
            return
        play, picture, was_kept = self._last
        try:
            if was_kept:
                self._saved.take_back()
        except OSError as error:
            self._notice = f"It stays saved: {error.strerror}."
            return
        self._play, self._picture, self._phase = play, picture, "review"
        self._notice, self._last = "Undone.", None

    def _new_episode(self, notice: str | None) -> None:
        self._play = Playthrough(self.env, secrets.randbits(31))
        self._phase, self._notice = "ready", notice
        self._draw()

    def _draw(self) -> None:
        jpeg = io.BytesIO()
        Image.fromarray(self.env.render()).convert("RGB").save(jpeg, "JPEG", quality=85)
        self._picture = jpeg.getvalue()

    @property
    def _stalled_seconds(self) -> float:
        since = self.stalled_since
        return 0 if since is None else time.monotonic() - since

    @property
    def _period(self) -> float:
        return 1 / (self.env.frames_per_second * self._speed)

    def _status(self) -> dict[str, Any]:
        play = self._play
        return {
            "phase": self._phase,
            "count": self._count,
            "steps": len(play.actions),
            "score": math.fsum(play.rewards),
            "action": np.asarray(play.last_action).tolist(),
            "timed_out": bool(play.truncated),
            "is_whole": play.over,
            "can_undo": self._last is not None,
            "speed": self._speed,
            "notice": self._notice,
            "episodes": self._saved.episodes,
            "minutes": self._saved.steps / self.env.frames_per_second / 60,
        }
