"""What a person waits for, timed inside headless Chromium on LunarLander.

python -m benchmarks.labelling_latency
"""

import random
import re
import signal
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser

from rlhf_ray.cluster.start import ray_session
from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.demonstrators import expert
from rlhf_ray.envs.video import play_and_film
from rlhf_ray.feedback.query import Query
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.teacher import open_page
from tests.browser import launch_browser, open_link, wait_until_playing
from tests.support import running, wait_for

SUBMITS, KEY_PRESSES = 20, 60

# From the next key press to the first animation frame at which `isDone` holds.
_STOPWATCH = """isDone => {
    const before = document.querySelector("#clips video");
    const check = new Function("before", `return ${isDone}`);
    window.elapsed = new Promise(done => addEventListener("keydown", ({timeStamp}) => {
        const look = () =>
            check(before) ? done(performance.now() - timeStamp) : requestAnimationFrame(look);
        requestAnimationFrame(look);
    }, {once: true, capture: true}));
}"""
_NEW_CLIPS_MOVE = """!before.isConnected &&
    [...document.querySelectorAll("#clips video")].filter(v => v.currentTime > 0).length === 5"""


def submit_to_next_query(browser: Browser, folder: Path) -> list[float]:
    config = Config(out=folder / "run")
    env = Env(config, render=True)
    pilot = expert(env, config.rng("pilot"))
    played = [play_and_film(env, pilot, *pair) for pair in enumerate(config.clip_epsilons())]
    clips, videos = zip(*played, strict=True)
    with ray_session(), open_page(Run.create(config), PageOptions()) as people:
        for number in range(SUBMITS + 1):
            people.ask(Query(str(number), 0, clips), videos)
        people.announce()
        page, times = open_link(browser, people.link), []
        for _ in range(SUBMITS):
            wait_until_playing(page, 5)
            page.keyboard.type("31524", delay=120)  # about as fast as anyone could
            page.evaluate(_STOPWATCH, _NEW_CLIPS_MOVE)
            page.keyboard.press("Enter")
            times.append(page.evaluate("elapsed"))
        page.close()
    return times


def key_press_to_frame(browser: Browser, folder: Path) -> list[float]:
    log, rng, times = folder / "log", random.Random(0), []
    with running(log, "record", "--out", folder / "demos") as record:
        page = open_link(browser, wait_for(lambda: re.search(r"(http\S+)\n", log.read_text()))[1])
        picture = page.locator("#picture")
        while len(times) < KEY_PRESSES:
            phase = picture.get_attribute("data-phase")
            if phase in ("ready", "review"):
                page.keyboard.press("Enter" if phase == "ready" else "Backspace")
            if phase == "playing":
                key, action = rng.choice([("ArrowLeft", 1), ("ArrowUp", 2), ("ArrowRight", 3)])
                shown = "document.querySelector('#picture').dataset"
                page.evaluate(_STOPWATCH, f"{shown}.action=={action} || {shown}.phase!='playing'")
                page.keyboard.down(key)
                elapsed = page.evaluate("elapsed")
                if picture.get_attribute("data-phase") == "playing":
                    times.append(elapsed)
                page.keyboard.up(key)
            page.wait_for_timeout(rng.uniform(50, 70))
        record.send_signal(signal.SIGINT)
        record.wait()
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, launch_browser() as browser:
        for measure in (submit_to_next_query, key_press_to_frame):
            times = measure(browser, Path(folder))
            median, slow = np.percentile(times, [50, 95])
            print(
                f"{measure.__name__.replace('_', ' ')}: median {median:.0f} ms, "
                f"95th percentile {slow:.0f} ms, worst {max(times):.0f} ms, n = {len(times)}"
            )


if __name__ == "__main__":
    main()
