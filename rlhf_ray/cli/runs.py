"""Commands about one run."""

import json
import shlex
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlhf_ray.cli.options import (
    Instructions,
    MaxQueries,
    NewGoal,
    RayOptions,
    RunFolder,
    StepBudget,
    TeacherName,
    given,
    option,
)
from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.errors import UserError

if TYPE_CHECKING:
    from rlhf_ray.storage.run_folder import Run


_amend = partial(option, panel="The owner's changes")


def train(*, values: dict[str, Any], ray: RayOptions, page: PageOptions) -> None:
    """Train an agent. Options win over --set, --set over --config, and that over --preset."""
    settings = Config(**values | ray.settings)
    from rlhf_ray.api import runs

    _print_result(runs.train(settings, page=page, **ray.place))


def teach(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="To go on with.", show_default=False)
    ] = None,
    new_goal: NewGoal = False,
    *,
    values: dict[str, Any],
    ray: RayOptions,
    page: PageOptions,
) -> None:
    """Rank clips and watch the agent improve, until you are content. It needs no budget."""
    from rlhf_ray.api import runs

    values |= ray.settings
    if run is None and new_goal:
        raise UserError("--new-goal is for a run that goes on: give its folder.")
    if run is not None and "preset" in values:
        raise UserError("A preset is for a new run: drop it, and change settings with --set.")
    if run is None:
        _print_result(runs.teach(Config(**values), page=page, **ray.place))
    else:
        _print_result(runs.teach(run, page=page, new_goal=new_goal, **ray.place, **values))


def resume(
    run: RunFolder,
    steps: StepBudget = None,
    max_queries: MaxQueries = None,
    teacher: TeacherName = None,
    instructions: Instructions = None,
    new_goal: NewGoal = False,
    leave_out: Annotated[
        list[str] | None, _amend("NAME[@QUERY]", "Don't learn from a labeller, or one answer.")
    ] = None,
    put_back: Annotated[list[str] | None, _amend("NAME[@QUERY]", "Undo --leave-out.")] = None,
    erase: Annotated[
        list[str] | None, _amend("NAME", "Erase a labeller's name and answers for good.")
    ] = None,
    finish: Annotated[bool, _amend("", "Deliver the best policy so far.", "--finish")] = False,
    go_back: Annotated[int | None, _amend("N", "Deliver the Nth delivered policy again.")] = None,
    *,
    ray: RayOptions,
    page: PageOptions,
) -> None:
    """Go on from a run's last checkpoint, with any answers given since."""
    options = {name: value for name, value in locals().items() if name not in ("run", "ray")}
    from rlhf_ray.api import runs

    _print_result(runs.resume(run, **given(**options), **ray.place, **ray.settings))


def evaluate(
    run: RunFolder,
    episodes: Annotated[int, typer.Option(metavar="N", help="How many to play.")] = 100,
    seed: Annotated[int, typer.Option(metavar="N", help="Picks the episodes.")] = 0,
    video: Annotated[Path | None, option("FILE", "Write the first episode as MP4 or GIF.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each return.")] = False,
) -> None:
    """Score a run's policy on fresh episodes."""
    from rlhf_ray.api import evaluation

    result = evaluation.evaluate(run, episodes=episodes, seed=seed, video=video)
    if as_json:
        print(json.dumps(result))
        return
    span = " (95% interval {:.1f} to {:.1f})".format(*result["interval"]) if episodes > 1 else ""
    if result["verdict"]:
        print(*result["verdict"], sep="\n        ")
    if any(result["returns"]) or not result["verdict"]:
        print(f"Mean return {result['mean_return']:.1f}{span} over {episodes:,} episodes")
    if video:
        print(f"Video: {video}")


def _print_result(run: Run) -> None:
    summary = run.summary
    steps = f"{summary['env_steps']:,} env steps and {summary['wall_seconds']:.0f} s"
    solved = summary["steps_to_solve"]
    print(f"Finished after {steps}." + (f" First solved at {solved:,} steps." if solved else ""))
    from rlhf_ray.feedback.verdict import in_words

    verdict, threshold = in_words(summary, str(run.path)), summary["reward_threshold"]
    score = f"{summary['score']:.1f} (standard error {summary['score_standard_error']:.1f})"
    score = f"Score:  {score} over {summary['score_episodes']} fresh episodes"
    if run.config.uses_env_reward:
        print(score + ("" if threshold is None else f"; the env counts {threshold:g} as solved"))
    if verdict:
        print(*verdict, sep="\n        ")
    elif run.config.feedback == "reward-model" and summary["queries_answered"]:
        print("Taught: nothing, as the answers added nothing to the env's own reward.")
    if not run.config.uses_env_reward and (summary["score"] or summary["score_standard_error"]):
        print(f"{score}, by the env's own reward, which it didn't learn from")
    print(f"Policy: {run.policy_path}")
    if run.video_path.exists():
        print(f"Video:  {run.video_path}")
    if run.report_path.exists():
        print(f"Report: {run.report_path}")
    if run.config.asks_people:
        print(f"To open the owner's view again: rlhf-ray view {shlex.quote(str(run.path))}")
    if run.config.open_ended:
        print(f"To teach it more: rlhf-ray teach {shlex.quote(str(run.path))}")
