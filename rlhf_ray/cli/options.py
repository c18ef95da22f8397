"""The options that several commands have."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.config.files import parse_assignments, read_settings
from rlhf_ray.errors import Interrupted, say


def option(metavar: str, text: str, *names: str, panel: str | None = None) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, show_default=False, rich_help_panel=panel
    )


RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its mirror's URI.")]
StepBudget = Annotated[str | None, option("N", "The budget in env steps.")]
MaxQueries = Annotated[int | None, option("N", "The goal's budget in rankings.")]
Instructions = Annotated[str | None, option("TEXT", "What labellers should prefer.")]
TeacherName = Annotated[
    str | None,
    option(
        "NAME",
        "human (default), module:function, or simulations that take turns: "
        "oracle, stochastic, mistake, skip, equal, myopic, random.",
    ),
]
NewGoal = Annotated[
    bool, option("", "Earlier answers stay stored, and stop teaching.", "--new-goal")
]
_ray, _page = partial(option, panel="Ray"), partial(option, panel="The page")
PublicUrl = Annotated[str | None, _page("URL", "Your own HTTPS proxy to the page, for the links.")]


def setting_options(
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
        str | None, option("PATH", "Files, minari:ID, a run to play, or scripted: novice, expert.")
    ] = None,
    feedback: Annotated[
        str | None, option("KIND", "reward-model (default), bonus or none.")
    ] = None,
    teacher: TeacherName = None,
    env_reward_weight: Annotated[
        float | None, option("W", "How much the env's own reward counts. Default: 1.")
    ] = None,
    max_queries: MaxQueries = None,
    steps: StepBudget = None,
    seed: Annotated[int | None, option("N", "Seeds every random choice. Default: 0.")] = None,
    instructions: Instructions = None,
    labels_from: Annotated[
        list[Path] | None, option("RUN|DATASET", "Start from its answers. May be repeated.")
    ] = None,
    policy_from: Annotated[Path | None, option("RUN", "Start from that run's policy.")] = None,
    wait: Annotated[
        bool | None,
        typer.Option("--wait/--no-wait", help="Wait for answers (default).", show_default=False),
    ] = None,
    out: Annotated[
        Path | None, option("RUN", "The run folder. Default: a new one in runs/.")
    ] = None,
) -> dict[str, Any]:
    """Options win over --set, and --set over --config."""
    options = dict(locals())
    values = (read_settings(config) if config else {}) | parse_assignments(assignments or [])
    names = (*Config.model_fields, "preset")
    return values | given(**{name: value for name, value in options.items() if name in names})


class RayOptions(NamedTuple):
    address: Annotated[str | None, _ray("auto|HOST:PORT", "Join a cluster.")] = None
    num_env_runners: Annotated[int | None, _ray("N", "Rollout workers. Default: to fit.")] = None
    num_learners: Annotated[int | None, _ray("N", "Data-parallel learner processes.")] = None
    storage: Annotated[str | None, _ray("URI", "Mirror the results, as to s3://BUCKET/NAME.")] = (
        None
    )

    @property
    def settings(self) -> dict[str, Any]:
        return given(num_env_runners=self.num_env_runners, num_learners=self.num_learners)

    @property
    def place(self) -> dict[str, Any]:
        return {"address": self.address, "storage": self.storage}


def page_options(
    host: Annotated[str | None, _page("IP", "Default: loopback. 0.0.0.0: your network.")] = None,
    port: Annotated[int | None, _page("N", "Default: the run's last one, or a free one.")] = None,
    share: Annotated[bool, _page("", "Open Gradio's public tunnel.", "--share")] = False,
    public_url: PublicUrl = None,
) -> PageOptions:
    return PageOptions(**given(host=host, port=port, share=share, public_url=public_url))


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so `values`, `ray` and `page` are spelled out for it."""
    own = dict(inspect.signature(command).parameters)
    makers: dict[str, Any] = {"values": setting_options, "ray": RayOptions, "page": page_options}
    groups = {n: inspect.signature(makers[n]).parameters for n in makers if own.pop(n, None)}

    @wraps(command)
    def run(**typed: Any) -> None:
        made = {n: makers[n](**{k: typed.pop(k) for k in group}) for n, group in groups.items()}
        try:
            command(**typed, **made)
        except Interrupted as interruption:  # Typer exits with 130 on Ctrl-C, but says nothing
            say(str(interruption))
            raise

    parameters = [each for group in (own, *groups.values()) for each in group.values()]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def given(**options: Any) -> dict[str, Any]:
    values = {name: value for name, value in options.items() if value is not None}
    return values | parse_assignments([f"steps={values['steps']}"] if "steps" in values else [])
