"""Seconds to refit the default reward model and relabel the replay, by the number of rankings.

    python -m benchmarks.refit

Each ranking has five clips of its own, of play at random, and the replay holds 60,000 steps.
"""

import time
from contextlib import closing
from functools import partial

import numpy as np
import torch

from benchmarks.harness import markdown
from benchmarks.wishes.suite import WISHES, taught
from rlhf_ray import Config
from rlhf_ray.data.steps import segments_of
from rlhf_ray.dqn.network import Architecture, QNetwork, get_weights
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.feedback.query import Answer, Query, places
from rlhf_ray.feedback.selection import PastEpisodes
from rlhf_ray.report.tables import TextTable
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.reward_fitting import RewardFitting

SIZES, REPEATS, REPLAY_STEPS = (20, 100, 1_000), 3, 60_000
TASKS = {
    "The lander, 8 numbers": {"preset": "preferences"},
    "With memory, 23 numbers": taught(WISHES["errand"]),
    "The crowd, 56 numbers": taught(WISHES["crowd"]),
}


def refit_seconds(config: Config) -> list[float]:
    with closing(Env(config)) as env:
        play = partial(play_episode, env, lambda _: 0, epsilon=1.0)
        clips, spaces = [play(seed) for seed in range(5 * (SIZES[-1] + REPEATS))], env.spaces
    learner = Learner(config, spaces, QNetwork(Architecture.of(config, spaces)))
    for clip in clips:
        if learner.add_online(segments_of([clip], spaces)) >= REPLAY_STEPS:
            break
    queries = [Query(str(i), 0, tuple(clips[i : i + 5])) for i in range(0, len(clips), 5)]
    answers = [
        Answer(q.key, "oracle", places(np.array([clip.total_reward for clip in q.clips])))
        for q in queries
    ]
    fitting, medians = RewardFitting(config, spaces, "cpu", PastEpisodes(config)), []
    for size in SIZES:
        seconds = []
        for count in range(size - 1, size + REPEATS):  # the first only catches up
            started = time.perf_counter()
            fitting.update({query.key: query for query in queries}, answers[:count], is_new=True)
            learner.set_reward_model(get_weights(fitting.model), None, 0)
            seconds.append(time.perf_counter() - started)
        medians.append(float(np.median(seconds[1:])))
    return medians


def main() -> None:
    torch.set_num_threads(1)
    lines = [
        [name, *(f"{each:.2f} s" for each in refit_seconds(Config(**settings)))]
        for name, settings in TASKS.items()
    ]
    print(markdown(TextTable("", "", ["Rankings", *(f"{size:,}" for size in SIZES)], lines)))


if __name__ == "__main__":
    main()
