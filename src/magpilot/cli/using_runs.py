"""The commands that take a trained run."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import magpilot
from magpilot.cli.arguments import assignments
from magpilot.cli.display import (
    TerminalProgress,
    describe_margins,
    describe_scores,
)
from magpilot.cli.options import (
    AsJson,
    Episodes,
    EpisodeSeed,
    OtherTask,
    Overrides,
    Overwrite,
    RunFolder,
)

commands = typer.Typer()


@commands.command()
def evaluate(
    run: RunFolder,
    task: OtherTask = None,
    episodes: Episodes = None,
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
            overrides=assignments(overrides),
            progress=progress,
        ).to_json()
    print(json.dumps(scores, allow_nan=False) if as_json else describe_scores(scores))


@commands.command()
def report(
    run: RunFolder,
    episodes: Episodes = None,
    seed: EpisodeSeed = 0,
    margins: Annotated[bool, typer.Option("--margins", help="Add poles and margins.")] = False,
    maps: Annotated[
        str, typer.Option(metavar="training|reference|none", help="The robustness maps' grade.")
    ] = "training",
    beside: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Compare with this run, such as a pid.")
    ] = None,
) -> None:
    """Score a run, and write its report as one HTML file."""
    with TerminalProgress() as progress:
        page = magpilot.report(
            run,
            episodes=episodes,
            seed=seed,
            margins=margins,
            maps=maps,
            beside=beside,
            progress=progress,
        )
    print(describe_scores(json.loads(page.with_name("evaluation.json").read_bytes())))
    print(f"Report: {page}")


@commands.command()
def margins(
    run: RunFolder, task: OtherTask = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Find a tokamak run's closed-loop poles, and its margins of gain and of delay."""
    with TerminalProgress() as progress:
        found = magpilot.margins(
            run, task=task, overrides=assignments(overrides), progress=progress
        )
    print(json.dumps(found, allow_nan=False) if as_json else describe_margins(found))


@commands.command()
def export(
    run: RunFolder,
    to: Annotated[str, typer.Option(metavar="c|onnx")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="FILE.c, FILE.onnx or a folder.")],
    task: OtherTask = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a run's whole controller as C99 or ONNX, with test vectors."""
    options: Any = {"task": task, "overrides": assignments(overrides), "overwrite": overwrite}
    with TerminalProgress() as progress:
        paths = magpilot.export(run, to, out, progress=progress, **options)
    print(f"Wrote {', '.join(map(str, paths))}.")


@commands.command()
def record(
    run: RunFolder,
    out: Annotated[Path, typer.Option(metavar="FILE.nc", help="The file to write.")],
    episodes: Annotated[int, typer.Option(help="How many to record.")] = 20,
    seed: EpisodeSeed = 0,
) -> None:
    """Record a run's episodes, to fill another's replay with."""
    with TerminalProgress() as progress:
        magpilot.record(run, out, episodes=episodes, seed=seed, progress=progress)
    print(f"Wrote {out}. To use it: --set {shlex.quote(f'agent.prefill.episodes={out}')}")
