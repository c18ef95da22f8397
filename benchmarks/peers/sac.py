"""SAC from Stable-Baselines3 or SBX. It prints one line of JSON, and doesn't import the product."""

import argparse
import importlib
import json
import os
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

CHECK_INTERVAL = 25_000  # the product's, on Walker Walk
# RL Baselines3 Zoo's, and for other envs its settings for Pendulum, which learn them sooner.
RECIPES = {
    "LunarLanderContinuous-v3": {
        "learning_rate": 7.3e-4,
        "tau": 0.01,
        "learning_starts": 10_000,
        "policy_kwargs": {"net_arch": [400, 300]},
    }
}
OTHERWISE = {"learning_rate": 1e-3}
STEPS_PER_ROUND = 8  # with as many updates, in one call


def make(name: str) -> gym.Env:
    if name.startswith("dm_control/"):
        importlib.import_module("shimmy")
    return gym.wrappers.FlattenObservation(gym.make(name, disable_env_checker=True))


def mean_return(episodes: int) -> float:
    """Ten at a time, so that evaluation costs a peer little."""
    returns = []
    for _ in range(episodes // 10):
        seen, totals, is_live = judged.reset(), np.zeros(10), np.ones(10, bool)
        while is_live.any():
            seen, rewards, ends, _ = judged.step(model.predict(seen, deterministic=True)[0])
            totals, is_live = totals + rewards * is_live, is_live & ~ends
        returns += totals.tolist()
    return float(np.mean(returns))


class Checks(BaseCallback):
    has_passed = False

    def _on_step(self) -> bool:
        if options.threshold and self.num_timesteps % CHECK_INTERVAL == 0:
            self.has_passed = all(mean_return(count) >= options.threshold for count in (10, 90))
        return not self.has_passed


parser = argparse.ArgumentParser()
parser.add_argument("peer")
parser.add_argument("env")
for option in ("--seed", "--steps", "--threshold"):
    parser.add_argument(option, type=int, default=0)
options = parser.parse_args()
os.environ["MUJOCO_GL"] = "off"
torch.set_num_threads(len(os.sched_getaffinity(0)))
judged = DummyVecEnv([lambda: make(options.env)] * 10)
judged.seed(2**31 + 10 * options.seed)
model = importlib.import_module(options.peer).SAC(
    "MlpPolicy",
    make(options.env),
    **RECIPES.get(options.env, OTHERWISE),
    train_freq=STEPS_PER_ROUND,
    gradient_steps=STEPS_PER_ROUND,
    seed=options.seed,
    device="cpu",
)
model.learn(options.steps, checks := Checks())
result = {"env_steps": model.num_timesteps, "solved": checks.has_passed, "ended_at": time.time()}
print(json.dumps(result | ({} if options.threshold else {"score": mean_return(100)})))
