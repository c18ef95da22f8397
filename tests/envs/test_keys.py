from itertools import permutations

import gymnasium as gym
import pytest

from rlhf_ray.config.config import Config
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.keys import key_map
from rlhf_ray.errors import UserError

REAL_TIME = ["LunarLander-v3", "CartPole-v1", "MountainCar-v0", "Acrobot-v1"]
TURN_BASED = ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v3", "Blackjack-v1"]


def with_actions(count):
    env = gym.Wrapper(gym.make("CartPole-v1"))
    env.action_space = gym.spaces.Discrete(count)
    return env


def env_with(count):
    return Env(Config(env="tests.envs.test_keys:with_actions", env_kwargs={"count": count}))


@pytest.mark.parametrize("name", REAL_TIME + TURN_BASED)
def test_any_keys_give_a_valid_action_and_every_action_has_keys(name):
    env = Env(Config(env=name))
    keys = key_map(env)
    pressable = ["left", "right", "up", "down", "p", "d", "h", "s", "x"]

    actions = {keys.action(held, 0) for n in range(4) for held in permutations(pressable, n)}

    waits = {None} if name in TURN_BASED else set()
    assert actions == set(range(env.spaces.actions.count)) | waits


def test_the_landers_arrows_tilt_it_their_way():
    env = Env(Config())
    angles = {}
    for key in ("left", "right"):
        env.reset(seed=0)
        angles[key] = [env.step(key_map(env).action([key], 0)) for _ in range(20)][-1][0][4]
    assert angles["left"] > 0 > angles["right"]  # anticlockwise is positive


def test_the_most_keys_win_and_then_the_newest():
    keys = key_map(env_with(12), "left=1, Up=2, left+up=11, right=3, none=5")
    held = [[], ["left", "right"], ["right", "left"], ["up", "left", "right"]]
    assert [keys.action(each, 0) for each in held] == [5, 3, 1, 11]
    assert key_map(env_with(2), "a=1,none=wait").action([], 0) is None


def test_other_envs_get_number_keys():
    assert [key_map(env_with(5)).action(held, 0) for held in ([], ["4"], ["5"])] == [0, 4, 0]
    with pytest.raises(UserError, match="--keys"):
        key_map(env_with(11))


@pytest.mark.parametrize("setting", ["", "left", "left=2", "a=-1", "enter=1", "a=0,a=1", "none=0"])
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(UserError, match="--keys"):
        key_map(env_with(2), setting)


def test_each_dimension_has_keys_of_its_own_and_rests_without_them():
    env = Env(Config(env="tests.robot_envs:Puck"))
    held = [[], ["left", "up"], ["left", "right", "down"]]
    assert [key_map(env).action(each, 0).tolist() for each in held] == [[0, 0], [-1, 2], [1, -0.5]]
    own = key_map(env, "a=1:0.25, a+b=1:1, c=0:-0.5")
    assert [own.action(each, 0).tolist() for each in (["c", "a"], ["b", "a"])] == [
        [-0.5, 0.25],
        [0, 1],
    ]
    lander = key_map(Env(Config(env="LunarLanderContinuous-v3")))
    assert lander.action(["up", "left"], 0).tolist() == [1, -1]


@pytest.mark.parametrize("setting", ["a=1", "a=2:0", "a=-1:0", "a=0:3", "a=0:nan", "none=0:1"])
def test_a_bad_setting_for_a_dimension_is_refused(setting):
    with pytest.raises(UserError, match="KEY=DIMENSION:VALUE"):
        key_map(Env(Config(env="tests.robot_envs:Puck")), setting)
