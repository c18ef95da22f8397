from itertools import permutations

import numpy as np
import pytest

from rlhf_ray.feedback.trust import Trust
from rlhf_ray.feedback.verdict import PairCount, judge
from rlhf_ray.rewards.rankings import pair_accuracy

NOTHING = PairCount.total([])


def predictions(*right):
    return PairCount.total(PairCount.of_ranking(each, 10) for each in right)


def blind(*rankings):
    return PairCount.total(
        PairCount.of_sides(each, len(each) - len(each) // 2) for each in rankings
    )


@pytest.mark.parametrize("clips", [2, 3, 5])
def test_the_variances_are_those_of_random_answers(clips):
    orders = list(permutations(range(clips)))
    whole = [PairCount.of_ranking(*pair_accuracy(range(clips), order)) for order in orders]
    for counts in (whole, [blind(order) for order in orders]):
        assert np.var([count.right for count in counts]) == pytest.approx(counts[0].variance)
        assert np.mean([count.share for count in counts]) == pytest.approx(0.5)


@pytest.mark.parametrize(("clips", "answers", "judging"), [(5, 18, 2), (2, 45, 5)])
def test_random_answers_are_told_so_at_least_95_times_in_100(clips, answers, judging):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(2_000):
        orders = rng.random((answers + judging, clips)).tolist()
        counts = (PairCount.of_ranking(*pair_accuracy(range(clips), o)) for o in orders[:answers])
        verdicts.append(judge(PairCount.total(counts), blind(*orders[answers:]), True).taught)
    assert verdicts.count(False) >= 0.95 * len(verdicts)


def test_each_outcome():
    best, worst, good, chance = (1, 2, 3, 4, 5), (5, 4, 3, 2, 1), [9] * 10, [5] * 30
    assert judge(predictions(*good), blind(best, best), True) == (True, True, 1)
    assert judge(predictions(*chance), blind(best, best), True) == (True, False, 1)
    # The model is right, but the policy isn't there yet.
    assert judge(predictions(*good), blind(best, worst), True) == (False, True, 0.5)
    assert judge(NOTHING, blind((3,) * 5, (3,) * 5), True) == (False, None, 0.5)
    assert judge(predictions(6), blind(best), True) == (None, None, 1)
    assert judge(predictions(*good), NOTHING, False) == (None, True, None)
    assert judge(predictions(*chance), NOTHING, True) == (False, False, None)


def test_trust_goes_by_how_well_other_people_s_answers_predict_one_s_own():
    trust = Trust()
    for name, right in (("careful", 9), ("fair", 8), ("careless", 5)):
        trust.note(name, [PairCount.of_ranking(right, 10)] * 6)
    trust.note("new", [PairCount.of_ranking(6, 10)])
    trust.next_group("abc")
    for name in ("careful", "fair"):  # the careless one's model predicts nobody
        trust.note(name, [PairCount.of_ranking(4, 10)] * 6)
    shares = trust.by_labeller()
    assert min(shares["careful"], shares["fair"]) > 0.9 > shares["new"] > 0.4
    assert shares["careless"] < 0.05
    team = [str(number) for number in range(7)]
    assert sorted(name for _ in range(3) for name in trust.next_group(team)) == team
    assert trust.next_group(["one", "two"] * 3) == set()
