"""The report's tables, as text."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from rlhf_ray.feedback.verdict import TAUGHT_WORDS
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.methods import Methods
from rlhf_ray.report.statistics import (
    Bounds,
    Comparison,
    Estimate,
    compare,
    compare_sooner,
    ratio,
    summarise,
    summarise_bounds,
)


@dataclass(frozen=True)
class TextTable:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def without(self, *titles: str) -> TextTable:
        """Those columns go, and so do any that are empty."""
        kept = [
            column
            for column, title in enumerate(self.header)
            if title not in titles and any(row[column] for row in self.rows)
        ]
        header, *rows = ([row[column] for column in kept] for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows)


def spelled(estimate: Estimate, form: str = ",.0f") -> str:
    value, at_most = format(estimate.value, form), format(estimate.at_most, form)
    if value != at_most:
        if math.isinf(estimate.at_most):
            return f"over {value}" if estimate.value else "unknown"
        return f"between {value} and {at_most}" if estimate.value else f"at most {at_most}"
    low, high = format(estimate.low, form), format(estimate.high, form)
    if low == high:
        return value
    return f"{value} ({low} or more)" if math.isinf(estimate.high) else f"{value} ({low} to {high})"


def _values(records: Sequence[RunResult], figure: str) -> np.ndarray:
    return np.array([record.figures()[figure] for record in records], float)


def _steps(records: Sequence[RunResult], figure: str) -> Bounds:
    """A run that never got there would have taken more steps than it had, perhaps for ever."""
    steps, watched = _values(records, figure), [record.steps_watched for record in records]
    return Bounds(np.where(np.isinf(steps), watched, steps), steps)


def _final_returns(records: Sequence[RunResult]) -> Bounds:
    """An unfinished run's may be anything."""
    scores = _values(records, "final_return")
    return Bounds(np.nan_to_num(scores, nan=-math.inf), np.nan_to_num(scores, nan=math.inf))


def _steps_cell(records: Sequence[RunResult], figure: str) -> str:
    steps = _steps(records, figure)
    reached = int(np.isfinite(steps.most).sum())
    if not reached:
        watched = dict.fromkeys(f"{each:,.0f}" for each in (steps.least.min(), steps.least.max()))
        return f"not reached in {' to '.join(watched)}"
    text = spelled(summarise_bounds(steps))
    return text if reached == len(records) else f"{text}; {reached} of {len(records)} reached it"


def _final_return_cell(records: Sequence[RunResult]) -> str:
    if not any(record.has_env_reward for record in records):
        return "no env reward"
    scores = [score for score in _values(records, "final_return") if not math.isnan(score)]
    if not scores:
        return "unfinished"
    text = spelled(summarise(scores), ",.1f")
    return text + f"; {len(scores)} of {len(records)} finished" * (len(scores) < len(records))


_COSTS = {
    "Seconds of video": ("video_seconds", ",.0f"),
    "Labeller minutes": ("labeller_minutes", ".1f"),
    "Seconds": ("wall_seconds", ",.0f"),
}


def _mean_cell(records: Sequence[RunResult], figure: str, form: str) -> str:
    known = [value for value in _values(records, figure) if not math.isnan(value)]
    return format(np.mean(known), form) if known else ""


def _queries_cell(records: Sequence[RunResult]) -> str:
    return _mean_cell(records, "queries_answered", ",.1f" if len(records) > 1 else ",.0f")


def has_several_runs(methods: Methods) -> bool:
    """Otherwise there are no means or intervals to speak of."""
    return any(len(records) > 1 for records in methods.values())


def verdict_table(methods: Methods) -> TextTable:
    rows = []
    for name, records in methods.items():
        if not any(record.summary.get("rankings_fitted") for record in records):
            continue
        verdicts = [record.summary.get("taught") for record in records]
        tally = (
            f"{word}: {verdicts.count(v)}" for v, word in TAUGHT_WORDS.items() if v in verdicts
        )
        row = [name, ", ".join(tally) if len(records) > 1 else TAUGHT_WORDS[verdicts[0]]]
        for figure in ("held_out_accuracy", "preferred_to_earlier"):
            known = [share for r in records if (share := r.summary.get(figure)) is not None]
            row.append(f"{np.mean(known):.0%}" if known else "")
        rows.append([*row, _mean_cell(records, "teacher_score", ".4g")])
    header = ["Method", "Taught", "Fresh answers predicted", "Preferred, blind", "Teacher's score"]
    note = (
        "Guessing predicts 50% of the pairs in fresh answers. The last queries set the delivered "
        "policy against earlier ones, unnamed."
    ) + " The figures are means per run." * has_several_runs(methods)
    return TextTable("Did it work?", note, header, rows)


