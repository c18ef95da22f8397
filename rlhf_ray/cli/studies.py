"""Commands that compare runs."""

from pathlib import Path
from typing import Annotated

import typer

from rlhf_ray.cli.page_options import Host, Port, PublicUrl, Share
from rlhf_ray.cli.runs import Address, LearnerCount, Runners, Storage, given, option


def tune(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The search, in YAML.")],
    out: Annotated[
        Path | None, option("DIR", "Its folder. Default: runs/ and the file's name.")
    ] = None,
    assignments: Annotated[
        list[str] | None, option("KEY=VALUE", "A key of the file, or any setting.", "--set")
    ] = None,
    address: Address = None,
    num_env_runners: Runners = None,
    num_learners: LearnerCount = None,
    storage: Storage = None,
    host: Host = "127.0.0.1",
    port: Port = None,
    share: Share = False,
    public_url: PublicUrl = None,
) -> None:
    """Search settings with Ray Tune. Run again, it goes on where it stopped."""
    from rlhf_ray.config import PageOptions
    from rlhf_ray.config_file import parse_assignments
    from rlhf_ray.report.page import read_search, search_methods
    from rlhf_ray.report.tables import comparison_table
    from rlhf_ray.tuning import search

    changes = parse_assignments(assignments or [])
    changes |= given({"num_env_runners": num_env_runners, "num_learners": num_learners})
    page = PageOptions(host=host, port=port, share=share, public_url=public_url)
    folder = search.tune(
        file, out=out, changes=changes, page=page, address=address, storage=storage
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
