"""Gradio's public tunnel.

It has a process of its own, so that its address outlives a restart of the page, a tunnel that
hangs can be given up, and what Gradio prints and writes stays out of the user's way.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress

TIMEOUT_SECONDS = 45


class Tunnel:
    def __init__(self, host: str, port: int) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self._folder = tempfile.TemporaryDirectory(prefix="rlhf-ray-")
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, host, str(port), self._folder.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # it stays up through Ctrl-C, until pages have been told
        )
        self._reply: Future[str] = Future()
        threading.Thread(target=self._read_reply, daemon=True).start()

    def url(self) -> str:
        """The public address, once there is one. ConnectionError says why there is none."""
        try:
            reply = self._reply.result(TIMEOUT_SECONDS)
        except TimeoutError:
            reply = f"no answer within {TIMEOUT_SECONDS} s"
        if not reply.startswith(("https://", "http://")):
            self.close()
            raise ConnectionError(reply or "it ended without a word")
        return reply.rstrip("/")

    def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._folder.cleanup()

    def _read_reply(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies:
            self._reply.set_result(replies.readline().strip())
            replies.read()


def _hold_open(host: str, port: str, folder: str) -> None:
    """Prints one line, the address or the reason for none, and ends when its input does."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    os.chdir(folder)  # Gradio saves a certificate in the current folder
    from gradio.networking import setup_tunnel

    def connect() -> None:
        try:
            reply = setup_tunnel(host, int(port), secrets.token_urlsafe(32), None, None)
        except Exception as error:
            reply = " ".join(str(error).split())
        print(reply, flush=True)

    threading.Thread(target=connect, daemon=True).start()
    sys.stdin.read()  # on the way out, Gradio ends the tunnel


if __name__ == "__main__":
    _hold_open(*sys.argv[1:])
