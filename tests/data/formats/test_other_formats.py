"""Files that Minari and RLlib's own recorder write."""

import json

import gymnasium as gym
import minari
import numpy as np
import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.offline.offline_env_runner import OfflineSingleAgentEnvRunner

from rlhf_ray import Config, UserError
from rlhf_ray.data.demonstrations import convert
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from tests.data.formats.test_rllib_json import DONES, EPISODES, batch, contents, lines

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_minari_s_own_recordings(tmp_path, name):
    env, collector = Env(Config(env=name)), minari.DataCollector(gym.make(name))
    expected = [play_episode(env, lambda _: 1, seed) for seed in range(3)]
    for seed, episode in enumerate(expected):
        collector.reset(seed=seed)
        for _ in range(len(episode)):
            collector.step(1)
    collector.create_dataset("mine/played-v0")
    for source in ("minari:mine/played-v0", str(tmp_path / "minari/mine/played-v0")):
        assert contents(read := read_episodes(source, env.spaces)) == contents(expected)
        assert [each.seed for each in read] == [0, 1, 2]


def test_json_to_minari_and_back(tmp_path):
    (tmp_path / "in.json").write_bytes(lines(batch()))
    convert(str(tmp_path / "in.json"), "minari:mine/copy-v0", None)
    dataset = minari.load_dataset("mine/copy-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (3, 9)
    assert dataset[1].truncations.tolist() == [False, False, False, True]
    convert("minari:mine/copy-v0", str(tmp_path / "out.json.gz"), None)
    assert contents(read_episodes(str(tmp_path / "out.json.gz"))) == contents(EPISODES)
    for destination in ("minari:mine/copy-v0", str(tmp_path / "out.json.gz")):
        with pytest.raises(UserError, match="exists"):
            convert(str(tmp_path / "in.json"), destination, None)


def test_converting_dones_keeps_time_outs_apart_or_asks_for_the_env(tmp_path):
    (tmp_path / "old.json").write_bytes(
        lines(batch(without=("terminateds", "truncateds"), dones=DONES))
    )
    with pytest.raises(UserError, match="--env"):
        convert(str(tmp_path / "old.json"), str(tmp_path / "new.json"), None)
    convert(
        str(tmp_path / "old.json"), str(tmp_path / "new.json"), Env(Config(max_episode_steps=4))
    )
    assert contents(read_episodes(str(tmp_path / "new.json"))) == contents(EPISODES)


def test_a_minari_dataset_never_builds_its_env(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/metadata.json").write_text(
        json.dumps({"minari_version": "0.5.0", "env_spec": "{}"})
    )
    with pytest.raises(UserError, match="doesn't state its spaces"):
        read_episodes(str(tmp_path))


@pytest.mark.parametrize(
    "options",
    [
        {"output_write_episodes": True},
        {"output_write_episodes": False},
        {"output_write_episodes": False, "output_compress_columns": []},
    ],
    ids=["episodes", "packed steps", "plain steps"],
)
def test_rllib_s_own_parquet_recordings(ray_cluster, tmp_path, options):
    config = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0, batch_mode="complete_episodes")
        .offline_data(output=str(tmp_path / "recorded"), **options)
    )
    recorded = OfflineSingleAgentEnvRunner(config=config, worker_index=0).sample(num_episodes=3)
    read = read_episodes(str(tmp_path / "recorded"), Env(Config(env="CartPole-v1")).spaces)
    assert sorted(contents(read)) == sorted(
        (
            np.array(e.get_observations()).tolist(),
            list(e.get_actions()),
            list(e.get_rewards()),
            True,
            False,
        )
        for e in recorded
    )
    file = next((tmp_path / "recorded").rglob("*.parquet"))
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UserError, match=file.name):
        read_episodes(str(file))
