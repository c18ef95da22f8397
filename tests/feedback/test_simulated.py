import numpy as np
import pytest
from scipy.special import expit

from rlhf_ray import UserError
from rlhf_ray.feedback.query import Answer, Query, mean_ranks, places
from rlhf_ray.feedback.simulated import SimulatedTeacher, Viewing, find_rule
from rlhf_ray.feedback.store import Store
from rlhf_ray.rewards.bonus import bonuses
from tests.support import episode, small


def clips(*returns):
    return tuple(episode([0, 1], [value]) for value in returns)


def ranked(teacher, shown, usual=0.0, rng=None):
    scores = find_rule(teacher)(Viewing(shown, rng or np.random.default_rng(0), usual))
    return None if scores is None else places(scores)


def test_the_oracle_ranks_by_return_and_ties_share_places():
    assert ranked("oracle", clips(1, 9, 1, -3)) == (2.5, 1, 2.5, 4)


@pytest.mark.parametrize(
    ("teacher", "chance"), [("stochastic", expit(1.0)), ("mistake", 0.9), ("random", 0.5)]
)
def test_noisy_teachers_pick_the_better_of_two_as_often_as_their_formulas_say(teacher, chance):
    rng, pair = np.random.default_rng(0), clips(1, 0)
    wins = [ranked(teacher, pair, rng=rng) == (1, 2) for _ in range(4_000)]
    assert np.mean(wins) == pytest.approx(chance, abs=0.02)


def test_skip_has_a_threshold_for_either_sign_of_return():
    assert ranked("skip", clips(9, 3), usual=100) is None
    assert ranked("skip", clips(11, 3), usual=100) == (1, 2)
    assert ranked("skip", clips(-191, -300), usual=-100) is None
    assert ranked("skip", clips(-189, -300), usual=-100) == (1, 2)


@pytest.mark.parametrize("usual", [100, -100])
def test_equal_ties_close_returns(usual):
    assert ranked("equal", clips(50, 41), usual) == (1.5, 1.5)
    assert ranked("equal", clips(32, 50, 39, 41), usual) == (3.5, 1.5, 3.5, 1.5)


def test_myopic_weighs_late_steps_most():
    shown = (episode(range(4), [10, 0, 0]), episode(range(4), [0, 0, 9]))
    assert find_rule("myopic")(Viewing(shown, None)).tolist() == pytest.approx([8.1, 9])


def test_thresholds_are_scaled_once_by_the_clip_s_share_of_the_episode_limit():
    teacher = SimulatedTeacher(small(teacher="equal"), Store(None), episode_limit=10)
    teacher.note_return(200)  # the threshold is 0.1 x 200 x 1/10 = 2
    teacher.ask(Query("close", 0, clips(0, 1.9)), ())
    teacher.ask(Query("apart", 0, clips(0, 2.1)), ())
    assert teacher.open_queries() == []
    assert [answer.ranks for answer in teacher.answers()] == [(1.5, 1.5), (2, 1)]


def test_a_delayed_teacher_answers_everything_but_out_of_order():
    teacher = SimulatedTeacher(small(teacher_delay=5), Store(None), 10)
    keys = [f"query-{i}" for i in range(10)]
    for key in keys:
        teacher.ask(Query(key, 0, clips(0, 1)), ())
    looks = sum(bool(teacher.open_queries()) for _ in range(200))
    answered = [answer.query for answer in teacher.answers()]
    assert looks > 1
    assert answered != keys
    assert sorted(answered) == keys


def test_a_function_teacher():
    shown = (episode([0, 5], [9]), episode([0, 1], [0]))
    assert ranked("tests.toy_envs:prefers_the_target", shown) == (2, 1)
    with pytest.raises(UserError, match="returned None"):
        ranked("tests.toy_envs:prefers_nothing", shown)


def test_bonuses_are_linear_in_mean_rank():
    query = Query("q", 0, clips(0, 10, 20, 30, 40))
    assert bonuses(query, np.arange(1, 6), small(bonus=100)).tolist() == [100, 50, 0, -50, -100]
    answers = [Answer("q", "a", (1, 2, 3, 4, 5)), Answer("q", "b", (2, 1, 3, 4.5, 4.5))]
    ranks = mean_ranks([*answers, Answer("q", "c", None)])["q"]
    assert bonuses(query, ranks, small(bonus=100)).tolist() == [75, 75, 0, -62.5, -87.5]


def test_the_default_bonus_follows_the_spread_of_returns():
    ranks = np.array([1, 2])
    assert bonuses(Query("q", 0, clips(-30, 30)), ranks, small()).tolist() == [30, -30]
    assert bonuses(Query("q", 0, clips(-200, -200)), ranks, small()).tolist() == [20, -20]
    unrewarded = small(env_reward_weight=0)
    assert bonuses(Query("q", 0, clips(-30, 30)), ranks, unrewarded).tolist() == [1, -1]
