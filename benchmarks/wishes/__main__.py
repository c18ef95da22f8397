"""The gain on each wish, from random play (0) to the best that the trainer or a script does (1).

    python -m benchmarks.wishes                  the final table
    python -m benchmarks.wishes --development    for tuning: seeds from 1,000, and none set aside

It needs minigrid and flappy-bird-gymnasium. Every teacher is simulated.
"""

import argparse
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.harness import markdown, run_all
from benchmarks.wishes import development, set_aside
from benchmarks.wishes.suite import LANDER, WISHES, handed, random_merit, scripted_merit, taught
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.tables import TextTable

ARMS: dict[str, dict[str, Any]] = {
    "20 rankings": {},
    "Random ranks": {"teacher": "random"},
    "50 pairs": {"clips_per_query": 2, "max_queries": 50},  # as many clips as 20 rankings
    "`mistake`": {"teacher": "mistake"},
}


def scores(records: Sequence[RunResult]) -> np.ndarray:
    return np.array([record.summary["score"] for record in records])


def wish_row(name: str, arms: Sequence[str], seeds: range, changes: dict[str, Any]) -> list[str]:
    wish = WISHES[name]
    rows = {arm: (taught(wish) | changes | ARMS[arm], seeds) for arm in arms}
    records = run_all(rows | {"handed": (handed(wish), seeds)})
    floor = random_merit(wish)
    ceiling = max(float(np.median(scores(records["handed"]))), scripted_merit(wish))
    gains = [(scores(records[arm]) - floor) / (ceiling - floor) for arm in arms]
    marks = " (memory)" * wish.memory + " (set aside)" * (wish in set_aside.WISHES)
    cells = [f"{np.median(each):.2f} ({each.min():.2f})" for each in gains]
    return [name + marks, wish.kind, f"{floor:.0f} to {ceiling:.0f}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--wishes", nargs="+", choices=[*WISHES, "lander"], metavar="NAME")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", type=int, default=5, help="the lander gets twice as many")
    parser.add_argument("--set", type=json.loads, default={}, help="changed settings, as JSON")
    options = parser.parse_args()
    allowed = [wish.name for wish in development.WISHES] if options.development else [*WISHES]
    names = options.wishes or [*allowed, "lander"]
    if refused := set(names) - {*allowed, "lander"}:
        parser.error(f"{', '.join(sorted(refused))}: set aside for the final table")
    first = 1_000 if options.development else 0
    seeds = range(first, first + options.seeds)
    lines = [wish_row(name, options.arms, seeds, options.set) for name in names if name in WISHES]
    print(f"Median gain (lowest) on seeds {seeds[0]} to {seeds[-1]}.\n")
    print(markdown(TextTable("", "", ["Wish", "Kind", "Merit", *options.arms], lines)))
    if "lander" in names:
        seeds = range(first, first + 2 * options.seeds)
        returns = scores(run_all({"lander": (LANDER | options.set, seeds)})["lander"])
        print(
            f"\nThe lander, from `novice` and 6 rankings of how it ended: {sum(returns >= 200)} of "
            f"{len(seeds)} reach 200, and the median return is {np.median(returns):.0f}."
        )


if __name__ == "__main__":
    main()
