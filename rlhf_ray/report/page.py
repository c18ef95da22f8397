"""One self-contained HTML file about some runs or a search, and its figures as CSV."""

import csv
import io
import json
import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from rlhf_ray.errors import UserError, say
from rlhf_ray.feedback.export import inert
from rlhf_ray.feedback.verdict import in_words
from rlhf_ray.report import plots, sources, tables
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.media import embedded_media
from rlhf_ray.report.methods import MOST_SETTINGS_IN_A_NAME, Methods, group_by_settings, short_names
from rlhf_ray.report.outputs import DEFAULT_NAME, ReportFiles
from rlhf_ray.report.reward_facts import reward_tables
from rlhf_ray.storage.mirror import readable
from rlhf_ray.storage.run_folder import SEARCH_RESULTS, Run, check_version

SEARCH_FORMAT_VERSION = 1
_MOST_CANDIDATES_SHOWN = 6
_MOST_METHODS = 40


def write_report(
    locations: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str] | None = None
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
            runs = [RunResult.read(folder, os.fspath(each)) for folder, each in given.items()]
            methods = group_by_settings(runs)
            counted = {record.path for records in methods.values() for record in records}
            if left_out := [run.location for run in runs if run.path not in counted]:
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
        names = _candidate_names(methods, search) if search else short_names(methods)
        html = _render(dict(zip(names, methods.values(), strict=True)), search, repeats)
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
        c["name"]: [RunResult.read(folder / run, run) for run in c["runs"]]
        for c in shown
        if c["runs"]
    }
    if not methods:
        raise UserError(f"{folder} has no finished run yet: run its `rlhf-ray tune` command again.")
    return methods


def _candidate_names(methods: Methods, search: dict[str, Any]) -> list[str]:
    """Those with many settings go by their place in the table of candidates."""
    numbered = {
        each["name"]: f"candidate {place}"
        for place, each in enumerate(search["candidates"], 1)
        if len(each["settings"]) > MOST_SETTINGS_IN_A_NAME
    }
    return [numbered.get(name, name) for name in methods]


def _render(methods: Methods, search: dict[str, Any] | None, repeats: str) -> str:
    runs = [record for records in methods.values() for record in records]
    is_alone = len(runs) == 1
    shown = [*(make(methods) for make in tables.MAKERS), sources.labellers_table(runs)]
    moot = ["Method"] * is_alone + ["Runs", "Fell in"] * (not tables.has_several_runs(methods))
    context: dict[str, Any] = {
        "envs": sorted({record.config.env for record in runs}),
        "repeats": repeats,
        "curves": plots.learning_curves(methods),
        "has_bands": tables.has_several_runs(methods),
        "has_queries": any(record.asked_at for record in runs),
        "has_threshold": plots.shared_threshold(runs) is not None,
        **embedded_media(next(iter(methods.values()))),
    }
    if is_alone:
        context["verdict"] = in_words(runs[0].summary, runs[0].location)
        context["reward_tables"] = reward_tables(runs[0])
    else:
        context["verdicts"] = tables.verdict_table(methods).without()
        context["colours"] = {name: plots.colour_of(number) for number, name in enumerate(methods)}
        shown.append(sources.methods_table(methods))
    if search:
        scored = [each for each in search["candidates"] if each["objective"] is not None]
        context["is_confirmation"] = bool(search["confirmation"])
        context["candidates"] = sources.candidates_table(search).without()
        if scored and scored[0]["settings"]:
            context["objectives"] = plots.objective_against_settings(scored, search["objective"])
    context["tables"] = [table.without(*moot) for table in shown if table.rows]
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return jinja2.Environment(autoescape=True).from_string(template).render(context)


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
