"""RLlib's own DQN. It shares the product's environment, and its guarded start of Ray."""

import os
import tempfile

import torch
from trial import ENV, Trial

from rlhf_ray.cluster.start import ray_session

STEPS_PER_ROUND = 4

trial = Trial(warm_up=200)
options, recipe = trial.options, trial.recipe
with tempfile.TemporaryDirectory() as os.environ["HOME"], ray_session():  # RLlib logs to the home
    from ray.rllib.algorithms.dqn import DQNConfig

    algorithm = (
        DQNConfig()
        .environment(ENV)
        .env_runners(num_env_runners=0, rollout_fragment_length=STEPS_PER_ROUND)
        .rl_module(model_config={"fcnet_hiddens": recipe["hidden_sizes"], "head_fcnet_hiddens": []})
        .training(
            lr=recipe["learning_rate"],
            train_batch_size_per_learner=recipe["batch_size"],
            training_intensity=recipe["batch_size"] * recipe["updates_per_step"],
            num_steps_sampled_before_learning_starts=recipe["batch_size"],
            target_network_update_freq=recipe["target_update_interval"],
            replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": recipe["buffer_size"]},
            double_q=False,
            dueling=False,
        )
        .reporting(min_sample_timesteps_per_iteration=100, min_time_s_per_iteration=0)
        .build_algo()
    )
    torch.set_num_threads(options.threads)
    while True:
        results = algorithm.train()
        trial.count(results["num_env_steps_sampled_lifetime"])
