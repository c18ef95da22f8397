"""SIGTERM stops a command as Ctrl-C does, and spares the processes that it needs for saving."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any


@contextmanager
def handling(number: int, handler: Callable[[int, FrameType | None], Any]) -> Iterator[None]:
    if not _is_main_thread():
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if previous is None else previous)


def sigterm_as_ctrl_c() -> AbstractContextManager[None]:
    """The first SIGTERM goes to whatever handles Ctrl-C at the time.

    Repeats are ignored: `timeout` and schedulers send several, and insist with SIGKILL.
    """
    is_first = True

    def forward(_: int, frame: FrameType | None) -> None:
        nonlocal is_first
        if is_first:
            is_first = False
            handler = signal.getsignal(signal.SIGINT)
            (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    return handling(signal.SIGTERM, forward)


def reclaim_sigterm() -> None:
    """Undo a handler that native code has set behind Python's back."""
    handler = signal.getsignal(signal.SIGTERM)
    if handler is not None and _is_main_thread():
        signal.signal(signal.SIGTERM, handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def sparing_children() -> Iterator[None]:
    """Processes started inside, and their own, get no Ctrl-C or SIGTERM: end them with `kill`."""
    if sys.platform == "win32":
        yield
        return
    # A blocked signal stays blocked in a child, even one that sets a handler for it.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
