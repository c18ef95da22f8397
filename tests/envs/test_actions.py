import numpy as np
import pytest
from gymnasium import spaces

from rlhf_ray import Config, UserError
from rlhf_ray.envs.actions import Actions
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.exploration import Explorer, luck_for
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.training.defaults import fitted_to

LOPSIDED = spaces.Box(np.float32([-1, 0, 3]), np.float32([4, 1, 3]))


@pytest.mark.parametrize(
    "actions",
    [
        Actions(spaces.Discrete(3, start=-1)),
        Actions(spaces.MultiDiscrete([2, 3], start=[5, 0])),
        Actions(spaces.MultiDiscrete([2, 3], start=[5, 0]), is_joint=True),
        Actions(spaces.MultiDiscrete([[10, 2], [100, 100]], start=[[-5, 0], [1, 1]])),
        Actions(spaces.MultiBinary((2, 20))),
        Actions(spaces.Box(-0.4, 0.4, (2, 2), np.float64), bins=11),
        Actions(spaces.Box(-9, 9, (2,), np.int32), bins=5),
    ],
    ids=str,
)
def test_choices_become_the_env_s_own_actions_and_back(actions):
    rng = np.random.default_rng(0)
    choices = rng.integers(actions.head_sizes, size=(200, len(actions.head_sizes)))
    recorded = np.array([actions.recorded(each) for each in choices.tolist()])
    own = [actions.own(each) for each in recorded]
    assert all(actions.space.contains(each) for each in own)
    assert (actions.from_own(np.array(own)) == recorded).all()
    assert (actions.places(recorded) == choices).all()
    assert actions.could_have_recorded(recorded)
    assert not actions.could_have_recorded(recorded + 1_000)


def test_a_small_multi_discrete_is_numbered_as_its_combinations():
    actions = Actions(spaces.MultiDiscrete([2, 3], start=[5, 0]))
    assert (actions.head_sizes, actions.recorded([1, 1])) == ((2, 3), 4)
    assert actions.own(4).tolist() == [6, 1]


def test_bins_reach_the_bounds_and_are_closest_about_zero():
    actions = Actions(LOPSIDED, bins=5)
    assert actions.levels.tolist() == [[-1, -0.25, 0, 1, 4], [0, 0.25, 0.5, 0.75, 1], [3] * 5]
    assert actions.places(np.float32([[2.5, 0.125, 3]]))[0, :2].tolist() == [3.5, 0.5]
    stored = Spaces.from_json(Spaces(spaces.Discrete(2), LOPSIDED, bins=5).to_json())
    assert (stored.actions.levels == actions.levels).all()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(0, np.inf, (2,)), "unbounded"),
        (spaces.Tuple([spaces.Discrete(2)]), "are a Tuple"),
        (spaces.Discrete(10_001), "limit is 10,000"),
    ],
)
def test_actions_that_can_t_be_learned_get_one_line(space, message):
    with pytest.raises(UserError, match=message):
        Actions(space, bins=3)


def test_each_head_explores_by_itself_and_evenly_among_what_is_allowed():
    actions, rng = Actions(spaces.MultiDiscrete([4, 2])), np.random.default_rng(0)
    mask, explorer = actions.mask((np.int8([1, 0, 1, 1]), np.int8([1, 1]))), Explorer(actions, 2)
    made = np.array(
        [explorer.choices([0, 0], 0.3, luck, mask) for luck in luck_for(5_000, actions, 1, rng)]
    )
    assert np.bincount(made[:, 0]) / 5_000 == pytest.approx([0.6, 0, 0.2, 0.2], abs=0.03)
    assert (made > 0).all(axis=1).mean() == pytest.approx(0.4 * 0.3, abs=0.02)


def fitted(**settings):
    config = Config(**settings).replace(seed=1)
    return fitted_to(config, Env(config).facts)


def test_defaults_fit_the_task_under_the_user_s_own():
    arm, body = fitted(env="Reacher-v5"), fitted(env="Hopper-v5", preset="preferences")
    assert (arm.action_bins, arm.action_repeat, arm.steps, arm.n_step) == (11, 1, 200_000, 1)
    assert (body.action_bins, body.action_repeat, body.steps, body.n_step) == (3, 4, 500_000, 4)
    assert body.gamma**4 == pytest.approx(0.97, abs=1e-5)
    assert (body.clip_seconds, body.env_reward_weight) == (4, 0)
    own = fitted(env="Hopper-v5", preset="preferences", steps=60_000, action_repeat=1)
    assert (own.steps, own.n_step, own.eval_interval) == (60_000, 1, 25_000)
    assert fitted(env="CartPole-v1", preset="preferences").steps == 60_000
