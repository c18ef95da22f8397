"""Continuous actions through Ray, stored runs and the commands."""

import os
import subprocess
import sys

import numpy as np
import pytest

import rlhf_ray
from rlhf_ray import Config
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.probe import random_episode
from rlhf_ray.envs.video import film_again
from tests.support import cli, frames_of, small
from tests.training.test_kinds_of_action import NEAR_THE_ORIGIN, PUCK


def test_several_learners_learn_and_their_checkpoint_and_answers_go_on(ray_cluster, tmp_path):
    config = small(**PUCK, preset="preferences", max_queries=8, num_learners=2, steps=2_000)
    first = rlhf_ray.train(config.replace(out=tmp_path / "first"))
    more = rlhf_ray.resume(first, steps=8_000, max_queries=20, num_learners=0)
    assert more.summary["score"] > NEAR_THE_ORIGIN
    again = config.replace(labels_from=first.path, max_queries=0, num_learners=0, action_bins=3)
    assert rlhf_ray.train(again.replace(out=tmp_path / "again")).summary["rankings_fitted"] >= 20


def test_a_search_can_vary_the_repeat_and_each_run_gets_its_own_defaults(ray_cluster, tmp_path):
    file = tmp_path / "search.yaml"
    file.write_text(
        "search: {action_repeat: {grid: [1, 2]}}\nobjective: area\nseeds: 1\nconfirm_seeds: 0"
    )
    changes = small(**PUCK, steps=600).model_dump(mode="json", exclude_unset=True)
    search = rlhf_ray.tune(file, out=tmp_path / "search", changes=changes)
    runs = [rlhf_ray.Run(path) for path in search.path.glob("trials/*/seed-0")]
    found = {(rlhf_ray.load_policy(run).spaces.repeat, run.config.updates_per_step) for run in runs}
    assert found == {(1, 0.25), (2, 0.125)}


@pytest.mark.parametrize(
    ("name", "rate", "repeat"), [("Hopper-v5", 125, 4), ("dm_control/walker-walk-v0", 40, 2)]
)
def test_a_mujoco_episode_is_filmed_afterwards_with_no_screen(name, rate, repeat):
    played = random_episode(Env(Config(env=name)), 0, limit=10)
    env = Env(Config(env=name), render=True)
    assert (env.frames_per_second, env.episode_limit, env.spaces.repeat) == (rate, 1_000, repeat)
    first, *_, last = frames_of(film_again(env, played, 0, 10))
    env.close()
    assert first.std() > 10
    assert np.abs(first.astype(int) - last).max() > 50


def test_dm_control_draws_with_no_screen_even_if_it_was_imported_first():
    script = """import dm_control.suite
from rlhf_ray import Config
from rlhf_ray.envs.build import Env
env = Env(Config(env="dm_control/walker-walk-v0"), render=True)
env.gym_env.reset()
print(env.render().std())
env.close()"""
    chosen = ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
    fresh = {name: value for name, value in os.environ.items() if name not in chosen}
    drawn = subprocess.run([sys.executable, "-c", script], env=fresh, capture_output=True)
    assert b"Traceback" not in drawn.stderr
    assert float(drawn.stdout) > 10


def test_with_no_renderer_one_line_names_what_to_install(tmp_path):
    without = os.environ | {"MUJOCO_GL": "off"}  # as is chosen where none is found
    result = cli("train", "--env", "Hopper-v5", "--out", tmp_path / "run", env=without)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "libosmesa6" in result.stderr


@pytest.mark.parametrize(
    ("first", "driver", "found"),
    [("pass", True, "before"), ("import mujoco", True, "absent"), ("pass", False, "absent")],
)
def test_triton_is_never_loaded_after_osmesa(tmp_path, first, driver, found):
    """A stand-in for it, which can tell when it was loaded."""
    stand_in = "import sys; when = 'after' if 'OpenGL.osmesa' in sys.modules else 'before'"
    (tmp_path / "triton.py").write_text(stand_in)
    script = f"""{first}
from rlhf_ray.envs import making, mujoco
mujoco.find_library = lambda name: {driver}
making.find_env("Hopper-v5")
try:
    from triton import when
except ImportError:
    when = "absent"
print(when)"""
    command, with_osmesa = [sys.executable, "-c", script], os.environ | {"MUJOCO_GL": "osmesa"}
    assert subprocess.check_output(command, cwd=tmp_path, env=with_osmesa).split() == [
        found.encode()
    ]
