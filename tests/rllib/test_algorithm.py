import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.algorithm import Algorithm

from rlhf_ray import RLHFDQN, RLHFDQNConfig, UserError
from rlhf_ray.data.formats.rllib_json import write_episodes
from rlhf_ray.envs.build import Env
from tests.support import algorithm_for, column, learner_of, same_weights, small, train_until
from tests.toy_envs import Line
from tests.training.support import demonstrations

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_known_q_values_are_learned_with_a_remote_runner():
    # Idling pays 0.3 for ever, worth 0.3 / (1 - 0.5), only if the time-outs bootstrap.
    expected = [[0.6, 0.3], [0.6, 0.5], [0.8, 1.0]]
    config = small(
        env="tests.toy_envs:Chain",
        env_kwargs={"idle": 0.3},
        max_episode_steps=3,
        feedback="none",
        gamma=0.5,
        n_step=1,
        action_gap=0,
        reward_scale=1,
        epsilon_end=1,
        steps=5_000,
        num_env_runners=1,
    )
    with algorithm_for(config) as algorithm:
        assert isinstance(algorithm, Algorithm)
        result = train_until(algorithm)
        assert result["fault_tolerance"]["num_healthy_workers"] == 1
        assert algorithm.env_runner.runner._plays == [None] * 8  # the driver sampled nothing
        q = algorithm.get_module().forward_inference({"obs": torch.eye(3)})["qf_preds"]
    assert q.detach().numpy() == pytest.approx(np.array(expected), abs=0.02)


def test_rllib_users_pretrain_from_offline_json_and_going_online_keeps_it(tmp_path):
    write_episodes(tmp_path / "demos.json", demonstrations(), Env(small()).spaces)
    config = (
        RLHFDQNConfig()
        .environment("LineForRLlib-v0")
        .offline_data(input_=str(tmp_path))
        .env_runners(num_env_runners=0)
        .training(lr=2e-3, pretrain_updates=300, eval_episodes=20, device="cpu")
    )
    gym.register("LineForRLlib-v0", Line)
    algorithm = config.build_algo()
    try:
        result = algorithm.train()
        assert (result["updates"], result["num_env_steps_sampled_lifetime"]) == (300, 0)
        assert algorithm.settings.learning_rate == 2e-3
        scores = [algorithm.evaluate()["env_runners"]["episode_return_mean"]]
        for _ in range(3):
            result = algorithm.train()
            scores.append(algorithm.evaluate()["env_runners"]["episode_return_mean"])
    finally:
        algorithm.stop()
    assert result["updates"] > 700
    assert result["queries_answered"] == 0
    assert min(scores) > 0.85 * np.mean([each.total_reward for each in demonstrations()])


def test_rllib_users_get_our_messages():
    with pytest.raises(UserError, match="did you mean 'double'"):
        RLHFDQNConfig().training(double_q=True)
    with pytest.raises(UserError, match=r"rlhf_ray\.train"):
        RLHFDQNConfig().training(feedback="bonus", teacher="human").build_algo()


@pytest.mark.parametrize("feedback", ["bonus", "reward-model"])
def test_a_checkpoint_holds_everything(tmp_path, feedback):
    config = small(feedback=feedback, max_queries=4, steps=3_000, only_as_needed=False)
    with algorithm_for(config, demonstrations=demonstrations()) as saved:
        train_until(saved, lambda result: result["num_env_steps_sampled_lifetime"] > 2_000)
        saved.save(str(tmp_path))
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors", ".sqlite"}

    loaded = RLHFDQN.from_checkpoint(tmp_path)
    try:
        for part in ("progress", "counters", "history"):
            assert getattr(loaded.loop, part) == getattr(saved.loop, part)
        for part in ("interventions", "method"):
            assert getattr(loaded.loop, part)._counters == getattr(saved.loop, part)._counters
        assert loaded.loop.checks.counters == saved.loop.checks.counters
        before, after = learner_of(saved), learner_of(loaded)
        for name, value in before.trainer.get_state().items():
            assert (after.trainer.get_state()[name] == value).all(), name
        for table in ("online", "offline"):
            tables = [getattr(learner.replay, table) for learner in (before, after)]
            batches = [each.batch(each.rows_since(0), 3, 0.9, 1) for each in tables]
            torch.testing.assert_close(*batches, atol=1e-5, rtol=1e-5)
        assert column(after.replay.offline, "feedback_rewards").any()
        assert train_until(loaded)["queries_answered"] == 4
    finally:
        loaded.stop()


@pytest.mark.parametrize(("seed", "is_same"), [(0, True), (1, False)])
def test_the_seed_alone_decides_the_weights(seed, is_same):
    policies = []
    for each in (0, seed):
        torch.manual_seed(len(policies))
        with algorithm_for(small(seed=each, num_env_runners=int(is_same))) as algorithm:
            train_until(algorithm)
            policies.append(algorithm.loop.policy())
    assert same_weights(*policies) == is_same


def test_building_the_algorithm_leaves_torch_s_mode_alone():
    torch.use_deterministic_algorithms(False)
    with algorithm_for(small()):
        assert not torch.are_deterministic_algorithms_enabled()
