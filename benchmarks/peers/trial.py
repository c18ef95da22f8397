"""What the peers' scripts share: their command line, the recipes, the checks and the clock.

A peer runs in a virtual environment without the product, so nothing here imports it.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from typing import NoReturn

import gymnasium as gym
import numpy as np

ENV = "LunarLander-v3"
THRESHOLD = 200
CHECK_INTERVAL = 5_000
LIMIT_SECONDS = 100  # the first check after this is the last
RECIPES = {
    "zoo": {  # RL Baselines3 Zoo's tuned settings for DQN on this env
        "hidden_sizes": [256, 256],
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "updates_per_step": 1,
        "learning_starts": 0,
        "target_update_interval": 250,
        "tau": 1,
        "n_step": 1,
        "epsilon_end": 0.1,
        "epsilon_decay_steps": 12_000,
    },
    "ours": {  # as many of the product's defaults as every peer can take
        "hidden_sizes": [128, 128],
        "learning_rate": 1e-3,
        "batch_size": 128,
        "buffer_size": 1_000_000,
        "updates_per_step": 0.25,
        "learning_starts": 1_000,
        "target_update_interval": 16,
        "tau": 0.3,
        "n_step": 3,
        "epsilon_end": 0.04,
        "epsilon_decay_steps": 5_000,
    },
}

Greedy = Callable[[np.ndarray], np.ndarray]


class Trial:
    """Ends the process with one line of JSON, once solved or once a rate has been measured."""

    def __init__(self, warm_up: int = 1_200) -> None:
        """A rate leaves out the first `warm_up` steps or updates."""
        parser = argparse.ArgumentParser()
        parser.add_argument("peer")
        parser.add_argument("measure", choices=["solve", "online-rate", "offline-rate"])
        parser.add_argument("--recipe", choices=RECIPES, default="zoo")
        parser.add_argument("--seed", type=int, default=0)
        parser.add_argument("--threads", type=int, default=1)
        parser.add_argument("--steps", type=int, default=200_000)
        parser.add_argument("--seconds", type=float, default=5, help="over which a rate is taken")
        parser.add_argument("--demos", help="an .npz file")
        self.options = parser.parse_args()
        self.recipe = RECIPES[self.options.recipe]
        self._warm_up, self._started = warm_up, time.perf_counter()
        self._envs: list[gym.Env] = []
        self._clock: tuple[int, float] | None = None

    def reached(self, steps: int, greedy: Greedy) -> None:
        """Call this after every env step."""
        if self.options.measure != "solve":
            self.count(steps)
        elif steps % CHECK_INTERVAL == 0:
            solved = self._is_solved(greedy, steps)
            is_late = time.perf_counter() > self._started + LIMIT_SECONDS
            if solved or is_late or steps >= self.options.steps:
                _finish(env_steps=steps, solved=solved)

    def count(self, done: int) -> None:
        now = time.perf_counter()
        if self._clock is None:
            self._clock = (done, now) if done >= self._warm_up else None
        elif now > self._clock[1] + self.options.seconds:
            _finish(rate=(done - self._clock[0]) / (now - self._clock[1]))

    def _is_solved(self, greedy: Greedy, steps: int) -> bool:
        """The product's rule: 10, 34, then 100 episodes, unless plainly failing."""
        seeds = np.random.default_rng([self.options.seed, steps]).integers(2**31, size=100).tolist()
        returns: list[float] = []
        for count in (10, 34, 100):
            returns += self._play(greedy, seeds[len(returns) : count])
            if np.mean(returns) + 1.5 * np.std(returns, ddof=1) / np.sqrt(count) < THRESHOLD:
                return False
        return bool(np.mean(returns) >= THRESHOLD)

    def _play(self, greedy: Greedy, seeds: list[int]) -> list[float]:
        """Side by side, so that a peer's evaluation costs it as little as it can."""
        self._envs += [gym.make(ENV, disable_env_checker=True) for _ in seeds[len(self._envs) :]]
        live = {i: self._envs[i].reset(seed=seed)[0] for i, seed in enumerate(seeds)}
        # Of one size throughout, or JAX would compile for each.
        batch, returns = np.array(list(live.values())), [0.0] * len(seeds)
        while live:
            actions = np.asarray(greedy(batch)).tolist()
            for i in list(live):
                batch[i], reward, terminated, truncated, _ = self._envs[i].step(actions[i])
                returns[i] += float(reward)
                if terminated or truncated:
                    del live[i]
        return returns


def _finish(**result: float) -> NoReturn:
    print(json.dumps(result | {"ended_at": time.time()}), flush=True)
    sys.exit()
