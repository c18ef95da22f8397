"""The loop in this process, with no Ray."""

import torch

from rlhf_ray.dqn.network import Architecture, QNetwork, seeded
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from rlhf_ray.training.defaults import fitted_to
from rlhf_ray.training.learner import Learner
from rlhf_ray.training.learners import LocalLearners
from rlhf_ray.training.loop import Loop
from rlhf_ray.training.rollouts import Runners
from rlhf_ray.training.runner import Runner
from tests.support import small


def loop_for(config, teacher=None, demonstrations=()):
    torch.set_num_threads(1)
    env = Env(config).facts
    config = fitted_to(config, env)
    with seeded(config.seed):
        network = QNetwork(Architecture.of(config, env.spaces))
    learners = LocalLearners(Learner(config, env.spaces, network), env.spaces)
    runners = Runners(Runner(config, env.spaces))
    teacher = teacher or SimulatedTeacher(config, Store(None), env.episode_limit)
    loop = Loop(config, env, learners, runners, teacher)
    loop.begin(demonstrations)
    return loop


def run_until(loop, is_reached=lambda loop: loop.phase == "finished"):
    for _ in range(10_000):
        loop.run()
        if is_reached(loop):
            return loop
    raise AssertionError("training never got there")


def finished(config, **options):
    return run_until(loop_for(config, **options))


def demonstrations(count=20):
    env = Env(small())
    return [
        play_episode(env, lambda p: 2 if p.observations[-1][0] < 0.9 else 1, seed)
        for seed in range(count)
    ]
