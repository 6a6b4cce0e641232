"""The commands that train."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import tomlkit
import typer

import magpilot
from magpilot.cli.arguments import assignments, range_or_list
from magpilot.cli.display import (
    TerminalProgress,
    describe_study,
)
from magpilot.cli.options import (
    Actors,
    AgentName,
    AsJson,
    Episodes,
    Minutes,
    Overrides,
    Resume,
    Steps,
    TaskName,
    TrainingSeed,
)

commands = typer.Typer()


@commands.command()
def train(
    task: TaskName,
    agent: AgentName = None,
    minutes: Minutes = None,
    steps: Steps = None,
    seed: TrainingSeed = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. Default: runs/TASK.")] = None,
    overrides: Overrides = None,
    resume: Resume = False,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Refine this run's controller.")
    ] = None,
    actors: Actors = None,
) -> None:
    """Train a controller."""
    options = {"minutes": minutes, "steps": steps, "seed": seed, "out": out, "resume": resume}
    options |= {"start_from": start_from, "actors": actors}
    _print_run(
        _resumable(magpilot.train, task, agent=agent, overrides=assignments(overrides), **options)
    )


@commands.command()
def distil(
    experts: Annotated[list[Path], typer.Argument(metavar="RUN...", help="The runs to copy.")],
    minutes: Minutes = None,
    steps: Steps = None,
    seed: TrainingSeed = None,
    out: Annotated[Path, typer.Option(help="The run's folder.")] = Path("runs/distilled"),
    overrides: Overrides = None,
    resume: Resume = False,
) -> None:
    """Train one small controller to copy one or several runs."""
    options = {"minutes": minutes, "steps": steps, "seed": seed, "out": out, "resume": resume}
    _print_run(_resumable(magpilot.distil, experts, overrides=assignments(overrides), **options))


@commands.command()
def search(
    task: TaskName,
    vary: Annotated[
        list[str], typer.Option(metavar="KEY=LOW..HIGH", help="Or KEY=[A, B, ...]. Repeatable.")
    ],
    trials: Annotated[int, typer.Option(help="In all.")] = 20,
    agent: AgentName = None,
    minutes: Annotated[float | None, typer.Option(help="For each trial. Default: 1.")] = None,
    steps: Annotated[int | None, typer.Option(help="For each trial.")] = None,
    episodes: Annotated[int, typer.Option(help="That score each trial.")] = 4,
    metric: Annotated[
        str, typer.Option(help="Or another score, such as boundary_rmse.")
    ] = "mean_return",
    seed: int = 0,
    out: Annotated[Path | None, typer.Option(help="Default: runs/TASK-search.")] = None,
    overrides: Overrides = None,
    resume: Resume = False,
    actors: Actors = None,
    as_json: AsJson = False,
) -> None:
    """Search for the settings that train best."""
    space = {key: range_or_list(value) for key, value in assignments(vary, "--vary").items()}
    options = {"minutes": minutes, "steps": steps, "seed": seed, "out": out, "resume": resume}
    options |= {"trials": trials, "episodes": episodes, "actors": actors}
    best = _resumable(
        magpilot.search,
        task,
        space,
        agent=agent,
        metric=metric,
        overrides=assignments(overrides),
        **options,
    )
    sets = (shlex.quote(f"{k}={tomlkit.item(v).as_string()}") for k, v in best["overrides"].items())
    text = f"The best {metric} is {best['value']:.4g}, in {best['run']}:"
    text += "".join(f" --set {assignment}" for assignment in sets)
    print(json.dumps(best, allow_nan=False) if as_json else text)


@commands.command()
def study(
    name: Annotated[
        str, typer.Argument(metavar="STUDY", help="A built-in study, a study file, or any TASK.")
    ],
    agent: Annotated[list[str] | None, typer.Option(help="Run just these. Repeatable.")] = None,
    seeds: Annotated[int | None, typer.Option(help="How many. Default: 20.")] = None,
    steps: Annotated[int | None, typer.Option(help="Interactions, for each seed.")] = None,
    episodes: Episodes = None,
    out: Annotated[Path | None, typer.Option(help="Default: runs/STUDY-study.")] = None,
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Keep the agents that ran.")] = False,
    actors: Actors = None,
    as_json: AsJson = False,
) -> None:
    """Compare agents over many seeds, each beside its controls."""
    options = {"seeds": seeds, "steps": steps, "episodes": episodes, "out": out, "resume": resume}
    options["actors"] = actors
    found = _resumable(
        magpilot.study, name, agents=agent or (), overrides=assignments(overrides), **options
    )
    print(json.dumps(found, allow_nan=False) if as_json else describe_study(found))


def _resumable(job: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with TerminalProgress() as progress:
        try:
            return job(*arguments, **options, progress=progress)
        except KeyboardInterrupt:
            progress.warn("interrupted. Any training is saved: add --resume to go on with it.")
            raise


def _print_run(folder: Path) -> None:
    print(f"Saved in {folder}. To see how it does: magpilot report {shlex.quote(str(folder))}")
