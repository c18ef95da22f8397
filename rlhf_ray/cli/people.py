"""The commands for working with people: label, view, invite and record."""

import shlex
import signal
from pathlib import Path
from typing import Annotated, Literal

import typer

from rlhf_ray.cli.options import PublicUrl, option
from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.config.files import parse_assignments
from rlhf_ray.errors import UserError, say

MAX_NEW_QUERIES = 10_000

LocalRun = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.", show_default=False)]


def label(
    run: LocalRun,
    new_queries: Annotated[int, option("N", "Make more queries, with the saved policy.")] = 0,
    answers_per_query: Annotated[
        str | None,
        option("N|everyone", "People for each query. Default: the run's."),
    ] = None,
    *,
    page: PageOptions,
) -> None:
    """Collect answers without training, until Ctrl-C. `resume` learns from them."""
    from rlhf_ray.api.labelling import collect_answers
    from rlhf_ray.storage.run_folder import Run

    if not 0 <= new_queries <= MAX_NEW_QUERIES:
        raise UserError(f"--new-queries can't be {new_queries}: give 0 to {MAX_NEW_QUERIES:,}.")
    needed = None if answers_per_query is None else _answers_per_query(answers_per_query)
    _stop_cleanly_on_signals()
    answers = collect_answers(Run.open(run), page, new_queries, needed)
    print(f"New answers: {answers}. To learn from them: rlhf-ray resume {shlex.quote(str(run))}")


def view(run: LocalRun, *, page: PageOptions) -> None:
    """Open the owner's view of a run that isn't training, until Ctrl-C."""
    from rlhf_ray.api.labelling import show_run
    from rlhf_ray.storage.run_folder import Run

    _stop_cleanly_on_signals()
    show_run(Run.open(run), page)


def invite(
    run: LocalRun,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="Their answers' author.", show_default=False),
    ] = None,
    shared: Annotated[bool, option("", "A link for anyone, in place of NAME.", "--shared")] = False,
    owner: Annotated[bool, option("", "The owner's link, in place of NAME.", "--owner")] = False,
    revoke: Annotated[
        bool, typer.Option("--revoke", help="End this person's links. Their answers stay.")
    ] = False,
    public_url: PublicUrl = None,
) -> None:
    """Print a new link to a run's page, or revoke one."""
    from rlhf_ray.storage.run_folder import Run
    from rlhf_ray.web.access import invitations
    from rlhf_ray.web.access.tokens import OWNER, SHARED

    if (name is not None) + shared + owner != 1:
        raise UserError("Say whose link it is: give one of NAME, --shared and --owner.")
    person = SHARED if shared else OWNER
    if revoke:
        invitations.revoke(Run.open(run), name := person.name if name is None else name)
        say(f"The links of {name} no longer work.")
    else:
        print(invitations.invite(Run.open(run), person if name is None else name, public_url))


def record(
    out: Annotated[
        Path,
        option("PATH", "A folder or a .json file, which episodes are added to."),
    ],
    env: Annotated[str, option("ID", "An id, or module:factory.")] = "LunarLander-v3",
    speed: Annotated[float, option("X", "Slow the game to this share of its frame rate.")] = 1.0,
    keys: Annotated[
        str | None,
        option("MAP", "Keys for action numbers (left=1,none=0) or dimensions (left=0:-1)."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set env_kwargs or max_episode_steps."),
    ] = None,
    *,
    page: PageOptions,
) -> None:
    """Play in the browser and save demonstrations, until Ctrl-C."""
    from rlhf_ray.api.recording import record_demonstrations

    # A weight of 0 lets in envs that give no reward.
    config = Config(env=env, env_reward_weight=0).replace(**parse_assignments(settings or ()))
    _stop_cleanly_on_signals()
    saved, has_reward = record_demonstrations(config, out, page, speed, keys)
    print(f"Episodes in {out}: {saved.episodes} ({saved.steps:,} steps).")
    if saved.episodes:
        command = ["rlhf-ray", "train", "--env", config.env, "--demos", str(out)]
        command += [] if has_reward else ["--preset", "preferences"]
        command += [word for setting in settings or () for word in ("--set", setting)]
        print(f"To learn from them: {shlex.join(command)}")


def _stop_cleanly_on_signals() -> None:
    """SIGTERM acts as Ctrl-C, and Ctrl-C's signal works in a shell's background job too."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def _answers_per_query(text: str) -> int | Literal["everyone"]:
    if text == "everyone":
        return "everyone"
    if text.isdecimal() and len(text) < 7 and int(text) > 0:
        return int(text)
    raise UserError(f"--answers-per-query can't be {text!r}: give a number above 0, or everyone.")
