import numpy as np
import pytest
import torch

import rlhf_ray
from rlhf_ray import RLHFDQN, RLHFDQNConfig
from rlhf_ray.cluster.capacity import Capacity
from rlhf_ray.data.steps import Segment
from rlhf_ray.data.table import steps_of
from rlhf_ray.dqn.network import get_weights
from rlhf_ray.rewards.build import build_reward_model
from tests.support import algorithm_for, episode, learner_of, same_weights, small, train_until

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.usefixtures("ray_cluster"),
]

PREFERENCES = {"preset": "preferences", "max_queries": 6}
SIGNPOST = {"env": "tests.robot_envs:Signpost", "epsilon_end": 0.5, "learning_rate": 1e-3}


@pytest.mark.parametrize(
    "settings", [{}, PREFERENCES, PREFERENCES | {"reward_model": "transformer", "max_queries": 15}]
)
def test_everything_lives_on_the_gpu_and_learns(settings):
    with algorithm_for(small(device="auto", steps=3_000, **settings)) as algorithm:
        train_until(algorithm)
        learner = learner_of(algorithm)
        assert learner.replay.online.frames.is_cuda
        assert learner.trainer.network.head.weight.is_cuda
        if settings:
            assert learner._reward_model.scale.is_cuda
            assert algorithm.loop.method.model.scale.is_cuda
        assert np.mean(algorithm.loop.checks.counters.final_returns) > 8


def test_images_are_learned_and_the_same_seed_gives_the_same_weights():
    config = small(env="tests.toy_envs:stacked_flash", device="cuda", steps=1_000, epsilon_end=0.3)
    policies = []
    for _ in range(2):
        with algorithm_for(config) as algorithm:
            train_until(algorithm)
            assert np.mean(algorithm.loop.checks.counters.final_returns) == 1
            policies.append(algorithm.loop.policy())
    assert same_weights(*policies)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_graphs_match_eager_updates_and_never_wait_for_the_gpu(optimizer):
    rng = np.random.default_rng(0)
    shown = [episode(rng.normal(size=51), rng.normal(size=50), actions=rng.integers(3, size=50))]
    states = []
    for use_graphs in (True, False):
        with algorithm_for(
            small(device="cuda", optimizer=optimizer), demonstrations=shown
        ) as algorithm:
            trainer = learner_of(algorithm).trainer
        trainer._use_graphs = use_graphs
        trainer.replay.online.add([Segment.of(shown[0], 1)])
        trainer.update(48, offline=False, penalty_share=1)
        trainer._checked_means = lambda count: {}  # the one read of each call
        torch.cuda.set_sync_debug_mode("error")
        try:
            trainer.update(64, offline=False, penalty_share=0.5)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        states.append(trainer.get_state())
    for name, value in states[0].items():
        assert value == pytest.approx(states[1][name], abs=1e-5), name


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_moves_between_devices(tmp_path, first, second):
    run = rlhf_ray.train(small(device=first, out=tmp_path / "run", **PREFERENCES))
    with algorithm_for(run.config.replace(device=second)) as algorithm:
        algorithm.restore_from_path(run.checkpoints()[-1])
        assert learner_of(algorithm).replay.online.frames.device.type == second
        assert len(learner_of(algorithm).replay.online) == 1_500
        assert same_weights(algorithm.loop.policy(), rlhf_ray.load_policy(run))
    summary = rlhf_ray.resume(run, device=second, steps=3_000).summary
    assert summary["env_steps"] == 3_000
    assert summary["score"] > 8


def test_a_remote_learner_takes_its_share_of_the_gpu():
    algorithm = RLHFDQN(RLHFDQNConfig(small(device="cuda", num_learners=1, gpus_per_learner=0.25)))
    try:
        train_until(algorithm)
        (device,) = algorithm.learner_group.foreach_learner(
            lambda each: each.learner.replay.online.device.type
        )
        assert device.get() == "cuda"
    finally:
        algorithm.stop()


def test_trials_share_the_card(tmp_path):
    from rlhf_ray.tuning.plan import Plan

    plan = Plan.fit([small(device="auto")], Capacity.at_most())
    assert (plan.at_once, plan.bundles[0]["GPU"]) == (8, 0.125)
    file = tmp_path / "search.yaml"
    file.write_text("search: {n_step: {grid: [1, 3]}}\nobjective: area\nseeds: 1\nconfirm_seeds: 0")
    changes = small(device="cuda").model_dump(mode="json", exclude_unset=True)
    search = rlhf_ray.tune(file, out=tmp_path / "search", changes=changes)
    assert len(list(search.path.glob("trials/*/seed-0/policy.safetensors"))) == 2


@pytest.mark.parametrize(
    ("settings", "least"),
    [
        ({"env": "tests.robot_envs:Puck", "gamma": 0.9, "action_repeat": 2, "steps": 16_000}, -14),
        ({"env": "tests.robot_envs:Shelves", "gamma": 0.5, "steps": 3_000}, 12),
        (SIGNPOST | {"steps": 3_000}, 0.9),
    ],
    ids=["held", "masks", "camera"],
)
def test_graphs_hold_heads_masks_and_cameras(settings, least):
    config = small(device="cuda", feedback="none", eval_episodes=50, **settings)
    with algorithm_for(config) as algorithm:
        train_until(algorithm)
        assert learner_of(algorithm).trainer._use_graphs
        assert np.mean(algorithm.loop.checks.counters.final_returns) > least


@pytest.mark.parametrize("env", ["Puck", "Shelves", "Signpost"])
def test_rewards_learned_on_the_gpu_are_the_same_on_the_cpu(env):
    config = small(env=f"tests.robot_envs:{env}", device="cuda", **PREFERENCES)
    with algorithm_for(config) as algorithm:
        train_until(algorithm)
        model, episodes = algorithm.loop.method.model, algorithm.loop.method._past.recent
    rewards = []
    for device in map(torch.device, ("cuda", "cpu")):
        copy = build_reward_model(config, model.spaces, device, get_weights(model))
        rewards.append(copy.rewards(steps_of(episodes, model.spaces, device), 0).cpu().numpy())
    assert rewards[0].any()
    assert rewards[0] == pytest.approx(rewards[1], abs=0.01)  # cuDNN convolves in TF32
