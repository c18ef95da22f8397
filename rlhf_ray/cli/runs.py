"""Commands about one run."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rlhf_ray.cli.options import (
    MaxQueries,
    RayOptions,
    RunFolder,
    StepBudget,
    given,
    option,
)
from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.config.files import parse_assignments, read_settings
from rlhf_ray.errors import UserError

if TYPE_CHECKING:
    from rlhf_ray.storage.run_folder import Run


def train(
    env: Annotated[
        str | None, option("ID", "A Gymnasium id or module:factory. Default: LunarLander-v3.")
    ] = None,
    preset: Annotated[
        str | None,
        option("NAME", "preferences, budrys-online, budrys-pretrained or budrys-ranked."),
    ] = None,
    config: Annotated[Path | None, option("FILE", "Settings in YAML.")] = None,
    assignments: Annotated[
        list[str] | None, option("KEY=VALUE", "Any setting. May be repeated.", "--set")
    ] = None,
    demos: Annotated[
        str | None, option("PATH", "RLlib JSON or Parquet, minari:ID, or scripted: novice, expert.")
    ] = None,
    feedback: Annotated[
        str | None, option("KIND", "reward-model (default), bonus or none.")
    ] = None,
    teacher: Annotated[
        str | None,
        option(
            "NAME",
            "human (default), module:function, or simulations that take turns: "
            "oracle, stochastic, mistake, skip, equal, myopic, random.",
        ),
    ] = None,
    env_reward_weight: Annotated[
        float | None, option("W", "How much the env's own reward counts. Default: 1.")
    ] = None,
    max_queries: MaxQueries = None,
    steps: StepBudget = None,
    seed: Annotated[int | None, option("N", "Seeds every random choice. Default: 0.")] = None,
    instructions: Annotated[str | None, option("TEXT", "What labellers should prefer.")] = None,
    labels_from: Annotated[Path | None, option("RUN", "Start from that run's answers.")] = None,
    wait: Annotated[
        bool | None,
        typer.Option("--wait/--no-wait", help="Wait for answers (default).", show_default=False),
    ] = None,
    out: Annotated[
        Path | None, option("RUN", "The run folder. Default: a new one in runs/.")
    ] = None,
    *,
    ray: RayOptions,
    page: PageOptions,
) -> None:
    """Train an agent. Options win over --set, --set over --config, and that over --preset."""
    options = dict(locals())

    values = (read_settings(config) if config else {}) | parse_assignments(assignments or [])
    values |= given(**{k: v for k, v in options.items() if k in (*Config.model_fields, "preset")})
    settings = Config(**values | ray.settings)
    from rlhf_ray.api import runs

    _print_result(runs.train(settings, page=page, address=ray.address, storage=ray.storage))


def resume(
    run: RunFolder,
    steps: StepBudget = None,
    max_queries: MaxQueries = None,
    *,
    ray: RayOptions,
    page: PageOptions,
) -> None:
    """Go on from a run's last checkpoint, with any answers given since."""
    from rlhf_ray.api import runs

    changes = given(steps=steps, max_queries=max_queries) | ray.settings
    _print_result(runs.resume(run, page=page, address=ray.address, storage=ray.storage, **changes))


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


def _print_result(run: "Run") -> None:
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
    if (report := run.path / "report.html").exists():
        print(f"Report: {report}")


def export(
    run: RunFolder,
    onnx: Annotated[Path | None, option("FILE", "Write the policy here, as ONNX.")] = None,
    labels: Annotated[
        Path | None, option("FILE", "Write the answers here, as .jsonl or .csv.")
    ] = None,
) -> None:
    """Write a run's policy or its answers to a file."""
    from rlhf_ray.storage.mirror import readable
    from rlhf_ray.storage.run_folder import Run

    if not (onnx or labels):
        raise UserError("Say what to export: --onnx FILE or --labels FILE.")
    if onnx and onnx.suffix.lower() != ".onnx":
        raise UserError(f"Give {onnx} a name that ends in .onnx.")
    with readable(run) as folder:
        if labels:
            from rlhf_ray.feedback.export import export_labels

            print(f"Wrote {export_labels(Run.open(folder), labels)} answers to {labels}.")
        if onnx:
            from rlhf_ray.dqn.onnx_export import export_onnx
            from rlhf_ray.dqn.policy import load_policy

            export_onnx(load_policy(folder), onnx)
            print(f"Wrote the policy to {onnx}.")
