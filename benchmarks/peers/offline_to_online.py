"""d3rlpy's own route from demonstrations: discrete CQL offline, then Double DQN online.

The demonstrations stay in the online replay. Rates are taken with plain DQN.
"""

import contextlib
import sys

import d3rlpy
import gymnasium as gym
import numpy as np
import torch
from trial import ENV, Trial

PRETRAIN_UPDATES = 2_000
FIRST_EPSILON = 0.1
REWARD_SCALE = 0.1

trial = Trial()
options, recipe = trial.options, trial.recipe
torch.set_num_threads(options.threads)
d3rlpy.seed(options.seed)
env = gym.make(ENV, disable_env_checker=True)
env.reset(seed=options.seed)
env.action_space.seed(options.seed)

is_ours = options.recipe == "ours"
picker = d3rlpy.dataset.MultiStepTransitionPicker(recipe["n_step"], 0.99) if is_ours else None
demos = d3rlpy.dataset.MDPDataset(**np.load(options.demos), transition_picker=picker, action_size=4)
settings = {
    "batch_size": recipe["batch_size"],
    "learning_rate": recipe["learning_rate"],
    # d3rlpy only copies its target network, so it does so as often as a soft one is renewed.
    "target_update_interval": round(recipe["target_update_interval"] / recipe["tau"]),
    "encoder_factory": d3rlpy.models.VectorEncoderFactory(
        recipe["hidden_sizes"], use_layer_norm=is_ours
    ),
}
if is_ours:
    settings["observation_scaler"] = d3rlpy.preprocessing.StandardObservationScaler()
    settings["reward_scaler"] = d3rlpy.preprocessing.MultiplyRewardScaler(REWARD_SCALE)
quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}

if options.measure == "offline-rate":
    d3rlpy.algos.DQNConfig(**settings).create().fit(
        demos, 10**7, 10**7, callback=lambda _, epoch, updates: trial.count(updates), **quiet
    )
offline = d3rlpy.algos.DiscreteCQLConfig(**settings).create()
with contextlib.redirect_stdout(sys.stderr):
    offline.fit(demos, PRETRAIN_UPDATES, PRETRAIN_UPDATES, **quiet)
online = d3rlpy.algos.DoubleDQNConfig(**settings).create()
online.build_with_env(env)
online.copy_q_function_from(offline)
online.impl.update_target()
online.fit_online(
    env,
    d3rlpy.dataset.create_fifo_replay_buffer(
        recipe["buffer_size"], demos.episodes, transition_picker=picker, env=env
    ),
    d3rlpy.algos.LinearDecayEpsilonGreedy(
        FIRST_EPSILON, recipe["epsilon_end"], recipe["epsilon_decay_steps"]
    ),
    n_steps=options.steps,
    n_steps_per_epoch=options.steps,
    update_interval=round(1 / recipe["updates_per_step"]),
    callback=lambda _, epoch, steps: trial.reached(steps, online.predict),
    **quiet,
)
