import random
from collections import Counter

import pytest

from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.store import Store
from rlhf_ray.web.access.tokens import Access, invited
from rlhf_ray.web.ranking.leases import Leases
from tests.web.support import filmed_query


class Clock:
    now = 0

    def __call__(self):
        return self.now


def make_pool(keys, answers_per_query=1):
    store, clock = Store(None), Clock()
    for key in keys:
        store.add_query(*filmed_query(key, 2))
    return Leases(store, answers_per_query, 60, clock), store, clock


def test_an_abandoned_query_returns_to_the_pool():
    pool, _, clock = make_pool("q")
    assert pool.offer("a").current == "q"
    clock.now = 50
    assert (pool.offer("b").current, pool.offer("a").current) == (None, "q")
    clock.now = 100
    assert (pool.offer("b").current, pool.offer("a", attentive=False).current) == (None, "q")
    clock.now = 111
    assert (pool.offer("b").current, pool.offer("a").current) == ("q", None)


def test_a_closed_page_keeps_its_query_only_long_enough_to_reload():
    pool, _, clock = make_pool("q")
    pool.offer("a")
    pool.leave("a")
    assert pool.offer("b").current is None
    clock.now = 6
    assert pool.offer("b").current == "q"


def test_loading_ahead_keeps_nobody_waiting():
    pool, _, _ = make_pool("pqr")
    assert pool.offer("a").upcoming == "q"
    assert [pool.offer(name).current for name in "bcd"] == ["r", "q", None]


def test_leases_outlast_a_restart():
    pool, store, clock = make_pool("q")
    pool.offer("a")
    restarted = Leases(store, 1, 60, clock)
    assert [restarted.offer(name).current for name in "ba"] == [None, "q"]


def test_everyone_means_all_who_hold_an_invitation():
    pool, store, _ = make_pool("q", "everyone")
    access = Access(store.database)
    for name in "abc":
        access.issue(invited(name))
    assert [pool.offer(name).current for name in "abc"] == ["q"] * 3
    for name in "ab":
        store.add_answer(Answer("q", name, None))

    assert (pool.offer("a").current, store.open_queries("everyone")) == (None, ["q"])
    access.revoke("c")
    assert store.open_queries("everyone") == []


def test_a_simulated_teachers_queries_are_not_offered_to_people():
    pool, store, _ = make_pool("", 2)
    store.add_query(filmed_query("unfilmed")[0], [])
    assert (pool.offer("a").current, pool.offer("a").open_queries) == (None, 0)


@pytest.mark.parametrize("needed", [1, 2, 3])
def test_any_interleaving_gives_each_query_exactly_its_answers(needed):
    rng, keys = random.Random(needed), [f"q{n}" for n in range(12)]
    pool, store, clock = make_pool(keys, needed)
    showing = {}
    for _ in range(1_000):
        name = rng.choice("abcde")
        if showing.get(name) and rng.random() < 0.5:
            assert store.add_answer(Answer(showing[name], name, None))
        if rng.random() < 0.05:
            pool = Leases(store, needed, 60, clock)
        showing[name] = pool.offer(name).current

    assert Counter(answer.query for answer in store.answers()) == dict.fromkeys(keys, needed)
