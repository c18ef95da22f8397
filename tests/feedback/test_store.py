import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.store import Store


def make_query(key, step=7):
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(4, 6)).astype(np.float32)[:, ::2]  # not contiguous
    rewards = np.array([1, -2, 0.5], np.float32)
    landed = Episode(observations, np.array([0, 2, 1]), rewards, True, False, np.int64(5), 0.25)
    return Query(key, step, (landed, landed.clip(1, 2)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?name#.sqlite"


def test_a_copy_of_the_open_file_holds_everything(path, tmp_path):
    store, query = Store(path), make_query("a")
    answer = Answer("a", "labeller-1", (2.0, 1.0), 3.5, (1, 0))
    store.add_query(query, [b"first", b"second"])
    store.add_answer(answer)

    copy = Store(shutil.copy(path, tmp_path / "copy.sqlite"))

    [loaded] = copy.queries()
    assert (loaded.key, loaded.step) == ("a", 7)
    for clip, original in zip(loaded.clips, query.clips, strict=True):
        np.testing.assert_equal(vars(clip), vars(original))
        assert clip.observations.dtype == np.float32
    assert [copy.video("a", position) for position in range(3)] == [b"first", b"second", None]
    assert copy.answers() == [answer]


def test_repeats_are_ignored_and_order_is_kept():
    store = Store(None)
    for key, step in [("b", 1), ("a", 2), ("b", 3)]:
        store.add_query(make_query(key, step), [])
    answers = [Answer("a", "y", None), Answer("b", "x", (1, 2)), Answer("a", "y", None, 3)]

    assert [store.add_answer(answer) for answer in answers] == [True, True, False]
    assert store.answers() == answers[:2]
    assert [(query.key, query.step) for query in store.queries()] == [("b", 1), ("a", 2)]
    assert [query.key for query in store.queries(known={"b"})] == ["a"]


def test_a_different_answer_replaces_the_first_which_stays_marked():
    store = Store(None)
    store.add_query(make_query("a"), [])
    first, second, third = (Answer("a", "x", r, s) for s, r in enumerate([(1, 2), (2, 1), (1, 2)]))

    assert [store.add_answer(answer) for answer in (first, second, first)] == [True, True, False]
    assert store.answers() == [second]
    assert store.add_answer(third)
    assert [(answer, answer.revision) for answer in store.answers()] == [(third, 2)]
    kept = store.database.run("SELECT ranks, replaced_at >= answered_at FROM replaced_answers")
    assert kept == [("[1.0, 2.0]", 1), ("[2.0, 1.0]", 1)]


def test_a_query_that_fails_halfway_leaves_nothing():
    store = Store(None)
    with pytest.raises(sqlite3.IntegrityError):
        store.add_query(make_query("a"), [b"first", None])
    assert store.keys() == []


def test_a_query_is_open_until_enough_people_have_answered():
    store = Store(None)
    for key in "abc":
        store.add_query(make_query(key), [])
    for key, labeller in ["ax", "ay", "bx"]:
        store.add_answer(Answer(key, labeller, None))

    assert store.open_queries(1) == store.open_queries("everyone") == ["c"]
    assert store.open_queries(2) == ["b", "c"]


def test_racing_writers_neither_lose_nor_double(path):
    def write(labeller):
        with closing(Store(path)) as store:
            for key in "abcde":
                store.add_query(make_query(key), [])
                store.add_answer(Answer(key, labeller, (1, 2)))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, "xyzxyz"))

    pairs = sorted(answer.query + answer.labeller for answer in Store(path).answers())
    assert pairs == [key + labeller for key in "abcde" for labeller in "xyz"]


def test_copying_takes_answered_queries_once_and_never_reopens_them(path):
    other = Store(path)
    other.add_query(make_query("answered"), [b"first", b"second"])
    other.add_query(make_query("unanswered"), [])
    other.add_answer(Answer("answered", "x", (1, 2), 4.0, (1, 0)))
    before, store = path.read_bytes(), Store(None)

    store.copy_from(Store(path, read_only=True), "old/")
    store.copy_from(Store(path, read_only=True), "old/")

    assert [(query.key, len(query.clips)) for query in store.queries()] == [("old/answered", 2)]
    assert store.answers() == [Answer("old/answered", "x", (1, 2), 4.0, (1, 0))]
    assert store.video("old/answered", 1) == b"second"
    assert store.open_queries(5) == []
    assert path.read_bytes() == before


def test_missing_broken_and_newer_files_get_a_clear_error(path):
    with pytest.raises(UserError, match="Can't open"):
        Store(path, read_only=True)
    assert not path.exists()
    Store(path).database.run("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="format version 2"):
        Store(path)
    path.write_bytes(b"not a database, " * 100)
    with pytest.raises(UserError, match="not a database"):
        Store(path)
