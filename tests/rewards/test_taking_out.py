"""However a reward is taken out, it gives what it gave inside."""

import pickle
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rlhf_ray import Config, LearnedReward, UserError, load_reward
from rlhf_ray.data.table import steps_of
from rlhf_ray.dqn.network import get_weights
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.feedback.query import places
from rlhf_ray.rewards.build import build_reward_model
from rlhf_ray.rewards.influence import influences
from rlhf_ray.rewards.onnx_export import export_reward_onnx
from rlhf_ray.rewards.rankings import Ranking, Rankings
from rlhf_ray.rewards.reward import Reward
from tests.support import ROOT

CPU = torch.device("cpu")
CART, PUCK = {"env": "CartPole-v1"}, {"env": "tests.robot_envs:Puck", "action_repeat": 1}
CASES = {
    "sparse": CART,
    "memory": CART | {"memory": True},
    "continuous, with memory": PUCK | {"memory": True},
    "linear": CART | {"reward_model": "linear"},
    "mlp": PUCK | {"reward_model": "mlp"},
    "a Tuple": {"env": "Blackjack-v1"},
    "pictures": {"env": "tests.toy_envs:stacked_flash"},
    "a camera": {"env": "tests.robot_envs:Signpost"},
}


def taught(wish=lambda clip: clip.observations[-1].flat[0] + len(clip), **settings):
    env = Env(config := Config(reward_updates=3, **settings))
    clips = [play_episode(env, None, seed, 1.0) for seed in range(40)]
    groups = [tuple(clips[start : start + 5]) for start in range(0, 36, 2)]
    given = [Ranking(group, places(list(map(wish, group)))) for group in groups]
    rankings = Rankings(given, partial(steps_of, spaces=env.spaces, device=CPU))
    model = build_reward_model(config, env.spaces, CPU)
    model.calibrate(rankings.clips)
    model.fit(rankings, np.random.default_rng(0))
    model.normalise(rankings.clips)
    return env, model, Reward(env.spaces, config.reward_model, get_weights(model)), clips


def inside(model, episode):
    return model.member_rewards(steps_of([episode], model.spaces, CPU)).mean(0).numpy()


def as_inputs(name, value):
    if isinstance(value, dict | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, part in parts for k, v in as_inputs(f"{name}.{key}", part).items()}
    return {name: np.asarray(value)[None]}


@pytest.mark.parametrize("case", CASES)
def test_the_file_the_wrapper_and_onnx_pay_the_same(tmp_path, case):
    env, model, reward, _ = taught(**CASES[case])
    reward.save(file := tmp_path / "reward.safetensors")
    export_reward_onnx(reward := load_reward(file), tmp_path / "reward.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "reward.onnx")
    episode = play_episode(env, None, 99, 1.0)
    expected = pytest.approx(inside(model, episode), abs=2e-4)
    assert np.abs(inside(model, episode)).max() > 0.01

    wrapped = LearnedReward(env.gym_env, file)
    actions, seen = list(map(env.spaces.actions.own, episode.actions)), [wrapped.reset(seed=99)[0]]
    state = (
        {i.name: np.zeros((1, i.shape[1]), "f") for i in session.get_inputs()[-1:]}
        if env.spaces.memory
        else {}
    )
    paid, exported, endings = [], [], []
    for action, own in zip(actions, episode.rewards, strict=True):
        observation, learned, terminated, _, info = wrapped.step(action)
        assert info["env_reward"] == pytest.approx(own)
        step = {
            "observation": seen[-1],
            "next_observation": observation,
            "action": action,
            "terminated": terminated,
        }
        inputs = {k: v for name, value in step.items() for k, v in as_inputs(name, value).items()}
        output, *memory = session.run(None, inputs | state)
        state = dict(zip(state, memory, strict=True))
        seen, paid, exported, endings = (
            [*seen, observation],
            [*paid, learned],
            [*exported, *output],
            [*endings, terminated],
        )
    assert paid == expected
    assert exported == expected
    assert pickle.loads(pickle.dumps(reward)).of_episode(seen, actions, endings[-1]) == expected
    if env.spaces.memory:
        with pytest.raises(UserError, match="of_episode"):
            reward(seen[:-1], actions, seen[1:], endings)
    else:
        assert reward(seen[:-1], actions, seen[1:], endings) == expected


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_pays_as_each_env_would(mode):
    _, _, reward, _ = taught(**CASES["memory"])
    plain = partial(gym.make, "CartPole-v1", max_episode_steps=14)
    together = LearnedReward(SyncVectorEnv([plain] * 3, autoreset_mode=mode), reward)
    apart = SyncVectorEnv([lambda: LearnedReward(plain(), reward)] * 3, autoreset_mode=mode)
    for envs in (together, apart):
        envs.reset(seed=0)
    endings = 0
    for actions in np.random.default_rng(0).choice(2, (60, 3), p=[0.3, 0.7]):
        (_, paid, terminated, truncated, _), (_, each, *_) = (
            together.step(actions),
            apart.step(actions),
        )
        assert paid == pytest.approx(each, abs=1e-4)
        endings += (has_ended := terminated | truncated).sum()
        if mode == AutoresetMode.DISABLED and has_ended.any():
            for envs in (together, apart):
                envs.reset(options={"reset_mask": has_ended})
    assert endings > 9


def test_what_can_t_be_paid_is_refused():
    env, model, reward, clips = taught(**CART, reward_model="transformer")
    episode = clips[0]
    scored = reward.of_episode(episode.observations, episode.actions, episode.terminated)
    assert scored == pytest.approx(inside(model, episode))
    with pytest.raises(UserError, match="later steps"):
        LearnedReward(env.gym_env, reward)
    with pytest.raises(UserError, match="wrap the env as the run did"):
        LearnedReward(gym.make("MountainCar-v0"), taught(**CART)[2])
    with pytest.raises(UserError, match="learns no reward"):
        load_reward(ROOT / "tests/stored/v1-bonus")


def test_a_run_of_the_first_release_gives_its_reward_with_no_ray():
    script = """import sys, rlhf_ray
reward = rlhf_ray.load_reward("tests/stored/v1-preferences")
towards, away = reward([[0.0], [0.0]], [1, -1], [[0.2], [-0.2]], [False, False])
rlhf_ray.LearnedReward
print(towards > away, "ray" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"True False\n"


@pytest.mark.parametrize(
    ("wish", "expected"),
    [
        (lambda clip: -clip.observations[:, 1].sum(), (False, 1, "lower")),
        (lambda clip: clip.observations[-1, 0], (False, 0, "higher")),
        (lambda clip: -np.abs(clip.observations[:, 0] - 0.3).sum(), (False, 0, "near")),
        (lambda clip: -np.abs(clip.actions[:, 0]).sum(), (True, 0, "best")),
    ],
)
def test_what_a_reward_cares_for_is_found(wish, expected):
    env = Env(Config(**PUCK))
    clips = [play_episode(env, None, seed, 1.0) for seed in range(40)]
    first, second, *_ = influences(clips, env.spaces, lambda some: np.array(list(map(wish, some))))
    assert (first.is_action, first.number, first.direction) == expected
    assert second.size == 0
    if first.value is not None:
        assert first.value == pytest.approx(0 if first.is_action else 0.3, abs=0.15)
