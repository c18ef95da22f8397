"""A served run for the page's tests, with tiny clips that can be told apart."""

import functools
import hashlib
import os
import re
import secrets
import signal
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
import imageio.v2 as imageio
import numpy as np

from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import Query
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.access import invitations
from rlhf_ray.web.access.address import choose_port, link
from rlhf_ray.web.access.tokens import OWNER, SHARED, Access
from rlhf_ray.web.actor import PageActor
from tests.support import wait_for
from tests.toy_envs import prefers_the_target

EPSILON, REWARD = 0.31337, 77.125  # to look for in what the browser is sent


@functools.cache
def video(position, fps=10):
    """At the usual rate, the clip at `position` lasts 1 + position / 2 seconds."""
    frames = [np.full((32, 48, 3), 5 * n, np.uint8) for n in range(10 + 5 * position)]
    with tempfile.TemporaryDirectory() as folder:
        imageio.mimwrite(Path(folder, "clip.mp4"), frames, fps=fps, pixelformat="yuv420p")
        return Path(folder, "clip.mp4").read_bytes()


def filmed_query(key, clips=3, fps=10):
    episodes = tuple(
        Episode(
            np.zeros((2, 4), np.float32),
            np.zeros(1, np.int64),
            np.array([REWARD + position], np.float32),
            True,
            False,
            epsilon=EPSILON,
        )
        for position in range(clips)
    )
    return Query(key, 100, episodes), [video(position, fps) for position in range(clips)]


def positions_on_screen(page):
    """Which of the query's clips each tile shows, told from the videos themselves."""
    seconds = page.eval_on_selector_all("#clips video", "all => all.map(v => v.duration)")
    return [round((length - 1) * 2) for length in seconds]


def ranks_as_shown(answer, shown):
    assert list(answer.display_order) == shown
    return [answer.ranks[position] for position in shown]


def videos(page, attribute):
    return page.eval_on_selector_all("#clips video", f"all => all.map(v => v.{attribute})")


def client(url):
    """Makes the requests that a browser on this link would."""
    headers = {"X-Browser": secrets.token_hex(16)}
    return httpx.Client(base_url=url, headers=headers, timeout=90, trust_env=False, verify=False)


class Site:
    """A run whose page is served in this process."""

    def __init__(self, folder, queries, clips, **settings):
        self.run = Run.create(Config(out=folder, **{"env": "CartPole-v1"} | settings))
        self.store = Store(self.run.feedback_path)
        for number in range(queries):
            self.store.add_query(*filmed_query(f"secret-key-{number}", clips))
        self.port = choose_port(PageOptions())
        self.url = f"http://127.0.0.1:{self.port}"
        self.link, self.owner_link = (
            link(self.url, Access(self.store.database).issue(who)) for who in (SHARED, OWNER)
        )
        self.store.database.remember("url", self.url)
        self.store.database.remember("instructions", self.run.config.instructions)
        self.start()
        self.page.publish("training", queries or None)

    def start(self):
        self.page = PageActor(self.run, "127.0.0.1", self.port, self.run.config)

    def cut_off(self):
        """Stop serving without a word to open pages."""
        self.page._server.stop()

    def invite(self, name):
        return invitations.invite(self.run, name, self.url)


def stored_answers(run):
    with closing(Store(run.feedback_path)) as store:
        return store.answers()


def printed_link(log, process, title):
    def look():
        assert process.poll() is None, log.read_text()
        return re.search(rf"^{title}: +(http\S+)\n", log.read_text(), re.MULTILINE)

    return wait_for(look)[1]


def press_ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)  # to the whole group, as a terminal does
    return process.wait(120)


def is_showing_a_query(page):
    return page.locator("#clips video:visible").count() == 5


def best_first(page, store, wish=prefers_the_target):
    """What a person would type. Each clip on screen is told by its video's bytes."""
    shown = page.evaluate(
        """() => Promise.all([...document.querySelectorAll("#clips video")].map(async video => {
            const bytes = await (await fetch(video.src)).arrayBuffer();
            return [...new Uint8Array(await crypto.subtle.digest("SHA-256", bytes))];
        }))"""
    )
    values = {
        hashlib.sha256(store.video(query.key, position)).digest(): wish(clip)
        for query in store.queries()
        for position, clip in enumerate(query.clips)
    }
    return "".join(
        str(number + 1) for number in np.argsort([-values[bytes(video)] for video in shown])
    )
