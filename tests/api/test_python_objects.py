"""Classes and functions as the env, wrappers and teacher."""

import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import gymnasium as gym
import pytest

import rlhf_ray
from rlhf_ray import UserError
from rlhf_ray.api.preflight import check_new
from rlhf_ray.web.owner.policy_video import PolicyVideos
from tests.support import (
    ROOT,
    TAUGHT_RETURN,
    cli,
    frames_of,
    same_weights,
    small,
    true_return,
    wait_for,
)
from tests.toy_envs import Line, prefers_the_target

PREFERENCES = {"preset": "preferences", "max_queries": 12, "steps": 3_500}

REGISTERS = """
import sys
from ray.tune import register_env
import rlhf_ray
from tests.support import small
from tests.toy_envs import Line

for name in ("first", "second"):
    register_env(name, lambda config: Line(pays=config["how"]))
given = {"env_kwargs": {"how": "zero"}, "steps": 300, "feedback": "none"}
run = rlhf_ray.train(small(env="first", out=sys.argv[1], **given))
print(rlhf_ray.resume(run, env="second", steps=400).summary["env_steps"], run.summary["score"])
"""


def test_objects_with_names_train_as_their_names_do_and_resume_alone(ray_cluster, tmp_path):
    limit = {"max_episode_steps": 15}
    as_objects = {"env": Line, "teacher": prefers_the_target}
    as_objects["wrappers"] = [{gym.wrappers.TimeLimit: limit}]
    as_names = {"teacher": "tests.toy_envs:prefers_the_target", "wrappers": [{"TimeLimit": limit}]}
    runs = [
        rlhf_ray.train(small(out=tmp_path / str(i), **given))
        for i, given in enumerate((as_objects, as_names))
    ]
    assert same_weights(*map(rlhf_ray.load_policy, runs))
    assert rlhf_ray.resume(runs[0], steps=1_600).summary["env_steps"] == 1_600
    assert set(rlhf_ray.evaluate(runs[0], episodes=3)["lengths"]) == {15}


def test_objects_without_names_reach_the_workers_and_are_asked_for_again(ray_cluster, tmp_path):
    given = {
        "env": lambda render_mode=None: Line(pays="none", render_mode=render_mode),
        "wrappers": [partial(gym.wrappers.TimeLimit, max_episode_steps=20)],
        "teacher": lambda clip: prefers_the_target(clip),
    }
    config = small(out=tmp_path, num_env_runners=1, **PREFERENCES, **given)
    run = rlhf_ray.train(config)
    assert true_return(rlhf_ray.load_policy(run)) > TAUGHT_RETURN

    with closing(PolicyVideos(run, config)) as films:
        wait_for(lambda: not films.refresh("training", is_looking=True)["filming"])
    assert len(frames_of(films.videos["newest"].mp4)) == 21

    for name in given:
        others = {key: value for key, value in given.items() if key != name}
        with pytest.raises(UserError, match=rf"from Python.*rlhf_ray.resume\(run, {name}=\.\.\.\)"):
            rlhf_ray.resume(run, steps=3_600, **others)
    result = cli("eval", run.path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert rlhf_ray.resume(run, steps=3_600, **given).summary["env_steps"] == 3_600
    del given["teacher"]
    assert rlhf_ray.evaluate(run, episodes=2, **given)["lengths"] == [20, 20]


def test_names_from_register_env_outlast_the_ray_that_a_run_starts(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", REGISTERS, tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert result.stdout == "400 0.0\n", result.stderr
    with pytest.raises(UserError, match="must be registered again"):
        rlhf_ray.resume(tmp_path)


def test_an_env_that_is_built_already_is_refused():
    with pytest.raises(UserError, match="give its class or a function"):
        small(env=Line())


def test_the_checks_build_one_env_and_a_slow_one_is_built_seldom(
    ray_cluster, tmp_path, monkeypatch
):
    built = []

    def slow():
        built.append(time.sleep(0.02))
        return Line()

    monkeypatch.setattr("rlhf_ray.envs.lockstep._SLOW_BUILD_SECONDS", 0.01)
    config = small(env=slow, out=tmp_path, max_queries=2, eval_episodes=40)
    check_new(config, rlhf_ray.PageOptions(), None)
    assert len(built) == 1
    built.clear()
    rlhf_ray.train(config)
    assert len(built) == 1 + 8 + 2 + 1 + 1  # to check, to sample, to evaluate, to rank, to film
