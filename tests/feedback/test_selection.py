import numpy as np
import pytest
from scipy.special import expit

from rlhf_ray.episode import Episode
from rlhf_ray.feedback.selection import (
    PastEpisodes,
    better_half,
    choose_queries,
    disagreement,
    excerpts,
)
from tests.support import episode, small

CLIPS = [episode([i, 0], [0]) for i in range(6)]


def test_disagreement_is_the_variance_of_the_members_preferences():
    assert disagreement(np.array([[2.0, 0], [0, 1]])) == pytest.approx(np.var(expit([2, -1])))


def test_the_most_disputed_pair_is_asked_first_and_never_twice():
    scores, rng = np.array([[0, 0, 0, 0, 2, -2], [0, 0, 0, 0, -2, 2]]), np.random.default_rng(0)
    assert sorted(choose_queries(CLIPS, scores, [], (1, 2), rng)[0]) == [4, 5]
    copies = [episode([i, 0], [0]) for i in (5, 4)]
    assert sorted(choose_queries(CLIPS, scores, [copies], (1, 2), rng)[0]) != [4, 5]


def test_a_batch_holds_no_query_twice():
    chosen = choose_queries(CLIPS, None, [], (6, 5), np.random.default_rng(0))
    assert len({frozenset(query) for query in chosen}) == 6


def test_recent_and_uniform_pools():
    def candidates(selection):
        past = PastEpisodes(small(query_selection=selection))
        past.add([episode([number, 0], [0]) for number in range(1_000)])
        return [each.observations[0, 0] for each in past.candidates(np.random.default_rng(0))]

    recent, uniform = candidates("recent"), candidates("uniform")
    assert recent == list(range(1_000 - len(recent), 1_000))
    assert len(uniform) == 100
    assert np.mean(uniform) == pytest.approx(500, abs=100)


def test_clips_have_the_set_length_and_only_the_last_ends_the_episode():
    whole = episode(range(31), [0] * 30, terminated=True)
    parts = excerpts([whole] * 20 + [CLIPS[0]], 10, np.random.default_rng(0))
    assert {len(part.clip) for part in parts} == {10, 1}
    assert {part.stop for part in parts if part.clip.terminated} == {30}
    assert [(p.start, p.stop) for p in excerpts([whole], None, np.random.default_rng(0))] == [
        (0, 30)
    ]


@pytest.mark.parametrize(("doubt", "expected"), [(1.5, [0, 1]), (0.1, [4, 5])])
def test_clips_from_one_start_are_chosen_unless_they_hardly_differ(doubt, expected):
    clips = [episode([i, 0], [0], seed=max(1, i)) for i in range(6)]
    scores = np.array([[doubt, -doubt, 0, 0, 2, -2], [-doubt, doubt, 0, 0, -2, 2]])
    assert (
        sorted(choose_queries(clips, scores, [], (1, 2), np.random.default_rng(0))[0]) == expected
    )


@pytest.mark.parametrize(
    ("returns", "kept"),
    [(range(10), [4, 5, 6, 7, 8, 9]), ([0] * 9 + [1], [0] * 9 + [1]), ([1, 2], [1, 2])],
)
def test_beside_a_task_the_better_half_is_asked_about_with_its_equals(returns, kept):
    parts = excerpts([episode([0, 0], [paid]) for paid in returns], None, np.random.default_rng(0))
    assert [part.clip.total_reward for part in better_half(parts, fewest=3)] == kept


@pytest.mark.parametrize(("megabytes", "kept"), [(1, 25), (16, 8), (100, 6)])
def test_few_large_episodes_are_kept(megabytes, kept):
    frames = np.broadcast_to(np.uint8(0), (256, 64 * megabytes, 64))  # these take no memory
    past = PastEpisodes(small())
    past.add([Episode(frames, np.zeros(255, int), np.zeros(255), True, False) for _ in range(40)])
    assert len(past.recent) == kept


def test_clips_from_one_start_that_look_the_same_are_passed_over_however_disputed():
    clips = [episode([i, 0], [0], seed=max(1, i)) for i in range(6)]
    scores = np.array([[1.5, -1.5, 0, 0, 2, -2], [-1.5, 1.5, 0, 0, -2, 2]])
    looks = scores * [0, 0, 1, 1, 1, 1]
    [chosen] = choose_queries(clips, scores, [], (1, 2), np.random.default_rng(0), looks)
    assert sorted(chosen) == [4, 5]
