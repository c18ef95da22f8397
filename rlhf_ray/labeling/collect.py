"""Collect answers while training is stopped."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import count, islice

import numpy as np

from rlhf_ray.cluster import ray_session
from rlhf_ray.config import PageOptions
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.envs.probe import check_draws, check_plays
from rlhf_ray.envs.video import Camera, play_and_film
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.query import Query
from rlhf_ray.feedback.store import AnswersPerQuery, Store
from rlhf_ray.labeling.desk import Desk, check_page, open_desk
from rlhf_ray.mirror import mirrored
from rlhf_ray.run_folder import Run

POLL_SECONDS = 0.5


def collect_answers(
    run: Run, options: PageOptions, new_queries: int, answers_per_query: AnswersPerQuery | None
) -> int:
    """Serve the page until Ctrl-C. Returns how many answers came in."""
    with run.lock(), closing(Store(run.feedback_path)) as store, mirrored(run):
        check_page(options)
        made: Iterator[tuple[Query, list[bytes]]] = iter(())
        if new_queries:
            made = _new_queries(run, _filmable_policy(run), store.keys(), new_queries)
        planned = store.count_filmed() + new_queries
        needed, before = answers_per_query or run.config.answers_per_query, len(store.answers())
        with (
            suppress(KeyboardInterrupt),
            ray_session(),
            open_desk(run, options, needed) as desk,
        ):
            first = list(islice(made, 1))  # filmed while the page starts
            desk.publish("collecting", planned)
            for query, videos in first:
                desk.ask(query, videos)
            desk.announce()
            _say(f"Answers per query: {needed} (see --answers-per-query). Ctrl-C stops.")
            # People can start on the first while the rest are being filmed.
            for query, videos in made:
                desk.ask(query, videos)
            _report_until_stopped(desk, before)
        return len(store.answers()) - before


def _filmable_policy(run: Run) -> Callable[[np.ndarray], int]:
    """A run with no policy, or an env that draws nothing, fails before Ray starts."""
    from rlhf_ray.policy import load_policy

    policy = load_policy(run)
    with closing(Env(run.config, render=True)) as env:
        policy.check_fits(env)
        check_plays(env)
        check_draws(env)
    return policy.choose


def _new_queries(
    run: Run, act: Callable[[np.ndarray], int], taken: list[str], wanted: int
) -> Iterator[tuple[Query, list[bytes]]]:
    """Queries played by the run's saved policy, each with its videos."""
    config, history = run.config, run.history()
    step = int(history[-1]["env_steps"]) if history else 0
    with closing(Env(config, render=True)) as env:
        for number in islice((n for n in count(1) if f"extra-{n}" not in taken), wanted):
            rng = config.rng("extra query", number)
            played = [
                _play_clip(env, act, epsilon, config.clip_steps, rng)
                for epsilon in config.clip_epsilons()
            ]
            clips = tuple(episode for episode, _ in played)
            yield Query(f"extra-{number}", step, clips), [mp4 for _, mp4 in played]


def _play_clip(
    env: Env,
    act: Callable[[np.ndarray], int],
    epsilon: float,
    steps: int | None,
    rng: np.random.Generator,
) -> tuple[Episode, bytes]:
    """An episode, or any `steps` of one. It is filmed as it is played, so the two must match."""
    seed = int(rng.integers(2**31))
    if steps:
        rehearsal = play_episode(env, act, seed, epsilon)
        start = int(rng.integers(max(0, len(rehearsal) - steps) + 1))
        with Camera(env, start) as camera:
            episode = play_episode(env, act, seed, epsilon, camera.watch, start + steps)
            if len(episode) > start:
                return episode.clip(start, len(episode)), camera.finish()
    return play_and_film(env, act, seed, epsilon, steps)


def _report_until_stopped(desk: Desk, answers_before: int) -> None:
    last_report = None
    while True:
        still_open, answers = len(desk.open_queries()), len(desk.answers()) - answers_before
        report = f"Open queries: {still_open}. New answers: {answers}."
        if not still_open:
            report += " Nothing is left to rank: Ctrl-C stops, and --new-queries N makes more."
        if report != last_report:
            _say(last_report := report)
        time.sleep(POLL_SECONDS)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
