"""The `magpilot` command."""

import json
import shlex
import signal
import sys
import tomllib
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

import magpilot
from magpilot.cli.display import TerminalProgress, describe_scores, describe_solution

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

TaskName = Annotated[str, typer.Argument(metavar="TASK", help="A built-in task or a TOML file.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that train wrote.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Replace a key of the task. Repeatable."),
]
Episodes = Annotated[int, typer.Option(help="How many unseen episodes to run.")]
EpisodeSeed = Annotated[int, typer.Option(help="Chooses the episodes.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, in SI units.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"magpilot {version('magpilot')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Train reinforcement-learning controllers for the magnets of big physics machines."""


@app.command()
def train(
    task: TaskName,
    agent: Annotated[str | None, typer.Option(help="gradient (the default) or pid.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Of training, in all. Default: 2.")] = None,
    steps: Annotated[int | None, typer.Option(help="Of the task, in all; 0 for none.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: 0.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. Default: runs/TASK.")] = None,
    overrides: Overrides = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint.")
    ] = False,
) -> None:
    """Train a controller."""
    with TerminalProgress() as progress:
        try:
            folder = magpilot.train(
                task,
                agent=agent,
                minutes=minutes,
                steps=steps,
                seed=seed,
                out=out,
                overrides=_parse(overrides),
                resume=resume,
                progress=progress,
            )
        except KeyboardInterrupt:
            progress.warn("interrupted. Any training is saved: add --resume to go on with it.")
            raise
    print(f"Saved in {folder}. To see how it does: magpilot report {shlex.quote(str(folder))}")


@app.command()
def evaluate(
    run: RunFolder,
    task: Annotated[str | None, typer.Option(help="Another task for the same machine.")] = None,
    episodes: Episodes = 20,
    seed: EpisodeSeed = 0,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Score a run on unseen episodes, at reference grade."""
    with TerminalProgress() as progress:
        scores = magpilot.evaluate(
            run,
            task=task,
            episodes=episodes,
            seed=seed,
            overrides=_parse(overrides),
            progress=progress,
        ).to_json()
    print(json.dumps(scores, allow_nan=False) if as_json else describe_scores(scores))


@app.command()
def report(run: RunFolder, episodes: Episodes = 20, seed: EpisodeSeed = 0) -> None:
    """Score a run, and write its report as one HTML file."""
    with TerminalProgress() as progress:
        page = magpilot.report(run, episodes=episodes, seed=seed, progress=progress)
    print(describe_scores(json.loads(page.with_name("evaluation.json").read_bytes())))
    print(f"Report: {page}")


@app.command()
def solve(
    case: Annotated[Path, typer.Argument(metavar="CASE.toml")],
    as_json: AsJson = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE.nc", help="Save it as netCDF.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Or .pdf or .svg.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace those files.")] = False,
) -> None:
    """Solve an equilibrium or an evolution, direct or inverse, or reconstruct one."""
    out, plot = (
        _output(out, "--out", [".nc"], overwrite),
        _output(plot, "--plot", [".png", ".pdf", ".svg"], overwrite),
    )
    with TerminalProgress() as progress:
        solution = magpilot.solve(case, progress=progress)
        if out:
            solution.save(out)
        if plot:
            solution.plot().savefig(plot, dpi=130)
    print(
        json.dumps(solution.to_json(), allow_nan=False) if as_json else describe_solution(solution)
    )


@app.command("list")
def list_all() -> None:
    """List the built-in tasks, the agents and the machines."""
    from magpilot.agents.catalogue import AGENTS
    from magpilot.formats.machines import built_in_machines, load_machine

    sections = {
        "Tasks": magpilot.list_tasks(),
        "Agents": {name: agent.summary for name, agent in AGENTS.items()},
        "Machines": {name: load_machine(name).name for name in built_in_machines()},
    }
    for title, entries in sections.items():
        print(title, *(f"  {name:<22} {text}" for name, text in entries.items()), sep="\n")


@app.command()
def new(
    task: TaskName,
    out: Annotated[Path, typer.Option(metavar="FILE.toml", help="The file to write.")],
    overrides: Overrides = None,
) -> None:
    """Write a task out, whole and commented, for editing."""
    with TerminalProgress() as progress:
        magpilot.new(task, out, overrides=_parse(overrides), progress=progress)
    print(f"Wrote {out}. To use it: magpilot train {shlex.quote(str(out))}")


def _output(path: Path | None, option: str, suffixes: list[str], overwrite: bool) -> Path | None:
    """Checked before the work, so that none is lost."""
    if path is None:
        return None
    path = path.expanduser()
    if path.suffix.lower() not in suffixes:
        raise magpilot.InputError(path, option, f"end its name in {' or '.join(suffixes)}.")
    if path.is_dir() or (path.exists() and not overwrite):
        raise magpilot.InputError(
            path, option, "already exists. Choose another, or add --overwrite."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _parse(overrides: list[str] | None) -> dict[str, Any]:
    """Each value is TOML, or else a bare word."""
    parsed = {}
    for override in overrides or []:
        key, equals, text = override.partition("=")
        if not equals:
            raise magpilot.InputError("--set", override, "has no value. Write KEY=VALUE.")
        try:
            parsed[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            parsed[key.strip()] = text.strip()
    return parsed


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's stop saves too.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except (magpilot.MagpilotError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, magpilot.ConvergenceError) else 2)
