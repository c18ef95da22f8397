from math import exp, log

import pytest
import torch

from rlhf_ray.dqn import losses

Q = torch.tensor([[1.0, 3.0], [2.0, 1.8]])[:, None]
ACTIONS = torch.eye(2)[:, None]


def test_plain_and_double_targets():
    returns, discounts = torch.tensor([1.0, 1.0]), torch.tensor([0.5, 0.0])
    online = torch.tensor([[9.0, 0.0], [9.0, 0.0]])[:, None]
    assert losses.td_targets(returns, discounts, Q, Q).tolist() == [2.5, 1.0]
    assert losses.td_targets(returns, discounts, Q, online).tolist() == [1.5, 1.0]


def test_td_loss_is_quadratic_near_the_target_and_linear_beyond():
    loss = losses.td_loss(Q, ACTIONS, torch.tensor([1.5, 4.8]))
    assert loss.item() == pytest.approx((0.5 * 0.5**2 + (3 - 0.5)) / 2)


def test_action_gaps_are_capped():
    assert losses.action_gaps(Q, ACTIONS).tolist() == pytest.approx([1.0, 0.2])


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("cql", (log(exp(1) + exp(3)) - 1 + log(exp(2) + exp(1.8)) - 1.8) / 2),
        ("imitation", -log(exp(18) / (exp(20) + exp(18))) / 2),
        ("margin", (2 + 0.8 - 1.8) / 2),
    ],
)
def test_offline_penalties_imitate_only_demonstrations(kind, expected):
    penalty = losses.offline_penalty(kind, Q, ACTIONS, torch.tensor([False, True]))
    assert penalty.item() == pytest.approx(expected, rel=1e-5)


def test_with_several_heads_a_value_is_the_mean_of_theirs():
    q, actions = torch.tensor([[[1.0, 3.0], [4.0, 0.0]]]), torch.tensor([[[0.5, 0], [0.25, 0.25]]])
    assert losses.chosen(q, actions).item() == (1 + 2) / 2
    assert losses.td_targets(torch.zeros(1), torch.ones(1), q, q).item() == (3 + 4) / 2
    assert losses.td_targets(torch.zeros(1), torch.ones(1), q, -q).item() == (1 + 0) / 2
