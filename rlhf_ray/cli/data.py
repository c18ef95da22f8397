"""Commands for demonstration files."""

import json
import math
from typing import Annotated

import typer

from rlhf_ray.cli.options import option
from rlhf_ray.config.config import Config
from rlhf_ray.errors import UserError

app = typer.Typer(help="Look at and convert demonstrations.", no_args_is_help=True)
ColumnNames = Annotated[
    list[str] | None, option("ROLE=NAME,...", "Columns with unusual names, as in obs=x,y.")
]


@app.command()
def info(
    path: Annotated[str, typer.Argument(help="A file, folder or glob, or minari:ID.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    column: ColumnNames = None,
) -> None:
    """Count the episodes, steps, returns and actions."""
    from rlhf_ray.data.demonstrations import describe_episodes
    from rlhf_ray.data.formats.reading import read_episodes

    facts = describe_episodes(read_episodes(path, names=_names(column), needs_rewards=False))
    if as_json:
        print(json.dumps(facts))
        return
    print(f"Episodes:      {facts['episodes']:,} ({facts['unfinished']:,} unfinished)")
    print(f"Steps:         {facts['steps']:,}")
    print(f"Total reward:  {facts['total_reward']:,.2f}")
    print(f"Returns:       {', '.join(f'{k} {v:,.1f}' for k, v in facts['returns'].items())}")
    print(f"Observations:  shape {tuple(facts['observation_shape'])}")
    if counts := facts["action_counts"]:
        print(f"Actions:       {', '.join(f'{k}: {v:,}' for k, v in counts.items())}")


@app.command()
def convert(
    source: Annotated[str, typer.Argument(help="A file, folder or glob, or minari:ID.")],
    dest: Annotated[str, typer.Argument(help="A new .json file, or minari:ID.")],
    env: Annotated[
        str | None,
        option("ID", "Its time limit tells which `dones` are time-outs."),
    ] = None,
    time_limit: Annotated[
        list[str] | None,
        option(
            "N|none", "The recording's own limit, if not the env's: `dones` there are time-outs."
        ),
    ] = None,
    column: ColumnNames = None,
) -> None:
    """Write demonstrations as RLlib JSON or as a Minari dataset."""
    from rlhf_ray.data import demonstrations
    from rlhf_ray.envs.build import Env

    limits = [_time_limit(text) for text in time_limit or ()]
    made = Env(Config(env=env)) if env else None
    episodes = demonstrations.convert(source, dest, made, limits, _names(column))
    print(f"Wrote {len(episodes):,} episodes ({sum(map(len, episodes)):,} steps) to {dest}.")


def _names(assignments: list[str] | None) -> dict[str, list[str]]:
    pairs = [each.partition("=") for each in assignments or ()]
    if not all(role and names for role, _, names in pairs):
        raise UserError("--column takes what it holds and its names, as in obs=x,y or actions=key.")
    return {role: [name.strip() for name in names.split(",")] for role, _, names in pairs}


def _time_limit(text: str) -> float:
    if text.lower() == "none":
        return math.inf
    if text.isdecimal() and float(text) > 0:
        return float(text)
    raise UserError(f"--time-limit can't be {text!r}: give a number of steps above 0, or none.")
