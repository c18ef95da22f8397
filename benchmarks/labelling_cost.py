"""What an open page costs training that doesn't wait for it.

    python -m benchmarks.labelling_cost

One LunarLander run goes through short spells with and without a page open, in shuffled order.
Each spell's speed is compared with that of the spell without a page in the same round.
"""

import random
import re
import signal
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import stats

from rlhf_ray.storage.run_folder import Run
from tests.browser import launch_browser, open_link, submit_ranking, wait_until_playing
from tests.support import running, wait_for
from tests.web.support import client

ROUNDS, SPELL_SECONDS = 6, 2
SETTINGS = {
    "intervention_steps": "[256]",
    "answers_per_query": 10,  # so that the one query stays open
    "max_steps_ahead": 10**9,
    "stop_when_solved": False,
    "eval_interval": 10**9,  # checks and checkpoints would fall on some spells and not on others
    "checkpoint_seconds": 10**9,
}


def next_logged_step(run: Run) -> tuple[float, float]:
    size = run.history_path.stat().st_size
    while run.history_path.stat().st_size == size:
        time.sleep(0.003)
    return time.monotonic(), run.history()[-1]["env_steps"]


def steps_per_second(run: Run, each_second: Callable[[], object]) -> float:
    start, first = next_logged_step(run)
    for _ in range(SPELL_SECONDS):
        each_second()
        time.sleep(1)
    stop, last = next_logged_step(run)
    return (last - first) / (stop - start)


def measure(run: Run, link: str, owner_link: str) -> dict[str, list[float]]:
    labeller, owner, speeds = client(link), client(owner_link), defaultdict(list)

    def poll() -> None:
        labeller.post("api/visit", json={}).raise_for_status()
        owner.get("api/owner/overview").raise_for_status()

    with launch_browser() as browser:
        waiting, playing = open_link(browser, link), open_link(browser, "about:blank")
        wait_until_playing(waiting, 5)
        submit_ranking(waiting, "12345")
        waiting.goto("about:blank")
        spells = [
            ("no page", None, lambda: None),
            ("a labeller and the owner, browsers elsewhere (scripted requests)", None, poll),
            ("Chromium on this machine, waiting for clips", waiting, lambda: None),
            ("Chromium on this machine, playing five clips", playing, lambda: None),
        ]
        for number in range(ROUNDS):
            for name, page, each_second in random.Random(number).sample(spells, len(spells)):
                if page:
                    page.goto(link)
                    page.wait_for_selector("#clips video" if page is playing else "#answered")
                    page.wait_for_timeout(300)
                speeds[name].append(steps_per_second(run, each_second))
                if page:
                    page.goto("about:blank")
                    page.wait_for_timeout(200)
    return speeds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run, log = Run(Path(folder, "run")), Path(folder, "log")
        settings = [word for pair in SETTINGS.items() for word in ("--set", "{}={}".format(*pair))]
        with running(
            log, "train", "--no-wait", "--steps", 10**7, "--out", run.path, *settings
        ) as p:
            links = wait_for(lambda: re.search(r"(http\S+)\n.*(http\S+)\n", log.read_text()))
            wait_for(lambda: any(row["env_steps"] > 6_000 for row in run.history()))
            speeds = measure(run, *links.groups())
            p.send_signal(signal.SIGINT)
            p.wait()
    alone = np.array(speeds.pop("no page"))
    print(f"no page: {alone.mean():,.0f} env steps a second")
    for name, with_page in speeds.items():
        costs = 100 * (1 - np.array(with_page) / alone)
        reach = stats.t.ppf(0.975, ROUNDS - 1) * stats.sem(costs)
        print(f"{name}: {costs.mean():.1f}% slower (95% interval ± {reach:.1f})")


if __name__ == "__main__":
    main()
