"""What `teach` feels like, in Chromium on a quiet machine: python -m benchmarks.teach [SEED...]

A script ranks the lander's clips by their env return, once every ten seconds.
"""

import re
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
from playwright.sync_api import Page

from rlhf_ray import Run
from rlhf_ray.feedback.store import Store
from tests.browser import (
    SCREENS,
    launch_browser,
    new_page,
    press,
    submit_ranking,
    wait_until_playing,
)
from tests.support import running
from tests.web.support import best_first, printed_link

ANSWERS, SECONDS_EACH, IDLE_SECONDS = 15, 10, 10


class VideoAge:
    """How long ago training went past the policy that is on screen."""

    def __init__(self, run: Run, page: Page) -> None:
        self.worst, self._run, self._page = 0.0, run, page
        self._reached_at: dict[float, float] = {}

    def watch_until(self, moment: float) -> None:
        while (now := time.monotonic()) < moment:
            self._reached_at.setdefault(self._run.history()[-1]["env_steps"], now)
            shown = int(re.sub(r"\D", "", self._page.inner_text("#now-caption")) or 0)
            passed_at = min((t for n, t in self._reached_at.items() if n > shown), default=now)
            self.worst = max(self.worst, now - passed_at)
            self._page.wait_for_timeout(1_000 * min(0.5, moment - now))


def cpu_seconds(command: psutil.Process) -> float:
    total = 0.0
    for process in (command, *command.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def measure(page: Page, seed: str, folder: Path) -> list[str]:
    run, log, started = Run(folder / "run"), folder / "log", time.monotonic()
    with running(log, "teach", "--seed", seed, "--out", run.path) as command:
        page.goto(printed_link(log, command, "Teach here"))
        wait_until_playing(page, 5)
        first_clips, waits, age = time.monotonic() - started, [], VideoAge(run, page)
        due = time.monotonic()
        for _ in range(ANSWERS):
            with closing(Store(run.feedback_path)) as store:
                ranking = best_first(page, store, lambda clip: clip.total_reward)
            age.watch_until(due + SECONDS_EACH)
            due = time.monotonic()
            submit_ranking(page, ranking)
            wait_until_playing(page, 5)
            waits.append(time.monotonic() - due)
        page.get_by_text("Resting until").wait_for()
        age.watch_until(time.monotonic() + IDLE_SECONDS)
        before = cpu_seconds(command)
        page.wait_for_timeout(1_000 * IDLE_SECONDS)
        idle = (cpu_seconds(command) - before) / IDLE_SECONDS
        press(page, "That's it")
        press(page, "Deliver")
        command.wait()
    seconds = (f"{each:.1f} s" for each in (first_clips, max(waits), age.worst))
    return [seed, *seconds, f"{idle:.0%}", f"{run.summary['score']:.0f}"]


def main(seeds: list[str]) -> None:
    print("| Seed | First clips | Longest wait | Video behind | Of a core, idle | Return |")
    print("|---|---|---|---|---|---|")
    with launch_browser() as browser:
        for seed in seeds:
            page = new_page(browser, **SCREENS["laptop"])
            with tempfile.TemporaryDirectory() as folder, closing(page):
                print(f"| {' | '.join(measure(page, seed, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["0", "1", "2"])
