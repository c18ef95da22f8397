"""The gain on each wish, from random play (0) to the best that the trainer or a script does (1).

    python -m benchmarks.wishes                  the final table
    python -m benchmarks.wishes --development    for tuning: seeds from 1,000, and none set aside

It needs minigrid and flappy-bird-gymnasium. Every teacher is simulated.
"""

import argparse
import json
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from benchmarks.harness import markdown, run_all
from benchmarks.wishes import development, set_aside
from benchmarks.wishes.suite import LANDER, WISHES, handed, random_merit, scripted_merit, taught
from benchmarks.wishes.wish import Wish
from rlhf_ray import Run
from rlhf_ray.feedback.query import Query
from rlhf_ray.feedback.store import Store
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.tables import TextTable

MAIN = "20 rankings"
ARMS: dict[str, dict[str, Any]] = {
    MAIN: {},
    "Random ranks": {"teacher": "random"},
    "50 pairs": {"clips_per_query": 2, "max_queries": 50},  # as many clips as 20 rankings
    "`mistake`": {"teacher": "mistake"},
    "One careless of three": {"teacher": "oracle,random,oracle"},
}
GOOD_GAIN = 0.8
_ABOVE_THE_PICTURE = 1.55  # the lander's height


def figures(records: Sequence[RunResult], name: str) -> np.ndarray:
    return np.array([record.summary[name] for record in records])


def gains(wish: Wish, runs: dict[str, list[RunResult]]) -> dict[str, np.ndarray]:
    floor = random_merit(wish)
    ceiling = max(float(np.median(figures(runs["handed"], "score"))), scripted_merit(wish))
    return {arm: (figures(each, "score") - floor) / (ceiling - floor) for arm, each in runs.items()}


def teaching_queries(record: RunResult) -> list[Query]:
    with closing(Store(Run(record.path).feedback_path, read_only=True)) as store:
        queries = store.queries()
    return queries[: len(queries) - record.config.last_query_count()]


def shares_a_start(query: Query) -> bool:
    return len({clip.observations[0].tobytes() for clip in query.clips}) == 1


def print_wishes(names: Sequence[str], rows: dict[str, tuple[dict, range]]) -> None:
    """`rows` holds each arm's changes and seeds."""
    lines, by_arm = [], {arm: ([], []) for arm in rows}
    for wish in (WISHES[name] for name in names):
        jobs = {arm: (taught(wish) | changes, seeds) for arm, (changes, seeds) in rows.items()}
        runs = run_all(jobs | {"handed": (handed(wish), rows[MAIN][1])})
        found = gains(wish, runs)
        marks = " (memory)" * wish.memory + " (set aside)" * (wish in set_aside.WISHES)
        cells = [f"{np.median(found[arm]):.2f} ({found[arm].min():.2f})" for arm in rows]
        video = f"{figures(runs[MAIN], 'video_seconds').mean():,.0f}"
        lines.append([wish.name + marks, wish.kind, video, *cells])
        for arm, (records, all_gains) in by_arm.items():
            records += runs[arm]
            all_gains += found[arm].tolist()
    print(markdown(TextTable("", "", ["Wish", "Kind", "Seconds of video", *rows], lines)), "\n")
    lines = [arm_line(arm, records, np.array(each)) for arm, (records, each) in by_arm.items()]
    header = ["Arm", "Runs", "Median gain", "Seconds of video", "`taught`", "Not `taught`"]
    print(markdown(TextTable("", "", [*header, f"`taught`, of gains from {GOOD_GAIN}"], lines)))
    shared = [shares_a_start(q) for record in by_arm[MAIN][0] for q in teaching_queries(record)]
    print(f"\nQueries whose clips all share a start: {np.mean(shared):.0%}.")


def arm_line(arm: str, records: Sequence[RunResult], gains: np.ndarray) -> list[str]:
    verdicts = figures(records, "taught")
    of_good = verdicts[gains >= GOOD_GAIN].tolist()
    return [
        arm,
        str(len(records)),
        f"{np.median(gains):.2f}",
        f"{figures(records, 'video_seconds').mean():,.0f}",
        *(str(verdicts.tolist().count(verdict)) for verdict in (True, False)),
        f"{of_good.count(True)} of {len(of_good)}",
    ]


def print_lander(changes: dict[str, Any], seeds: range) -> None:
    records = run_all({"lander": (LANDER | changes, seeds)})["lander"]
    returns = figures(records, "score")
    first = [clip for r in records for query in teaching_queries(r)[:2] for clip in query.clips]
    unseen = sum(np.median(clip.observations[:, 1]) > _ABOVE_THE_PICTURE for clip in first)
    print(
        f"\nThe lander, from `novice` and 6 rankings of how it ended: {sum(returns >= 200)} of "
        f"{len(seeds)} reach 200, with a median of {np.median(returns):.0f} and "
        f"{figures(records, 'video_seconds').mean():.0f} seconds of video. Of the first two "
        f"queries' {len(first)} clips, {unseen} are mostly above the picture."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--wishes", nargs="+", choices=[*WISHES, "lander"], metavar="NAME")
    parser.add_argument("--arms", nargs="*", choices=list(ARMS)[1:], default=list(ARMS)[1:])
    parser.add_argument("--seeds", type=int, default=5, help="the lander gets twice as many")
    parser.add_argument("--other-seeds", type=int, default=3, help="for the arms after the first")
    parser.add_argument("--set", type=json.loads, default={}, help="changed settings, as JSON")
    options = parser.parse_args()
    allowed = [wish.name for wish in development.WISHES] if options.development else [*WISHES]
    names = options.wishes or [*allowed, "lander"]
    if refused := set(names) - {*allowed, "lander"}:
        parser.error(f"{', '.join(sorted(refused))}: set aside for the final table")
    first = 1_000 if options.development else 0
    counts = {MAIN: options.seeds} | dict.fromkeys(options.arms, options.other_seeds)
    rows = {arm: (options.set | ARMS[arm], range(first, first + n)) for arm, n in counts.items()}
    if wishes := [name for name in names if name in WISHES]:
        print(f"Median gain (lowest) on seeds from {first}.\n")
        print_wishes(wishes, rows)
    if "lander" in names:
        print_lander(options.set, range(first, first + 2 * options.seeds))


if __name__ == "__main__":
    main()
