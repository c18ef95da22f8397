"""`imitation`'s preference comparisons on LunarLander, for benchmarks/preferences.py.

It needs an older Gymnasium, so give it a virtual environment of its own:

    pip install imitation==1.0.1 Box2D pygame-ce && python benchmarks/peers/imitation_lander.py

It gets 1,000 pairs, as many as 100 rankings of five imply, and 200,000 env steps of PPO at RL Zoo's
settings. The rest follows its tutorial.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from imitation.algorithms import preference_comparisons as comparisons
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

RESULTS = Path(__file__).resolve().parent.parent / ".cache" / "imitation"


def score(seed: int) -> float:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    envs = make_vec_env("LunarLander-v2", rng=rng, n_envs=8)
    network = BasicRewardNet(
        envs.observation_space, envs.action_space, normalize_input_layer=RunningNorm
    )
    agent = PPO(
        "MlpPolicy",
        envs,
        n_steps=1_024,
        n_epochs=4,
        gamma=0.999,
        gae_lambda=0.98,
        ent_coef=0.01,
        seed=seed,
    )
    comparisons.PreferenceComparisons(
        comparisons.AgentTrainer(agent, network, envs, rng, exploration_frac=0.05),
        network,
        num_iterations=12,
        preference_gatherer=comparisons.SyntheticGatherer(temperature=0, sample=False, rng=rng),
        fragment_length=50,
        initial_epoch_multiplier=4,
        allow_variable_horizon=True,
        custom_logger=logger.configure(tempfile.mkdtemp(), []),
        rng=rng,
    ).train(total_timesteps=200_000, total_comparisons=1_000)
    return float(evaluate_policy(agent.policy, make_vec_env("LunarLander-v2", rng=rng), 100)[0])


if __name__ == "__main__":
    RESULTS.mkdir(parents=True, exist_ok=True)
    for seed in map(int, sys.argv[1:] or range(5)):
        if not (path := RESULTS / f"seed-{seed}.json").exists():
            path.write_text(json.dumps(score(seed)))
