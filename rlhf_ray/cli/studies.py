"""Commands that compare runs."""

from pathlib import Path
from typing import Annotated

import typer

from rlhf_ray.cli.options import RayOptions, option
from rlhf_ray.config.config import PageOptions
from rlhf_ray.config.files import parse_assignments


def tune(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The search, in YAML.")],
    out: Annotated[
        Path | None, option("DIR", "Its folder. Default: runs/ and the file's name.")
    ] = None,
    assignments: Annotated[
        list[str] | None, option("KEY=VALUE", "A key of the file, or any setting.", "--set")
    ] = None,
    *,
    ray: RayOptions,
    page: PageOptions,
) -> None:
    """Search settings with Ray Tune. Run again, it goes on where it stopped."""
    from rlhf_ray.report.page import read_search, search_methods
    from rlhf_ray.report.tables import comparison_table
    from rlhf_ray.tuning import search

    changes = parse_assignments(assignments or []) | ray.settings
    folder = search.tune(
        file, out=out, changes=changes, page=page, address=ray.address, storage=ray.storage
    ).path
    results = read_search(folder)
    best, objective = results["candidates"][0], results["objective"]
    print(f"Winner: {best['name']} ({objective} {best['objective']:,.1f} in the search)")
    for each in results["confirmation"]:
        print(
            f"On {len(each['runs'])} fresh seeds, the {each['name']}: "
            f"{objective} {each['objective']:,.1f}"
        )
    if results["confirmation"]:
        for _, _, measure, *_, verdict in comparison_table(search_methods(folder, results)).rows:
            print(f"By {measure}: {verdict}.")
    print(f"Settings: {folder / 'best.yaml'}\nReport:   {folder / 'report.html'}")


def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs, or one search.")],
    out: Annotated[Path | None, option("FILE", "The HTML file. Default: report.html.")] = None,
) -> None:
    """Compare runs in one HTML file, with the figures as CSV beside it."""
    from rlhf_ray.report.page import write_report

    written = write_report(runs, out)
    print(f"Report:  {written.html}\nFigures: {written.csv}")
