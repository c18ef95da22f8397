"""The main job as a whole process, one run at a time: python -m benchmarks.main_job [DEMOS...]"""

import sys

import numpy as np

from benchmarks.harness import run

SEEDS, FILE_SEEDS = range(10), range(5)


def main(sources: list[str]) -> None:
    print("| Demonstrations | Solved | Steps to solve | Steps in all | Seconds | Lowest score |")
    print("|---|---|---|---|---|---|")
    for source in sources:
        seeds = SEEDS if source == "novice" else FILE_SEEDS
        records = [run({"demos": source, "teacher": "oracle"}, seed) for seed in seeds]
        scores = [record.summary["score"] for record in records]
        cells = [
            source.rpartition("/")[2],
            f"{sum(score >= 200 for score in scores)} of {len(scores)}",
        ]
        for values in (
            [record.steps_to_solve for record in records],
            [record.summary["env_steps"] for record in records],
            [record.summary["process_seconds"] for record in records],
        ):
            cells.append(f"{np.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})")
        print(f"| {' | '.join(cells)} | {min(scores):.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["novice"])
