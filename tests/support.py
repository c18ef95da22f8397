"""What many tests share."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import psutil
import pytest
from gymnasium import spaces

from rlhf_ray import Config, load_policy
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.envs.spaces import Spaces
from rlhf_ray.episode import Episode
from tests.toy_envs import prefers_the_target

ROOT = Path(__file__).parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"
COMMAND = [sys.executable, "-m", "rlhf_ray"]
PLAIN = Spaces(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2))

TAUGHT_RETURN = 10.2  # heading straight for the target earns about 14.5

needs_shared_data = pytest.mark.skipif(not SHARED_DATA.exists(), reason="../shared/data is absent")

SMALL = {
    "env": "tests.toy_envs:Line",
    "teacher": "oracle",
    "steps": 1_500,
    "hidden_sizes": [32],
    "batch_size": 32,
    "learning_starts": 200,
    "epsilon_decay_steps": 500,
    "pretrain_updates": 32,
    "intervention_updates": 16,
    "intervention_steps": [256, 512],
    "eval_interval": 1_000,
    "eval_episodes": 10,
    "finalist_episodes": 4,
    "num_env_runners": 0,
    "device": "cpu",
}
BONUS = SMALL | {"feedback": "bonus"}


def small(**settings):
    """A run that takes about a second."""
    return Config(**(SMALL if "preset" in settings else BONUS) | settings)


def teaching(**settings):
    """The same, for `teach`."""
    unscheduled = {k: v for k, v in SMALL.items() if k not in ("steps", "intervention_steps")}
    return Config(**unscheduled | {"teacher": "human", "steps_per_answer": 500} | settings)


def config_file(folder, **settings):
    path = folder / "settings.yaml"
    path.write_text(small(**settings).to_yaml())
    return path


def episode(observations, rewards, *, terminated=False, truncated=False, actions=None, seed=None):
    return Episode(
        np.float32(observations).reshape(len(rewards) + 1, -1),
        np.zeros(len(rewards), np.int64) if actions is None else np.int64(actions),
        np.float32(rewards),
        terminated,
        truncated,
        seed,
    )


def true_return(policy, env=None):
    """At the task of `Line`, whatever the policy's own env paid."""
    env = env or Env(small())
    return np.mean([prefers_the_target(play_episode(env, policy.choose, s)) for s in range(30)])


def resting_place(run):
    """Where on `Line` the run's policy ends, on average. The two wishes are -1 and 1."""
    env, policy = Env(small()), load_policy(run)
    return np.mean([play_episode(env, policy.choose, s).observations[-1, 0] for s in range(20)])


def frames_of(video):
    with imageio.get_reader(video, format="mp4") as reader:
        assert reader.get_meta_data()["codec"] == "h264"
        return list(reader.iter_data())


def can_unshare():
    command = ["unshare", "-rm", "true"]
    return shutil.which("unshare") and not subprocess.run(command, capture_output=True).returncode


@contextmanager
def algorithm_for(config, **kwargs):
    from rlhf_ray import RLHFDQN, RLHFDQNConfig

    algorithm = RLHFDQN(RLHFDQNConfig(config), **kwargs)
    try:
        yield algorithm
    finally:
        algorithm.stop()


def train_until(algorithm, is_reached=lambda result: result["done"]):
    for _ in range(10_000):
        if is_reached(result := algorithm.train()):
            return result
    raise AssertionError("training never got there")


def learner_of(algorithm):
    return algorithm.learner_group._learner.learner


def column(table, name):
    """A replay column's value for each step, episode by episode."""
    return getattr(table, name)[table.rows_since(0)].cpu().numpy()


def same_weights(first, second):
    first, second = first.network.state_dict(), second.network.state_dict()
    return all((first[name] == second[name]).all() for name in first)


def cli(*arguments, cwd=ROOT, **kwargs):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300, **kwargs)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


@contextmanager
def running(log, *arguments, **kwargs):
    """The command in the background, its output going to the file `log`."""
    with log.open("w") as file:
        command = [*COMMAND, *map(str, arguments)]
        process = psutil.Popen(command, cwd=ROOT, stdout=file, stderr=file, **kwargs)
    try:
        yield process
    finally:
        if process.is_running():
            process.kill()
            process.wait()


def is_listening(port, process):
    assert process.poll() is None
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
