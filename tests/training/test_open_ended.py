"""The pace of `teach`, with a stand-in for people who take a known time."""

import math

import pytest

from rlhf_ray.feedback.query import Answer, Teacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.training import reward_model_method
from tests.support import frames_of, teaching
from tests.training.support import loop_for, run_until

STEPS_PER_ANSWER = 1_000


class Person(Teacher):
    watches_videos = True

    def __init__(self):
        self.store, self.videos = Store(None), {}
        self.queries, self.answers = self.store.queries, self.store.answers

    def ask(self, query, videos):
        self.store.add_query(query, videos)
        self.videos[query.key] = videos

    def open_queries(self):
        return self.store.open_queries(1)

    def answer(self, seconds):
        self.store.add_answer(Answer(self.open_queries()[0], "owner", (1, 2, 3, 4, 5), seconds))


def resting(person, **settings):
    config = teaching(
        preset="preferences",
        open_ended=True,
        steps=10**6,
        steps_per_answer=STEPS_PER_ANSWER,
        **settings,
    )
    return rest(loop_for(config, person))


def rest(loop):
    return run_until(loop, lambda loop: loop.phase == "waiting")


@pytest.mark.parametrize(("seconds", "practised"), [(0.01, 0), (10_000, STEPS_PER_ANSWER)])
def test_the_next_query_shows_as_much_practice_as_the_person_leaves_time_for(seconds, practised):
    loop = resting(person := Person())
    assert len(person.open_queries()) == 2
    answered_at = loop.progress.env_steps
    person.answer(seconds)
    rest(loop)
    assert len(person.open_queries()) == 2
    assert person.queries(())[-1].step - answered_at == pytest.approx(practised, abs=150)


def test_a_person_with_nothing_to_rank_is_never_kept_waiting_for_practice():
    loop = resting(person := Person())
    answered_at = loop.progress.env_steps
    person.answer(10_000)
    person.answer(10_000)
    rest(loop)
    assert person.queries(())[2].step - answered_at <= 150


def test_long_queries_are_filmed_at_fewer_frames_a_second(monkeypatch):
    monkeypatch.setattr(reward_model_method, "_FRAMES_WHILE_TEACHING", 20)
    resting(person := Person(), env="CartPole-v1")
    query = person.queries(())[0]
    for clip, video in zip(query.clips, person.videos[query.key], strict=True):
        stride = min(
            6, math.ceil(sum(map(len, query.clips)) / 20)
        )  # of 50 steps a second, 8 are kept
        assert stride > 2
        assert len(frames_of(video)) == 1 + math.ceil(len(clip) / stride)
