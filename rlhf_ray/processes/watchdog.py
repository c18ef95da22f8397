"""Processes that only this one ends, and that never outlive it, even after kill -9.

Each leads a POSIX session of its own, by which its descendants are found once they are orphans.
"""

import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import psutil

from rlhf_ray.processes.signals import sparing_children

_POLL_SECONDS = 0.2
_DYING_SECONDS = 10
_END = b"end"


class Watchdog:
    def __init__(self) -> None:
        self._started: list[subprocess.Popen] = []
        self._guard: subprocess.Popen | None = None
        if sys.platform != "win32":  # there, Ray ties its processes to this one with a job object
            with sparing_children():
                self._guard = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(os.getpid())],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    start_new_session=True,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                )

    def start(
        self, popen: Callable[..., subprocess.Popen], command: list[str], **options: Any
    ) -> subprocess.Popen:
        with sparing_children():
            process = popen(command, start_new_session=True, **options)
            self._started.append(process)
            if self._guard:
                self._tell(b"%d" % process.pid)
                process.terminate = process.kill  # type: ignore[method-assign]
        return process

    def end_all(self) -> None:
        """Returns once they and their descendants are gone."""
        if self._guard:
            self._tell(_END)
            self._guard.communicate()
        for process in self._started:
            process.kill()
            process.wait()

    def _tell(self, word: bytes) -> None:
        assert self._guard
        assert self._guard.stdin
        with suppress(BrokenPipeError):
            self._guard.stdin.write(word + b"\n")


def _guard(owner: int) -> None:
    leaders: dict[int, psutil.Process | None] = {}
    while True:
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            words = os.read(sys.stdin.fileno(), 4096).split()
            leaders |= {int(word): _process(int(word)) for word in words if word != _END}
            if not words or _END in words:
                break
        elif os.getppid() != owner:  # a fork of the owner still holds the pipe open
            break
    # An id that now names another process has been reused, so its session had ended.
    _end_sessions([pid for pid, leader in leaders.items() if _process(pid) in (None, leader)])


def _process(pid: int) -> psutil.Process | None:
    with suppress(psutil.Error):
        return psutil.Process(pid)
    return None


def _end_sessions(sessions: Collection[int]) -> None:
    deadline = time.monotonic() + _DYING_SECONDS
    while _kill_members(sessions) and time.monotonic() < deadline:
        time.sleep(0.01)


def _kill_members(sessions: Collection[int]) -> bool:
    """True if any was still alive."""
    found = False
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) in sessions:
                member = psutil.Process(pid)
                member.kill()
                # It holds its ports until its last thread has gone.
                found |= member.status() != psutil.STATUS_ZOMBIE or member.num_threads() > 1
    return found


if __name__ == "__main__":
    _guard(int(sys.argv[1]))