def results_table(methods: Methods) -> TextTable:
    rows = []
    for name, records in methods.items():
        means = [_mean_cell(records, figure, form) for figure, form in _COSTS.values()]
        rows.append(
            [name, str(len(records)), _final_return_cell(records), _queries_cell(records), *means]
        )
    header = ["Method", "Runs", "Final return", "Queries", *_COSTS]
    note = (
        "The return is the delivered policy's on fresh episodes: the interquartile mean over runs, "
        "with its 95% bootstrap interval. The other columns are means per run."
    )
    if not has_several_runs(methods):
        note = "The return is the delivered policy's, on fresh episodes."
    return TextTable("Results", note, header, rows)


def steps_table(methods: Methods) -> TextTable:
    thresholds = {r.summary["reward_threshold"] for records in methods.values() for r in records}
    only = thresholds.pop() if len(thresholds) == 1 else None
    goal = "the threshold" if only is None else f"{only:g}"
    columns = {
        "Greedy, to 0": "greedy_steps_to_0",
        f"Greedy, to {goal} (solved)": "steps_to_solve",
        "Training, to 0": "training_steps_to_0",
        f"Training, to {goal}": "training_steps_to_threshold",
    }
    everything = [record for records in methods.values() for record in records]
    envs_from_below = {record.config.env for record in everything if record.climbs_through_zero}
    if not envs_from_below:
        columns = {title: name for title, name in columns.items() if not name.endswith("_to_0")}

    def cell(records: Sequence[RunResult], figure: str) -> str:
        is_moot = figure.endswith("_to_0") and records[0].config.env not in envs_from_below
        return "" if is_moot else _steps_cell(records, figure)

    rows = [
        [name, *(cell(records, figure) for figure in columns.values())]
        for name, records in methods.items()
        if any(r.has_env_reward and r.summary["reward_threshold"] is not None for r in records)
    ]
    note = has_several_runs(methods) * (
        "Interquartile means with 95% intervals. A run that stopped before it got there shows only "
        "that it needed more steps than it had: where that matters, the figure is a bound. "
    ) + (
        "The training return has exploration on and is smoothed by 0.97, so it is a harder line "
        "than the greedy return: don't compare one with the other."
    )
    return TextTable("Env steps", note, ["Method", *columns], rows)


def offline_table(methods: Methods) -> TextTable:
    rows = []
    for name, records in methods.items():
        by_phase = defaultdict(list)
        for phase, change in (
            pair for r in records if r.has_env_reward for pair in r.offline_changes
        ):
            by_phase[phase].append(change)
        for phase, changes in sorted(by_phase.items()):
            label = f"after intervention {phase}" if phase else "pretraining"
            falls = f"{sum(change < 0 for change in changes)} of {len(changes)}"
            rows.append([name, label, spelled(summarise(changes), "+,.1f"), falls])
    note = "The greedy return after the phase less that before it, on the same few seeds."
    return TextTable(
        "Offline phases", note, ["Method", "Phase", "Change in return", "Fell in"], rows
    )


def comparison_table(methods: Methods) -> TextTable:
    rows = []
    for (name_a, a), (name_b, b) in combinations(methods.items(), 2):
        if any(math.isfinite(record.steps_to_solve) for record in (*a, *b)):
            steps = _steps(a, "steps_to_solve"), _steps(b, "steps_to_solve")
            result, share = compare_sooner(*steps), spelled(ratio(*steps), ".2f")
            rows.append(_comparison_row(name_a, name_b, "steps to solve", result, share))
        if all(any(r.is_finished and r.has_env_reward for r in records) for records in (a, b)):
            result = compare(_final_returns(a), _final_returns(b))
            rows.append(_comparison_row(name_a, name_b, "final return", result, ""))
        scores = [_values(records, "teacher_score") for records in (a, b)]
        if (
            np.isfinite(np.concatenate(scores)).all()
            and len({r.config.teacher for r in (*a, *b)}) == 1
        ):
            result = compare(*(Bounds(each, each) for each in scores))
            rows.append(_comparison_row(name_a, name_b, "teacher's score", result, ""))
    header = ["A", "B", "Measure", "Chance that A is better", "A / B", "Verdict"]
    note = (
        "The chance is the probability of improvement: that a run of A beats a run of B. A verdict "
        "needs its interval clear of 0.5, and a Mann-Whitney test at 5%, however the runs that "
        "stopped early would have ended. Runs that were still unsolved when all had stopped tie."
    )
    return TextTable("Comparisons", note, header, rows if has_several_runs(methods) else [])


def _comparison_row(a: str, b: str, measure: str, result: Comparison, share: str) -> list[str]:
    chance = result.chance_higher
    if result.is_clear:
        verdict = f"{a if chance.value > 0.5 else b} is better"
    elif chance.value == chance.at_most:
        verdict = "these seeds can't tell them apart"
    else:
        verdict = "these seeds can't tell them apart, and some runs stopped too soon to compare"
    is_open = (chance.value, chance.at_most) == (0, 1)
    return [a, b, measure, "unknown" if is_open else spelled(chance, ".2f"), share, verdict]


MAKERS = (results_table, steps_table, comparison_table, offline_table)
