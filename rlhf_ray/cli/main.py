"""The `rlhf-ray` command."""

import sys

import typer

from rlhf_ray.cli import data, people, runs
from rlhf_ray.errors import UserError

app = typer.Typer(
    help="Teach a Gymnasium agent with demonstrations and people's rankings, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(runs.train)
app.command()(runs.resume)
app.command("eval")(runs.evaluate)
for command in (people.record, people.label, people.invite, people.export):
    app.command()(command)
app.add_typer(data.app, name="data")


def main() -> None:
    try:
        sys.exit(app(standalone_mode=False))
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except typer.TyperException as error:
        if message := " ".join(error.format_message().split()):
            print(f"Error: {message} See --help.", file=sys.stderr)
        sys.exit(2)
