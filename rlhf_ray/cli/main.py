"""The `rlhf-ray` command."""

import atexit
import gc
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from rlhf_ray.cli import data, export, people, runs, studies
from rlhf_ray.errors import Interrupted, UserError

app = typer.Typer(
    help="Teach a Gymnasium agent with demonstrations and people's rankings, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _saying_how_to_go_on(command: Callable[..., None]) -> Callable[..., None]:
    """Typer exits with 130 on Ctrl-C, but says nothing."""

    @wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except Interrupted as interruption:
            print(interruption, file=sys.stderr)
            raise

    return run


app.command()(_saying_how_to_go_on(runs.train))
app.command()(_saying_how_to_go_on(runs.resume))
app.command("eval")(runs.evaluate)
app.command()(_saying_how_to_go_on(studies.tune))
for command in (people.record, people.label, people.invite, studies.report, export.export):
    app.command()(command)
app.add_typer(data.app, name="data")


def main() -> None:
    atexit.register(gc.freeze)  # or Python spends a second collecting torch and Ray as it exits
    try:
        sys.exit(app(standalone_mode=False))
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except typer.TyperException as error:
        if message := " ".join(error.format_message().split()):
            print(f"Error: {message} See --help.", file=sys.stderr)
        sys.exit(2)
