"""What lets the model make do with few rankings: which clips, when, and which policy wins."""

import numpy as np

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
    monkeypatch.setattr(Finalists, "_play", lambda _, snapshot: snapshot.env_steps)
    finalists = Finalists(Config(), None, scores.get)
    for steps in scores:
        finalists.add(Snapshot(steps, {}))
    assert finalists.choose().env_steps == 1
