"""Each kind of action and mask is learned, and is the same once taken out."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch

import rlhf_ray
from rlhf_ray import UserError
from rlhf_ray.data.demonstrations import load_demonstrations
from rlhf_ray.data.formats.rllib_json import write_episodes
from rlhf_ray.data.steps import segments_of
from rlhf_ray.data.table import StepTable, segments_in
from rlhf_ray.dqn.onnx_export import export_onnx
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.envs.probe import random_episode
from rlhf_ray.envs.video import film_again
from tests.robot_envs import Puck, prefers_the_origin
from tests.support import column, small
from tests.training.support import finished, loop_for, run_until

PUCK = {"env": "tests.robot_envs:Puck", "gamma": 0.9, "hidden_sizes": [64, 64]}
NEAR_THE_ORIGIN = -7  # standing still gets -20, and random play less


def score(loop):
    return np.mean(loop.checks.counters.final_returns)


def check_taken_out(loop, folder):
    """`act` and ONNX, step by step in the bare env, against the episodes played inside."""
    loop.policy().save(file := folder / "policy.safetensors")
    export_onnx(policy := rlhf_ray.load_policy(file), folder / "policy.onnx")
    model, env = onnxruntime.InferenceSession(folder / "policy.onnx"), Env(loop.config)
    widths = {each.name: each.shape[-1] for each in model.get_inputs()}
    for seed in range(3):
        inside = play_episode(env, loop.policy().choose, seed)
        seen, info = env.gym_env.reset(seed=seed)
        memory = [np.zeros((1, widths.get("memory", 0)), np.float32)]
        policy.reset()
        for expected in map(policy.spaces.actions.own, inside.actions):
            parts = seen.items() if isinstance(seen, dict) else ()
            named = {"observation": seen} | {f"observation.{k}": v for k, v in parts} | info
            inputs = {name: np.array([named[name]]) for name in widths if name != "memory"}
            inputs |= {"memory": memory[0]} if "memory" in widths else {}
            if isinstance(env.spaces.observation, gym.spaces.MultiBinary):
                inputs["observation"] = np.int8(inputs["observation"])
            _, exported, *memory = model.run(None, inputs)
            action = policy.act(seen, info.get("action_mask"))
            assert np.array_equal(action, expected)
            assert np.array_equal(exported[0], expected)
            seen, *_, info = env.gym_env.step(action)


def test_continuous_actions(tmp_path):
    loop = finished(small(**PUCK, steps=6_000))
    assert score(loop) > NEAR_THE_ORIGIN
    check_taken_out(loop, tmp_path)


def test_continuous_actions_that_are_held_and_remembered(tmp_path):
    settings = {"action_repeat": 2, "action_bins": 5, "memory": True, "updates_per_step": 0.25}
    loop = finished(small(**PUCK, **settings, steps=10_000, feedback="none"))
    assert score(loop) > 2 * NEAR_THE_ORIGIN
    check_taken_out(loop, tmp_path)


def test_a_held_action_is_held_in_every_kind_of_play_and_each_step_counts(monkeypatch):
    calls, step = [], Puck.step
    monkeypatch.setattr(Puck, "step", lambda env, action: calls.append(1) or step(env, action))
    loop = loop_for(small(**PUCK, action_repeat=4, num_envs=1, eval_interval=10**6))
    run_until(loop, lambda loop: loop.interventions.queries)
    assert len(calls) == loop.progress.env_steps == 256 + 5 * 20
    replay = loop.learners.learner.replay
    for table in (replay.online, replay.offline):
        actions = column(table, "actions").reshape(-1, 4, 2)
        assert (actions == actions[:, :1]).all()
        assert len(np.unique(actions)) > 5
        learned_from = table.choice_rows(torch.arange(len(table)))
        assert (learned_from == table.rows_since(0)[::4].repeat_interleave(4)).all()
    with pytest.raises(UserError, match=r"holds its actions: call policy\.reset\(\)"):
        loop.policy().act(np.zeros(2))


@pytest.mark.parametrize("model", ["sparse", "linear", "mlp"])
def test_rankings_alone_teach_continuous_actions(model):
    config = small(
        **PUCK,
        preset="preferences",
        teacher=prefers_the_origin,
        reward_model=model,
        max_queries=30,
        intervention_steps=[256, 1_000, 2_000, 3_000],
        steps=6_000,
    )
    loop, env = finished(config), Env(config)
    rng, actions = np.random.default_rng(0), env.gym_env.action_space
    fresh = [
        play_episode(env, lambda _, push=push: np.float32(push), seed)
        for seed, push in enumerate(rng.uniform(actions.low, actions.high, (100, 2)))
    ]
    learned = loop.method.fitting.scores(fresh).mean(axis=0)
    assert np.corrcoef(learned, list(map(prefers_the_origin, fresh)))[0, 1] > 0.7
    # From so few rankings, the agent finds a network's errors on about half of all seeds.
    assert model == "mlp" or score(loop) > 2 * NEAR_THE_ORIGIN


def steer(play):
    return np.float32(np.clip(-1.3 * play.observations[-1], [-1, -0.5], [1, 2]))


def test_demonstrations_keep_their_true_actions_and_pretrain(tmp_path):
    config = small(**PUCK, demos=str(tmp_path / "demos.json"), pretrain_updates=600, steps=0)
    env = Env(config, render=True)
    shown = [play_episode(env, steer, seed) for seed in range(100)]
    write_episodes(tmp_path / "demos.json", shown, env.spaces)
    read = load_demonstrations(config, env)
    assert film_again(env, read[0], 0, 20)
    loop = finished(config.replace(learning_rate=3e-3), demonstrations=read)
    kept = column(loop.learners.learner.replay.offline, "actions")
    assert (kept == np.concatenate([each.actions for each in shown])).all()
    assert score(loop) > NEAR_THE_ORIGIN
    with pytest.raises(UserError, match=r"aren't all in the env's Box"):
        load_demonstrations(config, Env(config.replace(env_kwargs={"high": 0.5})))


def test_an_action_between_two_bins_is_shared_between_them():
    env = Env(small(**PUCK, action_bins=3))
    table = StepTable(env.spaces, 30, torch.device("cpu"))
    table.add(segments_of([play_episode(env, lambda _: np.float32([-0.25, 1]), 0)], env.spaces))
    rows = table.rows_since(0)[:1]
    assert (2 * table.batch(rows, 1, 1, 1).actions).tolist() == [[[0.25, 0.75, 0], [0, 0.5, 0.5]]]
    assert table.steps(rows).at(rows).actions[0] == pytest.approx([-0.25, 0.2, 0.0625, 0.04])


@pytest.mark.parametrize("kind", ["bits", "dials"])
def test_actions_of_many_parts(tmp_path, kind):
    config = small(env="tests.robot_envs:Copying", env_kwargs={"kind": kind}, hidden_sizes=[64])
    loop = finished(config.replace(steps=8_000, gamma=0, epsilon_end=0.3, learning_rate=3e-3))
    assert score(loop) > 4.5  # of 5. A policy that saw nothing would get half
    check_taken_out(loop, tmp_path)


def shelves(where="info", sizes=4, fault=None, **settings):
    arguments = {"where": where, "sizes": sizes, "fault": fault}
    return small(env="tests.robot_envs:Shelves", env_kwargs=arguments, **settings)


@pytest.mark.parametrize("sizes", [4, [2, 4]], ids=str)
@pytest.mark.parametrize("where", ["info", "observation"])
def test_no_illegal_action_is_played_and_the_best_legal_one_is(tmp_path, where, sizes):
    loop = finished(shelves(where, sizes, steps=4_000, gamma=0.5, bonus=0, epsilon_end=0.3))
    env = Env(loop.config)
    for played in (play_episode(env, loop.policy().choose, seed) for seed in range(10)):
        best = [sum(row.nonzero()[0].max() for row in mask) for mask in played.masks[:-1]]
        assert played.rewards.tolist() == best
    assert loop.learners.learner.replay.offline.masks[:6].sum() > 6 * np.size(sizes)
    check_taken_out(loop, tmp_path)


def test_a_target_takes_the_best_action_that_is_allowed():
    config = shelves(n_step=1, gamma=1, dueling=False, action_gap=0.5, reward_scale=1)
    learner, played = loop_for(config).learners.learner, random_episode(Env(config), 0, 6)
    with torch.no_grad():
        for network in learner.trainer.networks:
            network.head.weight.zero_()
            network.head.bias.copy_(torch.arange(4) / 10)
    table = learner.replay.online
    table.add(segments_of([played], table.spaces))
    reloaded = StepTable(table.spaces, 10, table.device)
    reloaded.add(list(segments_in(table.export(table.rows_since(0)), table.spaces)))
    best = np.array([mask[0].nonzero()[0].max() for mask in played.masks]) / 10
    assert best.min() < 0.3
    expected = played.rewards + best[1:] - 0.5 * (best[:-1] - played.actions / 10)
    batch = reloaded.batch(reloaded.rows_since(0), 1, 1, 1)
    assert learner.trainer.targets(batch) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("where", ["info", "observation"])
def test_a_recording_never_seems_to_allow_an_illegal_action(tmp_path, where):
    config = shelves(where, demos=str(tmp_path / "demos.json"))
    played = random_episode(env := Env(config), 0, 6)
    write_episodes(tmp_path / "demos.json", [played], env.spaces)
    [read] = segments_of(load_demonstrations(config, env), env.spaces)
    assert read.masks[np.arange(6), 0, played.actions].all()
    assert (read.masks <= played.masks)[:-1].all()
    assert (read.masks == played.masks).all() == (where == "observation")


@pytest.mark.parametrize(
    ("fault", "message"),
    [("empty", "allows no action"), ("short", "4 flags"), ("late", r"reset\(\) must give one")],
)
def test_a_bad_mask_is_named_unless_masks_are_off(fault, message):
    with pytest.raises(UserError, match=message):
        random_episode(Env(shelves(fault=fault)), 0, 6)
    assert random_episode(Env(shelves(fault=fault, action_masks=False)), 0, 6).masks is None


def test_act_asks_for_the_mask_that_it_learned_with():
    with pytest.raises(UserError, match="action_mask"):
        loop_for(shelves()).policy().act([0.5])


def test_a_camera_and_joints_go_through_a_cnn_and_an_mlp(tmp_path):
    config = small(env="tests.robot_envs:Signpost", feedback="none", batch_size=16, steps=1_500)
    loop = finished(config.replace(learning_rate=1e-3, eval_episodes=40, epsilon_end=0.5))
    assert score(loop) == 1  # either alone gets half
    network, table = loop.policy().network, loop.learners.learner.replay.online
    assert (len(network.cameras), len(network.center), table.frames.dtype) == (1, 4, torch.uint8)
    first = next(segments_in(table.export(table.rows_since(0)[:1]), table.spaces))
    assert first.frames[0, 0] in (-300.5, -300.25)
    assert first.frames[0, 2:-2].sum() == 255 * 20 * 16
    check_taken_out(loop, tmp_path)
