"""How sampling speed grows with the number of runners, with learning switched off.

python -m benchmarks.scaling simulated   # an env that sleeps 5 ms a step
python -m benchmarks.scaling lander pong # real envs: these need a core for each runner
"""

import sys
import time

from rlhf_ray import RLHFDQN, Config, RLHFDQNConfig
from rlhf_ray.cluster.start import ray_session

TASKS = {
    "simulated": {"env": "benchmarks.tasks:sleepy"},
    "lander": {"num_envs": 64, "steps_per_round": 4_096},
    "pong": {"env": "ALE/Pong-v5", "hidden_sizes": [512], "buffer_size": 20_000},
}
RUNNERS = (1, 8)
SECONDS = 4


def steps_per_second(task: str, runners: int) -> float:
    never = 10**9
    config = Config(
        **TASKS[task],
        feedback="none",
        steps=never,
        learning_starts=never,
        eval_interval=never,
        num_env_runners=runners,
    )
    algorithm = RLHFDQN(RLHFDQNConfig(config))
    progress = algorithm.loop.progress
    for _ in range(2):  # the first waits for the runners to start
        algorithm.train()
    started, first = time.perf_counter(), progress.env_steps
    while time.perf_counter() < started + SECONDS:
        algorithm.train()
    speed = (progress.env_steps - first) / (time.perf_counter() - started)
    algorithm.stop()
    return speed


def main(tasks: list[str]) -> None:
    print("| Env | Runners | Env steps/s | Times one runner |\n|---|---|---|---|")
    with ray_session(num_cpus=max(RUNNERS)):
        for task in tasks:
            speeds = {runners: steps_per_second(task, runners) for runners in RUNNERS}
            for runners, speed in speeds.items():
                print(
                    f"| {task} | {runners} | {speed:,.0f} | {speed / speeds[1]:.2f} |", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:] or ["simulated"])
