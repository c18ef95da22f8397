import pytest

from rlhf_ray.feedback.balance import balance

BEST_FIRST = [1, 2, 3, 4, 5]
AGREES, SLIP, OPPOSED, TIED = [5, 4, 3, 2, 1], [4, 5, 3, 2, 1], [1, 2, 3, 4, 5], [7] * 5


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([], (0, False)),
        ([AGREES, SLIP, SLIP, SLIP], (0, False)),
        ([AGREES, [3, 4, 5, 1, 2]], (0.5, False)),
        ([AGREES] * 9 + [OPPOSED], (1, False)),
        ([OPPOSED] + [AGREES] * 9, (1, False)),
        ([AGREES, AGREES, TIED], (1, True)),
    ],
    ids=["no answer", "slips", "a little more", "a late wish", "an early wish", "ties"],
)
def test_each_reward_counts_by_what_the_answers_add(returns, expected):
    assert balance(returns, [BEST_FIRST] * len(returns)) == pytest.approx(expected)


def test_a_teacher_who_ties_the_clips_adds_nothing():
    assert balance([TIED, OPPOSED], [[3] * 5] * 2) == (0, False)
