import copy

import gymnasium as gym
import numpy as np
import pytest
import torch

from rlhf_ray import UserError
from rlhf_ray.data.steps import Segment
from rlhf_ray.dqn.network import Architecture, QNetwork, seeded
from rlhf_ray.dqn.scaling import fit_scaling
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.training.learner import Learner
from tests.dqn.support import trainer_for
from tests.support import column, episode, small


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("adam", lambda p: torch.optim.Adam(p, 0.01)),
        ("rmsprop", lambda p: torch.optim.RMSprop(p, 0.01, alpha=0.95, eps=0.01, centered=True)),
    ],
)
def test_plain_dqn_matches_a_textbook_loop(name, make):
    plain = {"double": False, "dueling": False, "layer_norm": False, "n_step": 1, "action_gap": 0}
    trainer = trainer_for(
        episode([0.5, -1], [2], actions=[1], truncated=True),
        **plain,
        optimizer=name,
        learning_rate=0.01,
        gamma=0.9,
        target_update_interval=20,
        tau=1,
        offline_loss="td",
    )
    network = trainer.network
    model = copy.deepcopy(torch.nn.Sequential(network.hidden[0], torch.nn.ReLU(), network.head))
    optimizer = make(model.parameters())
    for update in range(50):
        if update % 20 == 0:
            target = 2 + 0.9 * model(torch.tensor([-1.0])).max().detach()
        optimizer.zero_grad()
        torch.nn.functional.smooth_l1_loss(model(torch.tensor([0.5]))[1], target).backward()
        optimizer.step()

    trainer.update(7, offline=True, penalty_share=1)
    trainer.update(43, offline=True, penalty_share=1)
    probes = torch.linspace(-1, 1, 5)[:, None]
    assert torch.allclose(network(probes)[:, 0], model(probes), atol=1e-4)


def test_dueling_values_are_the_state_value_plus_centred_advantages():
    network = QNetwork(Architecture((1,), (2,), (), "relu", False, True))
    with torch.no_grad():
        network.head.weight.zero_()
        network.head.bias.copy_(torch.tensor([10.0, 1.0, 5.0]))
    assert network(torch.zeros(1, 1)).tolist() == [[[8, 12]]]
    assert network.greedy(np.zeros((1, 1), np.float32)) == [[1]]


@pytest.mark.parametrize("loss", ["imitation", "margin", "cql"])
def test_offline_terms_teach_the_demonstrated_action_without_any_reward(loss):
    states, probes = np.linspace(-1, 1, 41), np.float32([[-0.9], [-0.6], [0], [0.6], [0.9]])
    shown = episode(states, [0] * 40, actions=abs(states[:-1]) < 0.3)
    trainer = trainer_for(shown, offline_loss=loss, offline_loss_weight=1, learning_rate=0.01)
    trainer.update(200, offline=True, penalty_share=1)
    assert trainer.network.greedy(probes) == [[0], [0], [1], [0], [0]]


def test_a_loss_that_blows_up_is_named():
    trainer = trainer_for(episode([0, 1], [1]), learning_rate=1e30, layer_norm=False)
    with pytest.raises(UserError, match=r"NaN or infinite.*learning_rate"):
        trainer.update(64, offline=True, penalty_share=1)


def test_bonuses_are_set_and_survive_growth():
    replay = trainer_for(episode([0, 1], [7])).replay
    clips = [Segment.of(episode([0, 1, 2], [1, 1]), 1), Segment.of(episode([0, 1], [1]), 1)]
    replay.add_ranked({"first": clips})
    for _ in range(2):
        replay.set_bonuses({"first": np.array([5.0, -5.0])})
    replay.add_ranked({"second": clips * 10})
    assert column(replay.offline, "feedback_rewards").tolist() == [0, 0, 5, -5] + [0] * 30
    assert column(replay.offline, "env_rewards").tolist() == [7] + [1] * 33


def test_latest_draws_on_the_demonstrations_and_the_last_intervention_alone():
    replay = trainer_for(episode([0, 1, 2], [0, 0]), intervention_data="latest").replay
    for key in ("first", "second"):
        replay.add_ranked({key: [Segment.of(episode([0, 1, 2, 3], [0, 0, 0]), 1)]})
    steps = torch.zeros(500, dtype=torch.int64)
    replay.draw_offline(steps, torch.Generator().manual_seed(0))
    assert set(steps.tolist()) == {0, 1, 5, 6, 7}


def test_scaling_makes_units_irrelevant():
    rng = np.random.default_rng(0)
    states, rewards = rng.normal(size=51), rng.normal(size=50)
    plain, huge = (
        fit_scaling(small(), trainer_for(episode(states * k + k, rewards * k)).replay.offline)
        for k in (1, 1e4)
    )
    assert huge["center"] == pytest.approx(plain["center"] * 1e4, rel=1e-3)
    assert huge["spread"] == pytest.approx(plain["spread"] * 1e4, rel=1e-3)
    assert huge["reward_scale"] == pytest.approx(plain["reward_scale"] / 1e4, rel=1e-3)


@pytest.mark.parametrize(
    ("width", "decay", "is_dropped"), [(40, 1, True), (40, 0, False), (8, 1, False)]
)
def test_input_decay_drops_the_irrelevant_among_many_numbers(width, decay, is_dropped):
    states = np.random.default_rng(0).normal(size=(2_001, width))
    config = small(input_decay=decay, gamma=0, n_step=1, offline_loss="td", learning_rate=3e-3)
    spaces = Spaces(gym.spaces.Box(-9, 9, (width,)), gym.spaces.Discrete(2))
    with seeded(0):
        learner = Learner(config, spaces, QNetwork(Architecture.of(config, spaces)))
    learner.add_demonstrations([Segment.of(episode(states, states[:-1, 0]), 1)])
    learner.set_scaling(learner.fit_scaling())
    learner.learn(600, True, 0)
    sizes = learner.trainer.network.hidden[0].weight.norm(dim=0)
    assert (sizes[1:].median() < 0.02 * sizes[0]) == is_dropped
