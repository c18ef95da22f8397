"""DQN from Stable-Baselines3, or from SBX, its JAX version."""

import importlib
import os

import torch
from stable_baselines3.common.callbacks import BaseCallback
from trial import ENV, Trial


class Checks(BaseCallback):
    def _on_step(self) -> bool:
        trial.reached(self.num_timesteps, lambda batch: model.predict(batch, deterministic=True)[0])
        return True


trial = Trial()
options, recipe = trial.options, trial.recipe
torch.set_num_threads(options.threads)
steps_per_target = round(recipe["target_update_interval"] / recipe["updates_per_step"])
steps_per_round = 4  # RL Zoo's
if options.peer == "sbx":
    if options.recipe == "ours":  # it pays for each call, so one makes all of a target's updates
        steps_per_round = steps_per_target
    # JAX takes its thread count from the cores that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
model = importlib.import_module(options.peer).DQN(
    "MlpPolicy",
    ENV,
    learning_rate=recipe["learning_rate"],
    batch_size=recipe["batch_size"],
    buffer_size=recipe["buffer_size"],
    learning_starts=recipe["learning_starts"],
    train_freq=steps_per_round,
    gradient_steps=round(steps_per_round * recipe["updates_per_step"]),
    target_update_interval=steps_per_target,
    tau=recipe["tau"],
    n_steps=recipe["n_step"],
    exploration_fraction=recipe["epsilon_decay_steps"] / options.steps,
    exploration_final_eps=recipe["epsilon_end"],
    policy_kwargs={"net_arch": recipe["hidden_sizes"]},
    seed=options.seed,
    device="cpu",
)
model.learn(options.steps, Checks())
