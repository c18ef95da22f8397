"""The default learner on other envs, with the simulated oracle: python -m benchmarks.other_envs"""

import numpy as np

from benchmarks.harness import run_all

ENVS = {
    "CartPole-v1": {},
    "Acrobot-v1": {},
    "MountainCar-v0": {},
    "Taxi-v3": {"reward_threshold": 7.5},  # its own, 8, is above the optimum
    "LunarLander-v3": {},
}


def main() -> None:
    rows = {env: ({"env": env, "teacher": "oracle"} | more, range(5)) for env, more in ENVS.items()}
    print("| Env | Threshold | Solved | Env steps to solve | Delivered policies' returns |")
    print("|---|---|---|---|---|")
    for env, records in run_all(rows).items():
        threshold = records[0].summary["reward_threshold"]
        scores = sorted(record.summary["score"] for record in records)
        steps = np.median([record.steps_to_solve for record in records])
        solved = f"{sum(score >= threshold for score in scores)} of {len(scores)}"
        print(
            f"| {env} | {threshold:g} | {solved} | {steps:,.0f} | {scores[0]:.1f} to "
            f"{scores[-1]:.1f} |"
        )


if __name__ == "__main__":
    main()
