import gymnasium as gym
import numpy as np
import pytest

import rlhf_ray
from rlhf_ray import Config
from rlhf_ray.envs.build import Env
from tests.support import TAUGHT_RETURN, algorithm_for, small, train_until, true_return
from tests.toy_envs import Line

pytestmark = pytest.mark.usefixtures("ray_cluster")


def rescaled_line(factor):
    env = gym.wrappers.TransformReward(Line(), lambda reward: reward * factor)
    return gym.wrappers.TransformObservation(
        env, lambda x: (x + 50) / factor, env.observation_space
    )


def two_part_line():
    space = gym.spaces.MultiDiscrete([2, 2])
    return gym.wrappers.TransformAction(Line(), lambda action: action[0] - action[1], space)


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_units_need_no_hand_scaling(factor):
    config = small(
        env=f"{__name__}:rescaled_line",
        env_kwargs={"factor": factor},
        steps=3_000,
        eval_episodes=30,
    )
    with algorithm_for(config) as algorithm:
        train_until(algorithm)
    assert np.mean(algorithm.loop.checks.counters.final_returns) / factor > 10


def test_multi_discrete_actions_are_learned():
    with algorithm_for(small(env=f"{__name__}:two_part_line", steps=3_000)) as algorithm:
        train_until(algorithm)
        assert algorithm.loop.policy().act([-0.5]).tolist() == [1, 0]
        assert true_return(algorithm.loop.policy(), Env(algorithm.settings)) > TAUGHT_RETURN


def test_an_env_that_draws_nothing_trains_with_a_simulated_teacher(tmp_path, capsys):
    run = rlhf_ray.train(small(env="tests.toy_envs:Blind", steps=800, out=tmp_path))
    assert run.summary["queries_answered"] == 2
    assert "No video" in capsys.readouterr().err


def test_a_third_party_env_is_ranked_and_learned(tmp_path):
    config = Config(
        env="minigrid:MiniGrid-Empty-5x5-v0",
        wrappers=["minigrid.wrappers:ImgObsWrapper"],
        teacher="oracle",
        reward_threshold=0.9,
        steps=20_000,
        eval_episodes=10,
        num_env_runners=0,
        out=tmp_path,
    )
    run = rlhf_ray.train(config)
    assert run.summary["queries_answered"] >= 2
    assert run.summary["score"] >= 0.9
    assert run.video_path.exists()


def test_discrete_observations_get_their_own_defaults_under_the_user_s(tmp_path):
    settings = {"env": "FrozenLake-v1", "feedback": "none", "steps": 0, "num_env_runners": 0}
    config = rlhf_ray.train(Config(**settings, gamma=0.5, out=tmp_path)).config
    assert (config.n_step, config.gamma) == (1, 0.5)


def test_atari_gets_the_standard_preprocessing():
    env = Env(Config(env="ALE/Pong-v5"), render=True)
    first, (second, *_) = env.reset(0), env.step(0)
    assert (second.shape, second.dtype, env.spaces.history) == ((4, 84, 84), np.uint8, 4)
    assert (second[:3] == first[1:]).all()
    assert second.std() > 10
    assert env.gym_env.unwrapped.ale.getEpisodeFrameNumber() == 4
    assert env.episode_limit == 27_000
    assert env.render().shape == (210, 160, 3)
