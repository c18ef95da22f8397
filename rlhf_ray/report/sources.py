"""The tables of where a report's figures came from: runs, labellers and candidates."""

from collections.abc import Sequence
from typing import Any

from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.methods import Methods, differences
from rlhf_ray.report.tables import TextTable


def methods_table(methods: Methods) -> TextTable:
    settings = differences([records[0] for records in methods.values()])
    rows = [
        [name, ", ".join(record.location for record in records), ", ".join(own)]
        for (name, records), own in zip(methods.items(), settings, strict=True)
    ]
    note = "Runs that differ only in their seed are one method."
    return TextTable("Methods", note, ["Method", "Folders", "Settings that differ"], rows)


def labellers_table(runs: Sequence[RunResult]) -> TextTable:
    """People, and in the report of one run a simulated team too."""
    is_alone = len(runs) == 1
    rows = [
        [
            each.name + " (left out)" * each.left_out,
            "" if is_alone else run.location,
            str(each.answers),
            str(each.cant_tell),
            _cell(each.median_seconds, ".1f"),
            _cell(each.agreement, ".0%"),
            _cell(run.summary.get("trust", {}).get(each.name), ".0%"),
        ]
        for run in runs
        if _had_people(run) or (is_alone and len(run.labellers) > 1)
        for each in run.labellers
    ]
    header = ["Labeller", "Run", "Answers", "Can't tell", "Median seconds", "Agreement", "Trust"]
    notes = {
        "Agreement": "Agreement is with others who ranked the same clips. Guessing gives 50%.",
        "Trust": "Trust is how much their answers weigh in the reward model.",
    }
    shown = [text for title, text in notes.items() if any(r[header.index(title)] for r in rows)]
    return TextTable("Labellers", " ".join(shown), header, rows)


def _had_people(run: RunResult) -> bool:
    """`label` brings people to a simulation's run, and only they take time."""
    return run.config.asks_people or any(each.total_seconds for each in run.labellers)


def candidates_table(search: dict[str, Any]) -> TextTable:
    rows = [
        [
            f"{place}. {each['name']}",
            _cell(each["objective"], ",.1f"),
            str(len(each["runs"])),
            each["error"] or ("" if each["is_complete"] else "stopped early"),
        ]
        for place, each in enumerate(search["candidates"], 1)
    ]
    note = "Best first, by the mean over seeds. The best of many scores is partly luck."
    header = ["Candidate", search["objective"].replace("_", " ").capitalize(), "Seeds", "Note"]
    return TextTable("Candidates", note, header, rows)


def _cell(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)
