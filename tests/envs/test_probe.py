import gymnasium as gym
import numpy as np
import pytest

import rlhf_ray
from rlhf_ray import Config, UserError
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.making import with_version
from rlhf_ray.envs.play import play_episode
from rlhf_ray.envs.probe import check_draws, check_plays, check_wrappers_keep_nothing
from tests.support import small
from tests.toy_envs import Line

WALK, MISSHAPEN = "tests.toy_envs:Walk", "tests.toy_envs:Misshapen"
LIMITED = [{"TimeLimit": {"max_episode_steps": 5_000}}]


@pytest.mark.parametrize("wrappers", [[], LIMITED], ids=["bare", "wrapped"])
@pytest.mark.parametrize(
    ("habit", "message"),
    [
        ("bare reset", r"reset\(\) returned ndarray: it must return \(observation, info\)"),
        ("bare pair", r"reset\(\) returned \(float32, float32\)"),
        ("four values", r"step\(\) returned .* terminated, truncated, info"),
        ("two rewards", r"a reward of \[0. 0.\]"),
        ("word", "a reward of good"),
        ("short observation", "doesn't fit its observation_space"),
    ],
)
def test_a_wrong_return_value_is_named(habit, message, wrappers):
    with pytest.raises(UserError, match=message):
        check_plays(Env(Config(env=MISSHAPEN, env_kwargs={"habit": habit}, wrappers=wrappers)))


def test_a_reward_of_one_element_is_a_number():
    wrapped, plain = (
        play_episode(Env(Config(env=MISSHAPEN, env_kwargs={"habit": habit})), lambda _: 1, 0)
        for habit in ("array reward", None)
    )
    assert plain.rewards.any()
    assert wrapped.rewards.tolist() == plain.rewards.tolist()


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ("black", "clips would show nothing"),
        ("negative", r"render\(\) gave values from -300"),
        ("text", r"render\(\) gave an array of shape \(\)"),
        ("a batch", r"render\(\) gave an array of shape \(1, 40, 200, 3\)"),
        ("raising", r"render\(\) raised ZeroDivisionError"),
    ],
)
def test_what_cannot_be_filmed_is_refused_before_training(tmp_path, draws, message):
    with pytest.raises(UserError, match=message):
        rlhf_ray.train(Config(env=WALK, env_kwargs={"draws": draws}, out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()
    check_draws(Env(Config(env=WALK), render=True))


def limited_by_itself():
    env = Line(fault="never ends")
    env.max_episode_steps = 2_500
    return env


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({"env": WALK, "env_kwargs": {"length": 3_000}}, 3_000),
        ({"env": WALK, "env_kwargs": {"length": 3_000}, "wrappers": LIMITED}, 3_000),
        ({"env": WALK, "env_kwargs": {"length": 0}, "wrappers": LIMITED}, 5_000),
        ({"env": WALK, "env_kwargs": {"length": 0}, "max_episode_steps": 7}, 7),
        ({"env": f"{__name__}:limited_by_itself"}, 2_500),
    ],
)
def test_an_episode_runs_to_its_end_or_its_declared_limit(caplog, settings, length):
    played = play_episode(Env(Config(**settings)), lambda _: 1, seed=0)
    assert (len(played), played.terminated) == (length, length == 3_000)
    assert played.truncated != played.terminated
    assert not caplog.text


def test_an_endless_episode_is_cut_off_as_a_time_out_and_that_is_said_once(caplog):
    env = Env(Config(env=WALK, env_kwargs={"length": 0}, fallback_episode_steps=41))
    played = [play_episode(env, lambda _: 1, seed) for seed in range(2)]
    assert [(len(each), each.truncated) for each in played] == [(41, True)] * 2
    assert caplog.text.count("cut off at 41 steps") == 1


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("CartPole", "CartPole-v1"),
        ("CartPole-v0", "CartPole-v0"),
        ("minigrid:MiniGrid-Empty-5x5", "minigrid:MiniGrid-Empty-5x5-v0"),
        (WALK, WALK),
    ],
)
def test_an_id_without_a_version_is_the_newest(name, meant):
    assert with_version(name) == meant


def test_a_run_stores_the_version_that_it_used(ray_cluster, tmp_path):
    run = rlhf_ray.train(small(env="CartPole", steps=0, out=tmp_path))
    assert (run.config.env, run.summary["reward_threshold"]) == ("CartPole-v1", 475)


class Centred(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.01 * (observation - self.mean)
        return observation - self.mean


class Noisy(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().normal()


def normalised_inside():
    return gym.wrappers.NormalizeObservation(Line(fault="ignores its seed"))


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"wrappers": ["NormalizeObservation"]}, "NormalizeObservation"),
        ({"wrappers": ["NormalizeReward", *LIMITED]}, "NormalizeReward"),
        ({"env": f"{__name__}:normalised_inside"}, "NormalizeObservation"),
        ({"wrappers": [*LIMITED, f"{__name__}:Centred", *LIMITED]}, "Centred"),
    ],
)
def test_a_wrapper_that_learns_is_refused(tmp_path, settings, name):
    with pytest.raises(UserError, match=f"The wrapper {name} changes as it sees more steps"):
        rlhf_ray.train(small(out=tmp_path, **settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"wrappers": [f"{__name__}:Noisy", *LIMITED]},
        {"wrappers": ["RecordEpisodeStatistics", {"FrameStackObservation": {"stack_size": 2}}]},
        {"wrappers": LIMITED, "env_kwargs": {"fault": "ignores its seed"}},
        {"env": "LunarLander-v3"},
    ],
)
def test_other_wrappers_are_let_in_and_left_as_they_were(settings):
    env = Env(small(**settings))
    check_wrappers_keep_nothing(env)
    assert "step" not in vars(env.gym_env)
