"""Rewards taken to another trainer, and learning offline: python -m benchmarks.taking_out [PART...]

It needs stable-baselines3. `overhead` needs a quiet machine. Every teacher is simulated.
"""

import argparse
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import SyncVectorEnv

import rlhf_ray
from benchmarks.harness import run, run_all

LANDER = "LunarLander-v3"
TAUGHT = {"preset": "preferences", "teacher": "oracle", "max_queries": 30, "num_env_runners": 0}
OFFLINE = TAUGHT | {"demos": "novice", "steps": 0, "offline_probe_episodes": 0}
# RL Baselines3 Zoo's settings for the lander.
PPO_SETTINGS = {
    "n_steps": 1_024,
    "batch_size": 64,
    "n_epochs": 4,
    "gamma": 0.999,
    "gae_lambda": 0.98,
    "ent_coef": 0.01,
}
PPO_ENVS, PPO_STEPS, PPO_SEEDS = 16, 1_000_000, range(4)


def ppo() -> None:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    print("| Seed | The run's own return | PPO's | Episodes of 200 or more |\n|---|---|---|---|")
    for seed in PPO_SEEDS:
        taught = run(TAUGHT, seed)
        paying = partial(rlhf_ray.LearnedReward, run=rlhf_ray.load_reward(taught.path))
        envs = make_vec_env(LANDER, PPO_ENVS, seed, wrapper_class=paying)
        model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **PPO_SETTINGS).learn(PPO_STEPS)
        fresh = make_vec_env(LANDER, 10, 2**30)
        returns = np.array(evaluate_policy(model, fresh, 100, return_episode_rewards=True)[0])
        cells = (
            f"{taught.summary['score']:.0f} | {returns.mean():.0f} | {(returns >= 200).mean():.0%}"
        )
        print(f"| {seed} | {cells} |", flush=True)


def microseconds_a_step(env: gym.Env | SyncVectorEnv, count: int) -> float:
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(20_000 // count)]
    started = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if count == 1 and (terminated or truncated):
            env.reset()
    return 1e6 * (time.perf_counter() - started) / (count * len(actions))


def overhead() -> None:
    reward, make = rlhf_ray.load_reward(run(TAUGHT, 0).path), partial(gym.make, LANDER)
    for count, env in ((1, make()), (16, SyncVectorEnv([make] * 16))):
        both = env, rlhf_ray.LearnedReward(env, reward)
        bare, paying = np.median(
            [[microseconds_a_step(e, count) for e in both] for _ in range(5)], 0
        )
        print(f"{count} envs: {bare:.0f} microseconds a step, and {paying - bare:.0f} more")


def offline() -> None:
    arms = {"30 rankings": {}, "No rankings": {"max_queries": 0}}
    rows = {name: (OFFLINE | changes, range(5)) for name, changes in arms.items()}
    for name, records in run_all(rows).items():
        print(name, [round(record.summary["score"]) for record in records])


PARTS = {part.__name__: part for part in (ppo, overhead, offline)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS), default=list(PARTS))
    for name in parser.parse_args().parts:
        PARTS[name]()


if __name__ == "__main__":
    main()
