"""Commands that train and score."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlhf_ray.cli.page_options import Host, Port, PublicUrl, Share

if TYPE_CHECKING:
    from rlhf_ray.run_folder import Run


def option(metavar: str, text: str, *names: str, panel: str | None = None) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, show_default=False, rich_help_panel=panel
    )


RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its mirror's URI.")]
Steps = Annotated[str | None, option("N", "The budget in env steps.")]
MaxQueries = Annotated[int | None, option("N", "The budget in rankings.")]
Runners = Annotated[
    int | None, option("N", "Rollout workers. Default: to fit the machine.", panel="Ray")
]
LearnerCount = Annotated[int | None, option("N", "Data-parallel learner processes.", panel="Ray")]
Address = Annotated[
    str | None, option("ADDRESS", "Join a cluster: auto, or HOST:PORT.", "--address", panel="Ray")
]
Storage = Annotated[
    str | None, option("URI", "Mirror the results there, as s3://BUCKET/NAME.", panel="Ray")
]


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
        str | None, option("KIND", "none, bonus (default) or reward-model.")
    ] = None,
    teacher: Annotated[
        str | None,
        option(
            "NAME",
            "human (default), module:function, or a simulation: "
            "oracle, stochastic, mistake, skip, equal, myopic, random.",
        ),
    ] = None,
    env_reward_weight: Annotated[
        float | None, option("W", "How much the env's own reward counts. Default: 1.")
    ] = None,
    max_queries: MaxQueries = None,
    steps: Steps = None,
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
    address: Address = None,
    num_env_runners: Runners = None,
    num_learners: LearnerCount = None,
    storage: Storage = None,
    host: Host = "127.0.0.1",
    port: Port = None,
    share: Share = False,
    public_url: PublicUrl = None,
) -> None:
    """Train an agent. Options win over --set, --set over --config, and that over --preset."""
    options = dict(locals())
    from rlhf_ray.config import Config, PageOptions
    from rlhf_ray.config_file import parse_assignments, read_settings

    values = (read_settings(config) if config else {}) | parse_assignments(assignments or [])
    values |= given({k: v for k, v in options.items() if k in Config.model_fields or k == "preset"})
    settings = Config(**values)
    page = PageOptions(host=host, port=port, share=share, public_url=public_url)
    from rlhf_ray import api

    _print_result(api.train(settings, page=page, address=address, storage=storage))


def resume(
    run: RunFolder,
    steps: Steps = None,
    max_queries: MaxQueries = None,
    address: Address = None,
    num_env_runners: Runners = None,
    num_learners: LearnerCount = None,
    storage: Storage = None,
    host: Host = "127.0.0.1",
    port: Port = None,
    share: Share = False,
    public_url: PublicUrl = None,
) -> None:
    """Go on from a run's last checkpoint, with any answers given since."""
    from rlhf_ray import api
    from rlhf_ray.config import PageOptions

    changes = given(
        {
            "steps": steps,
            "max_queries": max_queries,
            "num_env_runners": num_env_runners,
            "num_learners": num_learners,
        }
    )
    page = PageOptions(host=host, port=port, share=share, public_url=public_url)
    _print_result(api.resume(run, page=page, address=address, storage=storage, **changes))


def evaluate(
    run: RunFolder,
    episodes: Annotated[int, typer.Option(metavar="N", help="How many to play.")] = 100,
    seed: Annotated[int, typer.Option(metavar="N", help="Picks the episodes.")] = 0,
    video: Annotated[Path | None, option("FILE", "Write the first episode as MP4 or GIF.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each return.")] = False,
) -> None:
    """Score a run's policy on fresh episodes."""
    from rlhf_ray import evaluation

    result = evaluation.evaluate(run, episodes=episodes, seed=seed, video=video)
    if as_json:
        print(json.dumps(result))
        return
    interval = (
        " (95% interval {:.1f} to {:.1f})".format(*result["interval"]) if episodes > 1 else ""
    )
    print(f"Mean return {result['mean_return']:.1f}{interval} over {episodes:,} episodes")
    if video:
        print(f"Video: {video}")


def given(options: dict[str, Any]) -> dict[str, Any]:
    from rlhf_ray.config_file import parse_assignments

    given = {name: value for name, value in options.items() if value is not None}
    return given | parse_assignments([f"steps={given['steps']}"] if "steps" in given else [])


def _print_result(run: "Run") -> None:
    summary = run.summary
    steps = f"{summary['env_steps']:,} env steps and {summary['wall_seconds']:.0f} s"
    solved = summary["steps_to_solve"]
    print(f"Finished after {steps}." + (f" First solved at {solved:,} steps." if solved else ""))
    score = f"{summary['score']:.1f} (standard error {summary['score_standard_error']:.1f})"
    threshold = summary["reward_threshold"]
    goal = "" if threshold is None else f"; the env counts {threshold:g} as solved"
    if not run.config.uses_env_reward:
        goal = ", by the env's own reward, which it didn't learn from"
    print(f"Score:  {score} over {summary['score_episodes']} fresh episodes{goal}")
    if summary["learned_return"] is not None:
        accuracy = summary["held_out_accuracy"]
        held_out = "" if accuracy is None else f", held-out accuracy {accuracy:.0%}"
        print(
            f"Reward: learned from {summary['queries_answered']} answered queries; "
            f"learned return {summary['learned_return']:.1f}{held_out}"
        )
    print(f"Policy: {run.policy_path}")
    if run.video_path.exists():
        print(f"Video:  {run.video_path}")
    print(f"Report: {run.path / 'report.html'}")
