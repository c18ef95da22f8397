"""The product beside its peers on LunarLander, each in turn: python -m benchmarks.against_peers

It installs the peers under benchmarks/.cache, and takes about an hour on two cores.
"""

import math
import time
from collections.abc import Sequence

import numpy as np

from benchmarks import harness
from benchmarks.peers import runs
from benchmarks.peers.trial import CHECK_INTERVAL, RECIPES
from rlhf_ray import RLHFDQN, Config, RLHFDQNConfig
from rlhf_ray.cluster.start import ray_session
from rlhf_ray.report.measures import RunResult

SEEDS, PEER_SEEDS = range(10), range(5)
RECIPE_NAMES = {"zoo": "RL Zoo's", "ours": "ours"}
PLAIN_DQN = {
    "feedback": "none",
    "double": False,
    "dueling": False,
    "layer_norm": False,
    "action_gap": 0,
    "random_action_steps": 1,
    "epsilon_spread": 1,
    "stop_when_solved": False,
}
EQUAL_WORK = PLAIN_DQN | RECIPES["zoo"]
UNCHECKED = {"eval_interval": 10**9, "eval_episodes": 2}


def seconds_to_solve(record: RunResult) -> float:
    step = record.summary["steps_to_solve"]
    checks = harness.logged_times(record, "eval/return")
    return next((seconds for at, _, seconds in checks if at == step), math.inf)


def spread(values: Sequence[float], digits: int = 0) -> str:
    def text(value: float) -> str:
        return f"{value:,.{digits}f}" if math.isfinite(value) else "never"

    return f"{text(np.median(values))} ({text(min(values))} to {text(max(values))})"


def time_to_solved(settings: dict, peers: Sequence[str]) -> None:
    records = [harness.run(settings, seed) for seed in SEEDS]
    ours = [seconds_to_solve(record) for record in records]
    steps = [record.summary["steps_to_solve"] or math.inf for record in records]
    print("\n| | Settings | Threads | Solved | Env steps | Seconds | Ratio |\n" + "|---" * 7 + "|")
    solved = f"{np.isfinite(ours).sum()} of {len(ours)}"
    print(f"| rlhf-ray | ours | | {solved} | {spread(steps)} | {spread(ours, 1)} | |")
    for peer in peers:
        for recipe, name in RECIPE_NAMES.items():
            threads, results = solve(peer, recipe)
            seconds = [each["seconds"] if each["solved"] else math.inf for each in results]
            steps = [each["env_steps"] if each["solved"] else math.inf for each in results]
            ratio = f"{np.median(seconds) / np.median(ours):.1f}"
            if math.isinf(np.median(seconds)):  # it would have needed longer than it was given
                ratio = f"over {np.median([r['seconds'] for r in results]) / np.median(ours):.1f}"
            print(
                f"| {peer} | {name} | {threads} | {np.isfinite(seconds).sum()} of {len(seconds)} "
                f"| {spread(steps)} | {spread(seconds)} | {ratio} |"
            )
    print(f"\nTo the end of our process: {spread([r.summary['process_seconds'] for r in records])}")
    print(f"Our lowest score: {min(record.summary['score'] for record in records):.0f}")
    first_updates = [
        next(at for _, updates, at in harness.logged_times(record, "learner/updates") if updates)
        for record in records
    ]
    print(f"To our first logged update: {spread(first_updates, 1)}")


def solve(peer: str, recipe: str) -> tuple[int, list[dict]]:
    threads = runs.best_threads(peer, "online-rate", recipe)
    return threads, [runs.run(peer, "solve", recipe, threads, seed) for seed in PEER_SEEDS]


def steady_rate(settings: dict) -> float:
    """Updates a second, which here are env steps too, from the second logged point to the last."""
    rates = []
    for seed in range(3):
        _, first, *_, last = harness.logged_times(harness.run(settings, seed), "learner/updates")
        rates.append((last[1] - first[1]) / (last[2] - first[2]))
    return float(np.median(rates))


def offline_rate() -> float:
    settings = {"demos": "novice", "offline_loss": "td", "pretrain_updates": 10**6}
    with ray_session():
        algorithm = RLHFDQN(RLHFDQNConfig(Config(**EQUAL_WORK | settings)))
        points = [(algorithm.train()["updates"], time.perf_counter()) for _ in range(15)]
        algorithm.stop()
    (first, started), (last, ended) = points[4], points[-1]
    return (last - first) / (ended - started)


def equal_work() -> None:
    def row(measure: str, peer: str, ours: float, theirs: float) -> None:
        print(f"| {measure} | {peer} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.2f} |")

    print("\n| Measure | Peer | Theirs | Ours | Ratio |\n" + "|---" * 5 + "|")
    ours = steady_rate(EQUAL_WORK | UNCHECKED | {"steps": 12_000})
    for peer in ("RLlib", "Stable-Baselines3", "SBX"):
        row("Env steps/s, steady", peer, ours, runs.best_rate(peer, "online-rate"))
    whole = harness.run(EQUAL_WORK | {"steps": 100_000, "eval_interval": CHECK_INTERVAL}, 0).summary
    for peer in ("Stable-Baselines3", "SBX"):
        results = solve(peer, "zoo")[1]
        theirs = sum(r["env_steps"] for r in results) / sum(r["seconds"] for r in results)
        ours = whole["env_steps"] / whole["process_seconds"]
        row("Env steps/s, whole process", peer, ours, theirs)
    row("Offline updates/s", "d3rlpy", offline_rate(), runs.best_rate("d3rlpy", "offline-rate"))


def main() -> None:
    time_to_solved({"feedback": "none"}, ["Stable-Baselines3", "SBX"])
    time_to_solved({"feedback": "none", "demos": "novice"}, ["d3rlpy"])
    equal_work()
    print(f"\nA bare start: {spread([runs.bare_start_seconds() for _ in range(5)], 1)}")


if __name__ == "__main__":
    main()
