"""The options of every command that serves a page."""

from typing import Annotated

import typer

_PANEL = "The page"

Host = Annotated[
    str,
    typer.Option(
        "--host",
        metavar="HOST",
        help="The address to listen on. 0.0.0.0 lets your network in.",
        rich_help_panel=_PANEL,
    ),
]
Port = Annotated[
    int | None,
    typer.Option(
        "--port",
        metavar="PORT",
        help="The port to listen on. By default the one this run used before, or a free one.",
        show_default=False,
        rich_help_panel=_PANEL,
    ),
]
Share = Annotated[
    bool,
    typer.Option(
        "--share",
        help="Open Gradio's public tunnel. Its links need the same tokens.",
        rich_help_panel=_PANEL,
    ),
]
PublicUrl = Annotated[
    str | None,
    typer.Option(
        "--public-url",
        metavar="URL",
        help="The address of your own HTTPS proxy to the page, for the links.",
        show_default=False,
        rich_help_panel=_PANEL,
    ),
]
