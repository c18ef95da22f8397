import shlex
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

import rlhf_ray
from rlhf_ray import UserError
from rlhf_ray.data.demonstrations import load_demonstrations
from rlhf_ray.data.formats.rllib_json import write_episodes
from rlhf_ray.dqn.onnx_export import export_onnx
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.memory import with_memory, without_memory
from rlhf_ray.envs.play import play_episode
from rlhf_ray.feedback.verdict import in_words
from tests.support import PLAIN, cli, episode, small
from tests.training.support import finished


def test_it_holds_the_last_action_and_the_extremes():
    spaces, stored = replace(PLAIN, memory=True), episode([1, 3, -2], [0, 0], actions=[1, 0])
    seen = with_memory(stored, spaces)
    assert seen.observations.tolist() == [[1, 0, 0, 1, 1], [3, 0, 1, 3, 1], [-2, 1, 0, 3, -2]]
    assert (without_memory(seen, spaces).observations == stored.observations).all()
    with pytest.raises(UserError, match="isn't for images"):
        Env(small(env="tests.toy_envs:stacked_flash", memory=True))


def test_a_recording_gets_the_memory_that_play_would_have_had(tmp_path):
    config = small(env="CartPole-v1", memory=True, demos=str(tmp_path / "demos.json"))
    plain, remembering = Env(config.replace(memory=False)), Env(config)
    played = [play_episode(env, lambda _: 0, 3, epsilon=1) for env in (plain, remembering)]
    write_episodes(tmp_path / "demos.json", played[:1], plain.spaces)
    [read] = load_demonstrations(config, remembering)
    assert (read.observations == played[1].observations).all()


def test_act_and_onnx_do_what_the_policy_did_inside(tmp_path):
    config = small(env="CartPole-v1", memory=True, feedback="none", max_episode_steps=60)
    finished(config).policy().save(file := tmp_path / "policy.safetensors")
    policy = rlhf_ray.load_policy(file)
    export_onnx(policy, tmp_path / "policy.onnx")
    model = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    with pytest.raises(UserError, match=r"call policy\.reset\(\)"):
        policy.act(np.zeros(4))
    for seed in range(3):
        inside, memory = play_episode(Env(config), policy.choose, seed), np.zeros((1, 10), "f")
        assert set(inside.actions) == {0, 1}
        policy.reset()
        for seen, expected in zip(inside.observations, inside.actions, strict=False):
            q, action, memory = model.run(None, {"observation": seen[None, :4], "memory": memory})
            assert policy.act(seen[:4]) == action[0] == expected
            assert q == pytest.approx(
                policy.network(torch.tensor(seen[None]))[0].detach(), abs=1e-4
            )


def test_a_wish_that_needs_it_says_so_and_its_command_teaches_it(ray_cluster, tmp_path):
    config = small(
        preset="preferences",
        env="tests.toy_envs:Recall",
        teacher="tests.toy_envs:prefers_recall",
        intervention_steps=[256, 512, 768, 1_024, 1_536, 2_048],
        max_queries=20,
        steps=3_000,
        eval_episodes=60,
        out=tmp_path / "without",
    )
    run = rlhf_ray.train(config)
    assert run.summary["teacher_score"] < 6
    command = shlex.split(in_words(run.summary, str(run.path))[-1].partition("rlhf-ray")[2])
    result = cli(*command, "--max-queries", 0, "--out", tmp_path / "with")
    assert result.returncode == 0, result.stderr
    assert rlhf_ray.Run(tmp_path / "with").summary["teacher_score"] == 8
