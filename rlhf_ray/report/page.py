"""One self-contained HTML file about some runs or a search, and its figures as CSV."""

import base64
import csv
import io
import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from rlhf_ray.errors import UserError, say
from rlhf_ray.feedback.export import inert
from rlhf_ray.feedback.verdict import in_words
from rlhf_ray.report import plots, tables
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.methods import Methods, differences, group_by_settings
from rlhf_ray.report.outputs import DEFAULT_NAME, ReportFiles
from rlhf_ray.report.tables import TextTable
from rlhf_ray.storage.mirror import readable
from rlhf_ray.storage.run_folder import SEARCH_RESULTS, Run, check_version

SEARCH_FORMAT_VERSION = 1
_MOST_CANDIDATES_SHOWN = 6
_MOST_METHODS = 40


def write_report(
    locations: Sequence["str | os.PathLike[str]"], out: "str | os.PathLike[str] | None" = None
) -> ReportFiles:
    """`locations` are runs or one search, as folders or mirrors. The CSV goes beside `out`."""
    outputs, repeats = ReportFiles.at(out), ""
    with ExitStack() as stack:
        given = {Run.open(stack.enter_context(readable(each))).path: each for each in locations}
        searches = [folder for folder in given if (folder / SEARCH_RESULTS).exists()]
        if searches and len(given) > 1:
            raise UserError(f"{searches[0]} is a search: report it on its own.")
        search = read_search(searches[0]) if searches else None
        if search:
            methods = search_methods(searches[0], search)
        else:
            methods = group_by_settings([RunResult.read(folder) for folder in given])
            counted = {record.path for records in methods.values() for record in records}
            if left_out := [os.fspath(given[folder]) for folder in given if folder not in counted]:
                repeats = (
                    "Left out, as each repeats the settings and seed of a run that is counted: "
                    f"{', '.join(left_out)}."
                )
                say(repeats)
        if len(methods) > _MOST_METHODS:
            raise UserError(
                f"These runs are {len(methods)} methods, and a report takes {_MOST_METHODS}: "
                "give fewer."
            )
        places = {folder: os.fspath(location) for folder, location in given.items()}
        html = _render(methods, search, repeats, places)
    outputs.write(html, _figures_csv(methods))
    return outputs


def write_own_report(run: Run) -> None:
    """In the run's folder. Its results stand even if this can't be written."""
    try:
        write_report([run.path], run.path / DEFAULT_NAME)
    except UserError as error:
        say(f"No report: {error}")


def read_search(folder: Path) -> dict[str, Any]:
    search = json.loads((folder / SEARCH_RESULTS).read_bytes())
    check_version(search["version"], SEARCH_FORMAT_VERSION, folder / SEARCH_RESULTS)
    return search


def search_methods(folder: Path, search: dict[str, Any]) -> dict[str, list[RunResult]]:
    """The rerun on fresh seeds if there was one, since a best-of-many score flatters."""
    shown = search["confirmation"] or search["candidates"][:_MOST_CANDIDATES_SHOWN]
    methods = {
        c["name"]: [RunResult.read(folder / run) for run in c["runs"]] for c in shown if c["runs"]
    }
    if not methods:
        raise UserError(f"{folder} has no finished run yet: run its `rlhf-ray tune` command again.")
    return methods


def _render(
    methods: Methods, search: dict[str, Any] | None, repeats: str, places: Mapping[Path, str]
) -> str:
    only, *others = (record for records in methods.values() for record in records)
    shown = [make(methods) for make in tables.MAKERS]
    if not others:
        shown.append(tables.labellers_table(only))
    elif not search:
        shown.append(_runs_table(methods, places))
    context: dict[str, Any] = {
        "verdict": [] if others else in_words(only.summary, "RUN"),
        "verdicts": tables.verdict_table(methods),
        "envs": sorted({record.config.env for records in methods.values() for record in records}),
        "curves": plots.learning_curves(methods),
        "colours": {name: plots.colour_of(number) for number, name in enumerate(methods)},
        "has_others": bool(others),
        "has_bands": tables.has_several_runs(methods),
        "has_queries": any(record.asked_at for record in (only, *others)),
        "tables": [table for table in shown if table.rows],
        "repeats": repeats,
        "is_confirmation": bool(search and search["confirmation"]),
    }
    if search:
        scored = [each for each in search["candidates"] if each["objective"] is not None]
        context["candidates"] = _candidates_table(search)
        if scored and scored[0]["settings"]:
            context["objectives"] = plots.objective_against_settings(scored, search["objective"])
    # Of the first method's runs, the first that has one: not the best, which would flatter.
    for name, file, kind in (
        ("video", "policy.mp4", "video/mp4"),
        ("reward", "learned_reward.png", "image/png"),
    ):
        paths = (record.path / file for record in next(iter(methods.values())))
        if path := next(filter(Path.exists, paths), None):
            context[name] = _embedded(path.read_bytes(), kind)
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return jinja2.Environment(autoescape=True).from_string(template).render(context)


def _runs_table(methods: Methods, places: Mapping[Path, str]) -> TextTable:
    settings = differences([records[0] for records in methods.values()])
    rows = [
        [name, ", ".join(places[record.path] for record in records), ", ".join(own)]
        for (name, records), own in zip(methods.items(), settings, strict=True)
    ]
    note = "Runs that differ only in their seed are one method."
    return TextTable("Methods", note, ["Method", "Folders", "Settings that differ"], rows)


def _candidates_table(search: dict[str, Any]) -> TextTable:
    rows = [
        [
            each["name"],
            "" if each["objective"] is None else f"{each['objective']:,.1f}",
            str(len(each["runs"])),
            each["error"] or ("" if each["is_complete"] else "stopped early"),
        ]
        for each in search["candidates"]
    ]
    note = "Best first, by the mean over seeds. The best of many scores is partly luck."
    return TextTable(
        "Candidates", note, ["Candidate", search["objective"].replace("_", " "), "Seeds", ""], rows
    )


def _embedded(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _figures_csv(methods: Methods) -> str:
    """A row for each run. A level that was never reached is left empty."""
    rows = [
        {"method": inert(name), "seed": record.config.seed}
        | {k: round(v, 3) if math.isfinite(v) else "" for k, v in record.figures().items()}
        | {f"offline_change_{phase}": round(change, 3) for phase, change in record.offline_changes}
        for name, records in methods.items()
        for record in records
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
