"""Continuous control, from rewards and from rankings: python -m benchmarks.robots [PART...]

The defaults were tuned on Walker Walk and Reacher, with seeds from 1,000. It installs the peers
under benchmarks/.cache. `speed` needs a quiet machine. Every teacher is simulated.
"""

import argparse
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.against_peers import seconds_to_solve, spread
from benchmarks.peers import runs
from benchmarks.robot_tasks import PIXEL_WISH, backflip_share
from benchmarks.wishes.suite import random_merit, scripted_merit
from rlhf_ray import Config
from rlhf_ray.config.files import read_settings
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.report.measures import RunResult

FIVE, THREE = range(5), range(3)
# With the steps that SAC is given.
FINE_CONTROL = {"Pendulum-v1": 20_000, "LunarLanderContinuous-v3": 100_000, "Reacher-v5": 50_000}
WALKER = "dm_control/walker-walk-v0"
BODIES = (WALKER, "dm_control/cheetah-run-v0", "dm_control/quadruped-walk-v0")
ALONE = {"preset": "preferences", "teacher": "oracle"}
PAIRS = ALONE | {"max_queries": 100, "clips_per_query": 2, "clip_steps": 50}
EXTENSIONS: dict[str, dict[str, Any]] = {
    "The default": {},
    "`mlp`": {"reward_model": "mlp"},
    "`mlp` with RUNE": {"reward_model": "mlp", "rune": 0.05},
    "`mlp` with SURF": {"reward_model": "mlp", "surf": True},
    "`transformer`": {"reward_model": "transformer"},
}


def scores(records: Sequence[RunResult]) -> list[float]:
    return [record.summary["score"] for record in records]


def print_scores(rows: dict[str, tuple[dict[str, Any], range]]) -> None:
    for name, records in harness.run_all(rows).items():
        video = np.mean([record.summary["video_seconds"] for record in records])
        print(f"| {name} | {spread(scores(records))} | {video:.0f} s of video |")


def random_return(name: str) -> float:
    with closing(Env(Config(env=name))) as env:
        (actions := env.gym_env.action_space).seed(0)
        played = [play_episode(env, lambda _: actions.sample(), seed) for seed in range(100)]
    return float(np.mean([episode.total_reward for episode in played]))


def fine_control() -> None:
    rows = {name: ({"env": name, "feedback": "none"}, FIVE) for name in FINE_CONTROL}
    for name, records in harness.run_all(rows).items():
        floor = random_return(name)
        theirs = [runs.sac("sbx", name, seed, FINE_CONTROL[name])["score"] for seed in THREE]
        share = (np.median(scores(records)) - floor) / (np.median(theirs) - floor)
        cells = spread(scores(records), 1), spread(theirs, 1), f"{floor:.1f}", f"{share:.0%}"
        print(f"| {name} | {' | '.join(cells)} |")


def speed() -> None:
    """Seconds from the launch until a check of the greedy policy first averages 900."""
    settings = {"env": WALKER, "feedback": "none", "reward_threshold": 900}
    records = [harness.run(settings, seed) for seed in THREE]
    print(f"| rlhf-ray | {spread([seconds_to_solve(record) for record in records])} |")
    print(f"| rlhf-ray, to its exit | {spread([r.summary['process_seconds'] for r in records])} |")
    for peer in ("sbx", "stable_baselines3"):
        results = [runs.sac(peer, WALKER, seed, 500_000, threshold=900) for seed in THREE]
        print(f"| {peer} | {spread([r['seconds'] if r['solved'] else np.inf for r in results])} |")


def rankings() -> None:
    print_scores({name: (ALONE | {"env": name, "max_queries": 20}, THREE) for name in BODIES})


def pairs() -> None:
    print_scores({name: (PAIRS | {"env": name}, THREE) for name in BODIES})


def extensions() -> None:
    print_scores({k: (PAIRS | {"env": WALKER} | v, THREE) for k, v in EXTENSIONS.items()})


def backflip() -> None:
    settings = read_settings(harness.ROOT / "examples/backflip.yaml")
    records = harness.run_all({"backflip": (settings, FIVE)})["backflip"]
    print("Each seed's share of backflips:", [backflip_share(record) for record in records])


def pixels() -> None:
    settings = ALONE | {"env": "benchmarks.robot_tasks:seen_in_pixels", "reward_threshold": 1e9}
    records = harness.run_all({"pixels": (settings, THREE)})["pixels"]
    floor, ceiling = random_merit(PIXEL_WISH), scripted_merit(PIXEL_WISH)
    print("Gain:", spread([(score - floor) / (ceiling - floor) for score in scores(records)], 2))


PARTS: dict[str, Callable[[], None]] = {
    part.__name__: part
    for part in (fine_control, speed, rankings, pairs, extensions, backflip, pixels)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS), default=list(PARTS))
    for name in parser.parse_args().parts:
        print(f"\n## {name}\n", flush=True)
        PARTS[name]()


if __name__ == "__main__":
    main()
