from itertools import permutations
from math import exp, log, nan

import pytest
import torch

from rlhf_ray.rewards.rankings import listwise_loss, pair_accuracy

P = 1 / (1 + exp(-1.5))  # the chance that a score of 2 beats one of 0.5


def loss(scores, ranks, noise=0.0):
    return listwise_loss(torch.tensor(scores).double(), torch.tensor(ranks).double(), noise).item()


def test_a_pair_is_bradley_terry_cross_entropy():
    assert loss([2, 0.5], [1, 2]) == pytest.approx(-log(P))
    assert loss([2, 0.5], [2, 1]) == pytest.approx(-log(1 - P))


def test_a_tied_pair_has_the_target_one_half():
    assert loss([2, 0.5], [1.5, 1.5]) == pytest.approx(-0.5 * log(P) - 0.5 * log(1 - P))


def test_a_tenth_of_answers_is_taken_to_be_random():
    assert loss([2, 0.5], [1, 2], 0.1) == pytest.approx(-log(0.9 * P + 0.05))


def test_a_ranking_is_plackett_luce():
    chance = exp(3) / (exp(1) + exp(2) + exp(3)) * exp(1) / (exp(1) + exp(2))
    assert loss([1, 2, 3], [2, 3, 1]) == pytest.approx(-log(chance))


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_chances_of_all_orders_add_up_to_one(noise):
    chances = [exp(-loss([0.3, -1, 2, 0], order, noise)) for order in permutations([1, 2, 3, 4])]
    assert sum(chances) == pytest.approx(1)


def test_padding_changes_nothing():
    assert loss([2, 0.5, 7], [1.5, 1.5, nan], 0.1) == pytest.approx(loss([2, 0.5], [1.5, 1.5], 0.1))


def test_accuracy_leaves_ties_out():
    assert pair_accuracy([3, 1, 2], [1.5, 1.5, 3]) == (1, 2)
