"""50 scripted labellers give 2,000 answers over loopback, and the actor is killed halfway.

    python -m benchmarks.labelling_crowd

They load every clip, send again when a request fails, and send one answer in ten twice.
"""

import asyncio
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
import ray

from rlhf_ray.cluster.start import ray_session
from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.teacher import PageTeacher, open_page
from tests.web.support import filmed_query, video

LABELLERS, QUERIES, ANSWERS_PER_QUERY, CLIPS = 50, 400, 5, 5
ANSWERS = QUERIES * ANSWERS_PER_QUERY
TIME_LIMIT_SECONDS = 300


class Crowd:
    def __init__(self, people: PageTeacher) -> None:
        self.link = people.link
        self.actor = psutil.Process(
            ray.get(people.actor.__ray_call__.remote(lambda _: os.getpid()))
        )
        self.sent: list[tuple[str, tuple[int, ...]]] = []  # who, and the ranks they meant
        self.submit_seconds: list[float] = []
        self.killed_at = self.back_at = 0.0

    async def work(self) -> None:
        async with asyncio.timeout(TIME_LIMIT_SECONDS):
            await asyncio.gather(*map(self._label, range(LABELLERS)))

    async def _label(self, number: int) -> None:
        rng, positions = random.Random(number), {video(n): n for n in range(CLIPS)}
        options = {"headers": {"X-Browser": f"{number:032x}"}, "trust_env": False, "verify": False}
        async with httpx.AsyncClient(base_url=f"{self.link}api/", timeout=30, **options) as client:
            name = (await self._request(client, "hello")).json()["name"]
            news = (await self._request(client, "visit", {})).json()
            while news["open"]:
                if not news["current"]:
                    await asyncio.sleep(1)
                    news = (await self._request(client, "visit", {})).json()
                    continue
                ticket, numbers = news["current"]["ticket"], range(1, CLIPS + 1)
                clips = {n: await self._request(client, f"clips/{ticket}/{n}") for n in numbers}
                order = rng.sample(numbers, CLIPS)
                best_first = [positions[clips[n].content] for n in order]
                answer = {"ticket": ticket, "order": [[n] for n in order], "seconds": 1}
                for _ in range(2 if rng.random() < 0.1 else 1):
                    started = time.monotonic()
                    news = (await self._request(client, "answer", answer)).json()
                    self.submit_seconds.append(time.monotonic() - started)
                self.sent.append((name, tuple(best_first.index(n) + 1 for n in range(CLIPS))))
                if len(self.sent) == ANSWERS // 2:
                    self.actor.kill()
                    self.killed_at = time.monotonic()

    async def _request(self, client: httpx.AsyncClient, path: str, body: Any = None) -> Any:
        while True:
            is_after_kill = bool(self.killed_at)
            try:
                reply = await client.request("GET" if body is None else "POST", path, json=body)
                if reply.status_code != 429:
                    if is_after_kill and not self.back_at:
                        self.back_at = time.monotonic()
                    return reply.raise_for_status()
            except httpx.TransportError:
                pass
            await asyncio.sleep(0.2)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ray_session():
        run = Run.create(Config(out=Path(folder, "run"), answers_per_query=ANSWERS_PER_QUERY))
        with open_page(run, PageOptions()) as people:
            for number in range(QUERIES):
                people.ask(*filmed_query(str(number), CLIPS))
            people.announce()
            crowd, started = Crowd(people), time.monotonic()
            asyncio.run(crowd.work())
            seconds, answers = time.monotonic() - started, people.answers()

    sent, stored = Counter(crowd.sent), Counter((a.labeller, a.ranks) for a in answers)
    lost, doubled = (sent - stored).total(), (stored - sent).total()
    per_query = set(Counter(answer.query for answer in answers).values())
    median, slow = np.percentile(crowd.submit_seconds, [50, 95]) * 1000
    print(f"{len({answer.labeller for answer in answers})} labellers, {seconds:.1f} s")
    print(f"sent {sent.total()}, stored {stored.total()}, lost {lost}, doubled {doubled}")
    print(f"answers per query: {sorted(per_query)}")
    print(f"back at the same address after {crowd.back_at - crowd.killed_at:.1f} s")
    print(f"submit: median {median:.0f} ms, 95th percentile {slow:.0f} ms")
    if lost or doubled or per_query != {ANSWERS_PER_QUERY}:
        raise SystemExit("FAILED")


if __name__ == "__main__":
    main()
