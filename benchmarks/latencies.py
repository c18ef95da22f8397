"""Short waits: five clips, and one action. python -m benchmarks.latencies"""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from rlhf_ray import RLHFDQN, Config, RLHFDQNConfig, load_policy
from rlhf_ray.cluster.start import ray_session
from rlhf_ray.envs.build import Env
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store

CLIP_STEPS = 300


def clip_seconds() -> list[float]:
    """From an intervention's start until five clips are in the store. The first is a cold one."""
    config = Config(
        env="benchmarks.tasks:endless_lander",
        max_episode_steps=CLIP_STEPS,
        teacher="oracle",
        feedback="bonus",
        intervention_steps=[512, 1_024, 1_536],
    )
    store = Store(None)
    teacher = SimulatedTeacher(config, store, CLIP_STEPS)
    teacher.watches_videos, teacher.ask = True, store.add_query
    algorithm, seconds = RLHFDQN(RLHFDQNConfig(config), teacher=teacher), []
    while len(seconds) < 3:
        is_intervening, started = algorithm.loop.phase == "intervening", time.perf_counter()
        algorithm.train()
        if is_intervening:
            seconds.append(time.perf_counter() - started)
    algorithm.stop()
    return seconds


def act_microseconds() -> float:
    algorithm = RLHFDQN(RLHFDQNConfig(Config(feedback="none", num_env_runners=0)))
    with tempfile.TemporaryDirectory() as folder:
        algorithm.loop.policy().save(Path(folder, "policy.safetensors"))
        policy = load_policy(Path(folder, "policy.safetensors"))
    observation = Env(Config()).reset(0)
    return 1e6 * float(
        np.median(timeit.repeat(lambda: policy.act(observation), number=1, repeat=5_000))
    )


def main() -> None:
    with ray_session():
        print("Five 300-step clips, seconds:", np.round(clip_seconds(), 2))
        print(f"One action: {act_microseconds():.0f} microseconds")


if __name__ == "__main__":
    main()
