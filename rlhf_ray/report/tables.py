"""The report's tables, as text."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from rlhf_ray.report.measures import Record
from rlhf_ray.report.statistics import Comparison, Estimate, compare, summarise

Methods = Mapping[str, Sequence[Record]]

# Runs that differ only in these are the same method.
_INCIDENTAL = {"seed", "out", "device", "num_env_runners", "checkpoint_seconds", "instructions"}


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def group_by_settings(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Each method is named by the settings in which the methods differ."""
    settings = [record.config.model_dump(mode="json", exclude=_INCIDENTAL) for record in records]
    varying = [name for name in settings[0] if any(s[name] != settings[0][name] for s in settings)]
    methods = defaultdict(list)
    for record, values in zip(records, settings, strict=True):
        methods[", ".join(f"{k}={values[k]}" for k in varying) or record.config.env].append(record)
    return dict(methods)


def spelled(estimate: Estimate, form: str = ",.0f") -> str:
    value = format(estimate.value, form)
    if estimate.low == estimate.high:
        return value
    return f"{value} ({estimate.low:{form}} to {estimate.high:{form}})"


def _values(records: Sequence[Record], figure: str) -> np.ndarray:
    return np.array([record.figures()[figure] for record in records])


def _censored(records: Sequence[Record], figure: str) -> np.ndarray:
    """A run that never got there counts at its budget, or just past it, so that it ranks last."""
    budgets = np.array([record.config.steps for record in records])
    return np.minimum(_values(records, figure), budgets + 1e-3)


def _steps_cell(records: Sequence[Record], figure: str) -> str:
    reached = int(np.isfinite(_values(records, figure)).sum())
    if not reached:
        return "not reached"
    text = spelled(summarise(_censored(records, figure)))
    return text if reached == len(records) else f"{text}; {reached} of {len(records)} reached it"


def results_table(methods: Methods) -> Table:
    rows = []
    for name, records in methods.items():
        scores = [score for score in _values(records, "final_return") if not math.isnan(score)]
        rows.append(
            [
                name,
                str(len(records)),
                spelled(summarise(scores), ",.1f") if scores else "unfinished",
                f"{_values(records, 'queries_answered').mean():.1f}",
                f"{_values(records, 'labeller_minutes').mean():.1f}",
                f"{_values(records, 'wall_seconds').mean():,.0f}",
            ]
        )
    header = ["Method", "Runs", "Final return", "Labels", "Labeller minutes", "Seconds"]
    note = (
        "The return is the delivered policy's on fresh episodes: the interquartile mean over runs, "
        "with its 95% bootstrap interval. The other columns are means per run."
    )
    return Table("Results", note, header, rows)


def steps_table(methods: Methods) -> Table:
    thresholds = {r.summary["reward_threshold"] for records in methods.values() for r in records}
    only = thresholds.pop() if len(thresholds) == 1 else None
    goal = "the threshold" if only is None else f"{only:g}"
    columns = {
        "Greedy, to 0": "greedy_steps_to_0",
        f"Greedy, to {goal} (solved)": "steps_to_solve",
        "Training, to 0": "training_steps_to_0",
        f"Training, to {goal}": "training_steps_to_threshold",
    }
    rows = [[name, *(_steps_cell(rs, f) for f in columns.values())] for name, rs in methods.items()]
    note = (
        "Interquartile means with 95% intervals. A run that never got there counts at its budget. "
        "The training return has exploration on and is smoothed by 0.97, so it is a harder line "
        "than the greedy return: don't compare one with the other."
    )
    return Table("Env steps", note, ["Method", *columns], rows)


def offline_table(methods: Methods) -> Table:
    rows = []
    for name, records in methods.items():
        by_phase = defaultdict(list)
        for phase, change in (pair for record in records for pair in record.offline_changes):
            by_phase[phase].append(change)
        for phase, changes in sorted(by_phase.items()):
            label = f"after intervention {phase}" if phase else "pretraining"
            falls = f"{sum(change < 0 for change in changes)} of {len(changes)}"
            rows.append([name, label, spelled(summarise(changes), "+,.1f"), falls])
    note = "The greedy return after the phase less that before it, on the same few seeds."
    return Table("Offline phases", note, ["Method", "Phase", "Change in return", "Fell in"], rows)


def comparison_table(methods: Methods) -> Table:
    rows = []
    for (name_a, a), (name_b, b) in combinations(methods.items(), 2):
        if any(math.isfinite(record.steps_to_solve) for record in (*a, *b)):
            steps_a, steps_b = _censored(a, "steps_to_solve"), _censored(b, "steps_to_solve")
            result = compare(-steps_a, -steps_b)
            rows.append(
                _comparison_row(
                    name_a, name_b, "steps to solve", result, spelled(result.ratio, ".2f")
                )
            )
        scores_a, scores_b = (v[~np.isnan(v)] for v in (_values(x, "final_return") for x in (a, b)))
        if len(scores_a) and len(scores_b):
            rows.append(
                _comparison_row(name_a, name_b, "final return", compare(scores_a, scores_b), "")
            )
    header = ["A", "B", "Measure", "Chance that A is better", "A / B", "Verdict"]
    note = (
        "The chance is the probability of improvement: that a run of A beats a run of B. A verdict "
        "needs its interval clear of 0.5, and a Mann-Whitney test at 5%."
    )
    return Table("Comparisons", note, header, rows)


def _comparison_row(a: str, b: str, measure: str, result: Comparison, ratio: str) -> list[str]:
    verdict = "these seeds can't tell them apart"
    if result.is_clear:
        verdict = f"{a if result.chance_higher.value > 0.5 else b} is better"
    return [a, b, measure, spelled(result.chance_higher, ".2f"), ratio, verdict]
