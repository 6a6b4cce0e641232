"""The commands for tasks, cases and other codes' files."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import magpilot
from magpilot.cli.arguments import assignments
from magpilot.cli.display import (
    TerminalProgress,
    describe_solution,
)
from magpilot.cli.options import AsJson, Cocos, Overrides, Overwrite

commands = typer.Typer()


@commands.command("list")
def list_all() -> None:
    """List the built-in tasks, the studies, the agents and the machines."""
    from magpilot.agents.catalogue import AGENTS
    from magpilot.formats.machines import built_in_machines, load_machine
    from magpilot.tasks.built_in import summaries
    from magpilot.training import studies

    sections = {
        "Tasks": magpilot.list_tasks(),
        "Studies": summaries(studies.FOLDER),
        "Agents": {name: agent.summary for name, agent in AGENTS.items()},
        "Machines": {name: load_machine(name).name for name in built_in_machines()},
    }
    for title, entries in sections.items():
        print(title, *(f"  {name:<22} {text}" for name, text in entries.items()), sep="\n")


@commands.command()
def new(
    task: Annotated[str, typer.Argument(metavar="TASK", help="Any task, or a machine.")],
    out: Annotated[Path, typer.Option(metavar="FILE.toml", help="The file to write.")],
    overrides: Overrides = None,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="A plasma for the machine.")
    ] = None,
) -> None:
    """Write a task out, whole and commented, for editing."""
    options: Any = {"overrides": assignments(overrides), "start_from": start_from}
    with TerminalProgress() as progress:
        magpilot.new(task, out, progress=progress, **options)
    print(f"Wrote {out}. To use it: magpilot train {shlex.quote(str(out))}")


@commands.command()
def solve(
    case: Annotated[Path, typer.Argument(metavar="CASE.toml")],
    as_json: AsJson = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.nc", help="Or .geqdsk, .json or .imas.nc for IMAS.")
    ] = None,
    cocos: Cocos = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Or .pdf or .svg.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Solve an equilibrium or an evolution, direct or inverse, or reconstruct one."""
    from magpilot.cases.solution import is_exchanged
    from magpilot.core.files import output_path
    from magpilot.formats.equilibrium_files import GEQDSK_SUFFIXES

    out = out and output_path(out, "--out", [".nc", ".json", *GEQDSK_SUFFIXES], overwrite)
    plot = plot and output_path(plot, "--plot", [".png", ".pdf", ".svg"], overwrite)
    is_exchanged(out or Path("--out"), cocos)
    with TerminalProgress() as progress:
        solution = magpilot.solve(case, progress=progress)
        if out:
            solution.save(out, cocos)
        if plot:
            solution.plot().savefig(plot, dpi=130)
    print(
        json.dumps(solution.to_json(), allow_nan=False) if as_json else describe_solution(solution)
    )


@commands.command()
def convert(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A machine or an equilibrium.")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help=".toml, .geqdsk, .json, .nc, .csv or .png.")
    ],
    cocos: Cocos = None,
    from_cocos: Annotated[int | None, typer.Option(help="Default: found from its values.")] = None,
    at: Annotated[float | None, typer.Option(help="The time of an IMAS slice, in s.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a machine or an equilibrium in another format, or draw it."""
    options: Any = {"cocos": cocos, "from_cocos": from_cocos, "at": at, "overwrite": overwrite}
    with TerminalProgress() as progress:
        path = magpilot.convert(file, out, progress=progress, **options)
    print(f"Wrote {path}.")
