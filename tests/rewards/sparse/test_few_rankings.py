"""What lets the model make do with few rankings: which clips, when, and which policy wins."""

import numpy as np
import pytest

from rlhf_ray.config.config import Config
from rlhf_ray.episode import Episode
from rlhf_ray.feedback.selection import RECENT, PastEpisodes, choose_queries, guessed_scores
from rlhf_ray.training.finalists import Finalists
from rlhf_ray.training.progress import Snapshot


def walk(rng, steps):
    path = rng.normal(0, 0.1, (steps + 1, 4)).cumsum(0).astype(np.float32)
    return Episode(path, np.zeros(steps, np.int64), np.zeros(steps, np.float32), True, False)


def test_the_first_query_shows_the_one_clip_that_is_unlike_the_rest():
    rng = np.random.default_rng(1_000)
    clips = [walk(rng, 300), *(walk(rng, 30) for _ in range(49))]
    (query,) = choose_queries(clips, guessed_scores(clips, rng), [], (1, 5), rng)
    assert 0 in query
    assert len(set(query)) == 5


def test_more_episodes_are_kept_when_they_are_short():
    rng, kept = np.random.default_rng(1_000), []
    for steps in (200, 50, 5):
        past = PastEpisodes(Config(feedback="reward-model"))
        past.add([walk(rng, steps) for _ in range(150)])
        kept.append(len(past.recent))
    assert kept == [RECENT, 50, 125]


def test_one_members_wild_guess_does_not_choose_the_finalist(monkeypatch):
    scores = {1: np.array([[3.0], [3.0], [3.0]]), 2: np.array([[0.0], [0.0], [50.0]])}
    monkeypatch.setattr(Finalists, "_judge", lambda _, snapshot: (scores[snapshot.env_steps], [0]))
    finalists = Finalists(Config(), None, None)
    for steps in scores:
        finalists.add(Snapshot(steps, {}))
    assert finalists.choose().env_steps == 1


@pytest.mark.parametrize(("least_return", "winner"), [(None, 2), (5, 3), (9.5, 1), (11, None)])
def test_beside_a_task_the_favourite_finalist_must_do_it(monkeypatch, least_return, winner):
    returns = {1: [9, 11], 2: [9, 9], 3: [6, 6], 4: [0, 0]}  # the teacher likes the last best

    def judge(_, snapshot):
        return np.full((1, 2), snapshot.env_steps), returns[snapshot.env_steps]

    monkeypatch.setattr(Finalists, "_judge", judge)
    finalists = Finalists(Config(), None, None)
    for steps in returns:
        finalists.add(Snapshot(steps, {}))
    chosen = finalists.choose(least_return=least_return)
    assert (chosen and chosen.env_steps) == winner
