"""Drive the system's Firefox and WebKit by WebDriver, as Playwright needs builds of its own."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx
from websockets.sync.client import connect

from rlhf_ray.config.config import PageOptions
from rlhf_ray.web.access.address import choose_port
from tests.support import is_listening, wait_for

_ENTER = "\ue006"
# All that Firefox asks of other machines goes to a closed port.
_NO_NETWORK = {"type": 1, "http": "127.0.0.1", "http_port": 9, "ssl": "127.0.0.1", "ssl_port": 9}
_NO_NETWORK |= {"failover_direct": False, "allow_bypass": False}


@dataclass
class Page:
    open: Callable
    run: Callable
    act: Callable

    def evaluate(self, expression):
        return json.loads(self.run(f"JSON.stringify({expression})"))

    def click(self, selector):
        box = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect()")
        middle = {"x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}
        presses = [{"type": way, "button": 0} for way in ("pointerDown", "pointerUp")]
        actions = [{"type": "pointerMove", **middle}, *presses]
        self.act([{"type": "pointer", "id": "mouse", "actions": actions}])

    def type(self, text):
        keys = text.replace("\n", _ENTER)
        strokes = [{"type": way, "value": key} for key in keys for way in ("keyDown", "keyUp")]
        self.act([{"type": "key", "id": "keys", "actions": strokes}])


@contextmanager
def _serving(command, home):
    """Yields the port that ends the command."""
    port = choose_port(PageOptions())
    environment = os.environ | {"HOME": str(home), "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
    command = [*command[:-1], f"{command[-1]}={port}"]
    process = subprocess.Popen(command, env=environment, start_new_session=True)
    try:
        wait_for(lambda: is_listening(port, process))
        yield port
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()


@contextmanager
def firefox(folder):
    (profile := folder / "profile").mkdir()
    lines = (f'user_pref("network.proxy.{k}", {json.dumps(v)});' for k, v in _NO_NETWORK.items())
    (profile / "user.js").write_text("\n".join(lines))
    program = shutil.which("firefox-esr") or "firefox"
    with (
        _serving(
            [program, "--headless", "--profile", profile, "--remote-debugging-port"], folder
        ) as port,
        connect(f"ws://127.0.0.1:{port}/session", proxy=None) as socket,
    ):

        def call(method, **params):
            socket.send(json.dumps({"id": 0, "method": method, "params": params}))
            reply = json.loads(socket.recv(90))
            assert reply["type"] == "success", reply
            return reply["result"]

        call("session.new", capabilities={})
        tab = call("browsingContext.create", type="tab")
        yield Page(
            lambda url: call("browsingContext.navigate", **tab, url=url, wait="complete"),
            lambda script: call(
                "script.evaluate", expression=script, target=tab, awaitPromise=False
            )["result"]["value"],
            lambda actions: call("input.performActions", **tab, actions=actions),
        )


@contextmanager
def webkit(folder):
    command = ["xvfb-run", "-a", "WebKitWebDriver", "--host=127.0.0.1", "--port"]
    with _serving(command, folder) as port:

        def post(path, **body):
            reply = httpx.post(
                f"http://127.0.0.1:{port}/{path}", json=body, trust_env=False, timeout=90
            )
            assert reply.is_success, reply.text
            return reply.json()["value"]

        session = f"session/{post('session', capabilities={})['sessionId']}"
        yield Page(
            lambda url: post(f"{session}/url", url=url),
            lambda script: post(f"{session}/execute/sync", script=f"return {script}", args=[]),
            lambda actions: post(f"{session}/actions", actions=actions),
        )
