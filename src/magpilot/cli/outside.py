"""The commands for outside simulators and clusters."""

from importlib import resources
from typing import Annotated, Any

import typer

import magpilot
from magpilot.cli.arguments import assignments
from magpilot.cli.display import (
    TerminalProgress,
)
from magpilot.cli.options import Overrides, TaskName

commands = typer.Typer()


@commands.command()
def serve(
    task: TaskName,
    listen: Annotated[
        str | None,
        typer.Option(metavar="unix:PATH|HOST:PORT|PORT", help="Default: a free port on loopback."),
    ] = None,
    grade: Annotated[str, typer.Option(metavar="reference|training")] = "reference",
    overrides: Overrides = None,
) -> None:
    """Simulate a tokamak for an outside control system, over the link."""
    options: Any = {"listen": listen, "grade": grade, "overrides": assignments(overrides)}
    with TerminalProgress() as progress:
        magpilot.serve(task, progress=progress, **options)


@commands.command()
def header() -> None:
    """Print magpilot_link.h, the link's client for C and C++."""
    print((resources.files("magpilot.link") / "magpilot_link.h").read_text(), end="")


@commands.command(context_settings={"ignore_unknown_options": True})
def node(arguments: Annotated[list[str], typer.Argument(help="Those of `ray start`.")]) -> None:
    """Start a Ray node that needs a token, and reports to nobody."""
    from magpilot.core.cluster import start_node

    start_node(arguments)
