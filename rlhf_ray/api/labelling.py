"""Serve a run's page while training is stopped: to collect answers, or to look at the run."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import count, islice

import numpy as np

from rlhf_ray.api.amendments import amend_while_stopped
from rlhf_ray.cluster.start import ray_session
from rlhf_ray.config.config import PageOptions
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.memory import without_memory
from rlhf_ray.envs.play import Act, play_episode
from rlhf_ray.envs.probe import checked_env
from rlhf_ray.envs.video import Camera, play_and_film
from rlhf_ray.episode import Episode
from rlhf_ray.errors import say
from rlhf_ray.feedback.query import Query
from rlhf_ray.feedback.store import AnswersPerQuery, Store
from rlhf_ray.storage.deliveries import keep_delivered
from rlhf_ray.storage.mirror import mirrored
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.access.address import check_page
from rlhf_ray.web.teacher import PageTeacher, open_owner_s_view, open_page

POLL_SECONDS = 0.5


def collect_answers(
    run: Run, options: PageOptions, new_queries: int, answers_per_query: AnswersPerQuery | None
) -> int:
    """Serve the page until Ctrl-C. Returns how many answers came in."""
    with run.lock(), closing(Store(run.feedback_path)) as store, ExitStack() as stack:
        stack.enter_context(mirrored(run))
        check_page(options)
        keep_delivered(run)
        made: Iterator[tuple[Query, list[bytes]]] = iter(())
        if new_queries:
            from rlhf_ray.dqn.policy import load_policy

            policy, env = load_policy(run), stack.enter_context(checked_env(run.config, draws=True))
            policy.check_fits(env)
            made = islice(_new_queries(run, env, policy.choose, store), new_queries)
        planned = store.count_filmed() + new_queries
        needed, before = answers_per_query or run.config.answers_per_query, len(store.answers())
        config = run.config.replace(answers_per_query=needed, open_ended=False)
        with suppress(KeyboardInterrupt), ray_session(), open_page(run, options, config) as people:
            first = list(islice(made, 1))  # filmed while the page starts
            people.publish("collecting", planned)
            for query, videos in first:
                people.ask(query, videos)
            people.announce()
            say(f"Answers per query: {needed} (see --answers-per-query). Ctrl-C stops.")
            # People can start on the first while the rest are being filmed.
            for query, videos in made:
                people.ask(query, videos)
            _report_until_stopped(run, store, people, before)
        return max(0, len(store.answers()) - before)


def show_run(run: Run, options: PageOptions) -> None:
    """Serve the owner's view until Ctrl-C. It needs no Ray."""
    with run.lock(), closing(Store(run.feedback_path)) as store, mirrored(run):
        check_page(options)
        keep_delivered(run)
        with suppress(KeyboardInterrupt), open_owner_s_view(run, store, options):
            while True:
                amend_while_stopped(run, store)
                time.sleep(POLL_SECONDS)


def _new_queries(run: Run, env: Env, act: Act, store: Store) -> Iterator[tuple[Query, list[bytes]]]:
    """Queries played by the run's saved policy, each with its videos."""
    config, history = run.config.with_clip_steps(env.frames_per_second), run.history()
    step = int(history[-1]["env_steps"]) if history else 0
    for number in (n for n in count(1) if not store.has_query(f"extra-{n}")):
        rng = config.rng("extra query", number)
        seeds = config.clip_seeds(rng, 1, same_start=config.shared_starts > 0)
        starts = zip(seeds, config.clip_epsilons(), strict=True)
        played = [_play_clip(env, act, *start, config.clip_steps, rng) for start in starts]
        clips = tuple(without_memory(episode, env.spaces) for episode, _ in played)
        yield Query(f"extra-{number}", step, clips), [mp4 for _, mp4 in played]


def _play_clip(
    env: Env, act: Act, seed: int, epsilon: float, steps: int | None, rng: np.random.Generator
) -> tuple[Episode, bytes]:
    """An episode, or any `steps` of one. It is filmed as it is played, so the two must match."""
    if steps and steps < env.episode_limit:
        rehearsal = play_episode(env, act, seed, epsilon)
        start = int(rng.integers(max(0, len(rehearsal) - steps) + 1))
        with Camera(env, start) as camera:
            episode = play_episode(env, act, seed, epsilon, camera.watch, start + steps)
            if len(episode) > start:
                return episode.clip(start, len(episode)), camera.finish()
    return play_and_film(env, act, seed, epsilon, steps)


def _report_until_stopped(run: Run, store: Store, people: PageTeacher, answers_before: int) -> None:
    last_report = None
    while True:
        amend_while_stopped(run, store)
        still_open, answers = len(people.open_queries()), len(people.answers()) - answers_before
        report = f"Open queries: {still_open}. New answers: {max(0, answers)}."
        if not still_open:
            report += " Nothing is left to rank: Ctrl-C stops, and --new-queries N makes more."
        if report != last_report:
            say(last_report := report)
        time.sleep(POLL_SECONDS)
