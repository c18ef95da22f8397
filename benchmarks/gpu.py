"""Speed on a GPU, beside Stable-Baselines3 with the same network, batch and updates per step.

    pip install stable-baselines3 && python -m benchmarks.gpu [lander|pong]

Both sides are timed in steady state, in processes of their own, one after the other.

`python -m benchmarks.gpu scores` trains Pong from its reward and from a simulated teacher's
rankings. The two runs share the card, and need 16 cores.
"""

import json
import subprocess
import sys
import time
from typing import Any

from benchmarks import harness
from benchmarks.against_peers import PLAIN_DQN
from rlhf_ray import Config
from rlhf_ray.envs.build import Env

STEADY_DQN = PLAIN_DQN | {
    "n_step": 1,
    "tau": 1,
    "epsilon_start": 0.1,
    "epsilon_end": 0.1,
    "eval_interval": 10**9,
    "steps": 10**9,
}
TASKS = {
    "lander": {  # RL Zoo's settings
        "hidden_sizes": [256, 256],
        "batch_size": 128,
        "updates_per_step": 1,
        "target_update_interval": 250,
        "learning_rate": 6.3e-4,
        "buffer_size": 50_000,
    },
    "pong": {  # Mnih et al. (2015)
        "env": "ALE/Pong-v5",
        "hidden_sizes": [512],
        "batch_size": 32,
        "updates_per_step": 0.25,
        "target_update_interval": 250,
        "learning_rate": 1e-4,
        "buffer_size": 100_000,
    },
}
WARM_UP_STEPS = 2_000
SECONDS = 8
# Fewer and larger rounds, updates and checks than the defaults for images, to save time.
PONG = {
    "env": "ALE/Pong-v5",
    "device": "cuda",
    "steps": 600_000,
    "num_env_runners": 7,
    "num_envs": 28,
    "steps_per_round": 1_792,
    "batch_size": 128,
    "updates_per_step": 0.125,
    "buffer_size": 200_000,
    "learning_starts": 30_000,
    "eval_interval": 150_000,
    "eval_episodes": 16,
    "offline_probe_episodes": 0,
    "checkpoint_seconds": 3_600,
}
PONG_RANKINGS = {
    "preset": "preferences",
    "teacher": "oracle",
    "clip_steps": 25,
    "max_queries": 200,
    "first_intervention": 30_000,
    "interventions": 25,
    "intervention_gap_growth": 1.08,
}
PONG_RUNS = {"Its reward": PONG | {"feedback": "none"}, "Rankings": PONG | PONG_RANKINGS}


def ours(config: Config) -> float:
    from rlhf_ray import RLHFDQN, RLHFDQNConfig

    algorithm = RLHFDQN(RLHFDQNConfig(config))
    progress = algorithm.loop.progress
    while progress.env_steps < 2 * WARM_UP_STEPS:
        algorithm.train()
    started, first = time.perf_counter(), progress.env_steps
    while time.perf_counter() < started + SECONDS:
        algorithm.train()
    return (progress.env_steps - first) / (time.perf_counter() - started)


def stable_baselines(config: Config, envs: int) -> float:
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    torch.set_num_threads(1)
    is_image = Env(config).spaces.is_image
    vector: Any = SubprocVecEnv if envs > 1 and is_image else DummyVecEnv
    every = max(1, 4 // envs)
    model = DQN(
        "CnnPolicy" if is_image else "MlpPolicy",
        vector([lambda: Env(config).gym_env] * envs),
        learning_rate=config.learning_rate,
        buffer_size=config.buffer_size,
        learning_starts=config.learning_starts,
        batch_size=config.batch_size,
        train_freq=every,
        gradient_steps=round(every * envs * config.updates_per_step),
        target_update_interval=round(config.target_update_interval / config.updates_per_step),
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        policy_kwargs={} if is_image else {"net_arch": list(config.hidden_sizes)},
        device=config.device,
    )
    model.learn(WARM_UP_STEPS)
    started, first = time.perf_counter(), model.num_timesteps
    model.learn(
        10**9, lambda *_: time.perf_counter() < started + SECONDS, reset_num_timesteps=False
    )
    return (model.num_timesteps - first) / (time.perf_counter() - started)


def measure(task: str, side: str, envs: int, device: str) -> float:
    command = [sys.executable, "-m", "benchmarks.gpu", "--one", task, side, str(envs), device]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
    )


def scores() -> None:
    print("| From | Env steps | Seconds | Score | Standard error |\n|---|---|---|---|---|")
    rows = {name: (settings, [0]) for name, settings in PONG_RUNS.items()}
    for name, (record,) in harness.run_all(rows).items():
        cells = "{env_steps:,} | {wall_seconds:.0f} | {score:.1f} | {score_standard_error:.1f}"
        print(f"| {name} | {cells.format(**record.summary)} |")


def main(arguments: list[str]) -> None:
    if arguments == ["scores"]:
        scores()
        return
    if arguments[:1] == ["--one"]:
        _, task, side, envs, device = arguments
        config = Config(**STEADY_DQN | TASKS[task], device=device)
        print(ours(config) if side == "ours" else stable_baselines(config, int(envs)))
        return
    print("| Task | Trainer | Env steps/s | Updates/s | Ours over it |\n|---|---|---|---|---|")
    for task in arguments or TASKS:
        ratio, own = TASKS[task]["updates_per_step"], measure(task, "ours", 8, "cuda")
        print(f"| {task} | rlhf-ray | {own:,.0f} | {own * ratio:,.0f} | |", flush=True)
        for envs in (1, 8):
            peer = measure(task, "peer", envs, "cuda")
            cells = f"{peer:,.0f} | {peer * ratio:,.0f} | {own / peer:.1f}x"
            print(f"| {task} | Stable-Baselines3, {envs} env | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
