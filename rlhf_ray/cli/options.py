"""The options that several commands have."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, Any, NamedTuple

import typer

from rlhf_ray.config.config import PageOptions
from rlhf_ray.config.files import parse_assignments
from rlhf_ray.errors import Interrupted, say


def option(metavar: str, text: str, *names: str, panel: str | None = None) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, show_default=False, rich_help_panel=panel
    )


RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its mirror's URI.")]
StepBudget = Annotated[str | None, option("N", "The budget in env steps.")]
MaxQueries = Annotated[int | None, option("N", "The budget in rankings.")]
_ray, _page = partial(option, panel="Ray"), partial(option, panel="The page")
PublicUrl = Annotated[str | None, _page("URL", "Your own HTTPS proxy to the page, for the links.")]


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


def page_options(
    host: Annotated[str | None, _page("IP", "Default: loopback. 0.0.0.0: your network.")] = None,
    port: Annotated[int | None, _page("N", "Default: the run's last one, or a free one.")] = None,
    share: Annotated[bool, _page("", "Open Gradio's public tunnel.", "--share")] = False,
    public_url: PublicUrl = None,
) -> PageOptions:
    return PageOptions(**given(host=host, port=port, share=share, public_url=public_url))


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so the parameters `ray` and `page` are spelled out for it."""
    own = dict(inspect.signature(command).parameters)
    makers: dict[str, Any] = {"ray": RayOptions, "page": page_options}
    groups = {n: inspect.signature(makers[n]).parameters for n in makers if own.pop(n, None)}

    @wraps(command)
    def run(**values: Any) -> None:
        made = {n: makers[n](**{k: values.pop(k) for k in group}) for n, group in groups.items()}
        try:
            command(**values, **made)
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
