"""The `rlhf-ray` command."""

import atexit
import gc
import sys

import typer

from rlhf_ray.cli import data, export, people, runs, studies
from rlhf_ray.cli.options import with_option_groups
from rlhf_ray.errors import UserError, say

app = typer.Typer(
    help="Teach a Gymnasium agent with demonstrations and people's rankings, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


for command in (
    *(runs.teach, runs.train, runs.resume, people.view, runs.evaluate, studies.tune),
    *(people.record, people.label, people.invite, studies.report, export.export),
):
    app.command("eval" if command is runs.evaluate else None)(with_option_groups(command))
app.add_typer(data.app, name="data")


def _skip_the_last_collection() -> None:
    """It spends a second on torch and Ray. Without it Triton prints pages about leaks."""
    if not sys.modules.get("triton"):
        gc.freeze()


def main() -> None:
    atexit.register(_skip_the_last_collection)
    try:
        sys.exit(app(standalone_mode=False))
    except UserError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except typer.TyperException as error:
        if message := " ".join(error.format_message().split()):
            say(f"Error: {message} See --help.")
        sys.exit(2)
