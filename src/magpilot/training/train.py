"""From a user's arguments to a run that is being trained."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from magpilot.agents.catalogue import AGENTS, chosen_agent
from magpilot.core.errors import InputError
from magpilot.core.files import locked, user_path
from magpilot.core.progress import Progress
from magpilot.core.settings import validate
from magpilot.core.workers import check_actors
from magpilot.runs.checkpoints import latest_checkpoint
from magpilot.runs.run import (
    Budget,
    Record,
    Run,
    digest,
    is_unused,
    library_versions,
    refuse_existing,
)
from magpilot.tasks.catalogue import AnyScenario, load_scenario
from magpilot.tasks.overrides import plain
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.training.experts import experts_for
from magpilot.training.loop import train_run


def train(
    task: str | Path,
    *,
    agent: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    start_from: str | Path | None = None,
    actors: int | None = None,
    progress: Progress | None = None,
) -> Path:
    """Train a controller for a built-in task or a task file, and return the run's folder.

    `minutes` or `steps` is the whole run's budget. `overrides` has dotted keys, as `--set` does.
    With `resume`, whatever is not given is what the run had. `start_from` is a run to refine.
    With `actors`, MPO collects in that many processes on Ray.
    """
    check_actors(actors, "train")
    progress, overrides = progress or Progress(), plain(overrides)
    folder = user_path(out) if out else Path("runs") / short_name(task)
    agent, budget = agent.lower() if agent else None, None
    if minutes is not None or steps is not None:
        budget = validate(Budget, {"minutes": minutes, "steps": steps}, "train")
    run, earlier = None, None
    origin = str(user_path(start_from).resolve()) if start_from else None
    if resume and not is_unused(folder):
        run = _reopen(folder, task, {"agent": agent, "seed": seed, "from": origin}, overrides)
        scenario, record, agent = run.scenario(), run.record, run.record.agent
        budget, actors = budget or record.budget, actors or record.actors
        last = latest_checkpoint(run.checkpoints)
        if last and budget.share_used(last.steps, last.seconds) >= 1:
            done = f"{last.steps} steps in {last.seconds / 60:.1f} minutes"
            progress.warn(f"{folder} has had {done} already. Give more --minutes or --steps.")
            return folder
        if record.started_from:  # Once it has a checkpoint, the run stands alone.
            earlier = (run if last else Run.open(record.started_from)).controller()
    else:
        refuse_existing(folder)
        given = load_scenario(task, overrides)
        if start_from:
            other = Run.open(start_from)
            other.check_fits(given, "--from")
            earlier = other.controller()
            if agent is None and other.record.agent == "pid":
                agent = "pid"
        agent, settings = _agent_for(given, agent, actors)
        if budget:
            settings = AGENTS[agent].for_budget(settings, budget.minutes, budget.steps)
        budget = budget or Budget(**AGENTS[agent].default_budget(given, settings))
        record = _record(given, task, agent, seed or 0, budget, overrides)
        record = record.model_copy(update={"started_from": origin})
        if resume:
            progress.warn(f"There is no run in {folder} yet, so one is started.")
        resolved = {"name": agent} | settings.model_dump(mode="json", exclude_none=True)
        scenario = given.with_settings(agent=resolved).planned(progress)
        if type(scenario) is Scenario:  # A family has no one best.
            progress.stage("Finding the best that can be done")
            progress.at_best(scenario.at_best)
    progress.stage("Compiling")
    agent, settings = chosen_agent(scenario, agent)
    # An agent refuses what it cannot do before there is a folder to clear away.
    with closing(AGENTS[agent](scenario, settings, experts_for(scenario))) as learner:
        if earlier and (objection := learner.inherit(earlier)):
            raise InputError("train", "--from", f"{agent} {objection}")
        if actors:
            _check_spreads(agent)
            learner.spread(actors)
        if run is None:
            learner.check_start()
        run = run or Run.create(folder, record, scenario)
        with locked(run.folder):
            train_run(
                run.recording(budget=budget or record.budget, actors=actors), learner, progress
            )
    return folder


def _agent_for(scenario: AnyScenario, asked: str | None, actors: int | None) -> tuple[str, Any]:
    """On Ray the default is MPO, with at least one episode for each actor."""
    if actors and not (asked or "name" in scenario.settings.agent):
        asked = "mpo"
    name, settings = chosen_agent(scenario, asked)
    if actors:
        _check_spreads(name)
        table = settings.model_dump(exclude_none=True)
        table["actors"] = actors * -(-table["actors"] // actors)  # Equal shares compile once.
        settings = chosen_agent(scenario.with_settings(agent=table), name)[1]
    return name, settings


def _check_spreads(agent: str) -> None:
    if not AGENTS[agent].can_spread:
        raise InputError("train", "--actors", f"{agent} runs in one process. Use --agent mpo.")


def _record(
    scenario: AnyScenario,
    task: str | Path,
    agent: str,
    seed: int,
    budget: Budget,
    overrides: Mapping[str, Any],
) -> Record:
    table = {
        "task": str(task),
        "overrides": dict(overrides),
        "given_digest": _digest(scenario),
        "agent": agent,
        "seed": seed,
        "budget": budget,
        "versions": library_versions(),
        "measurements": scenario.signal_names[0],
        "supplies": scenario.signal_names[1],
    }
    return validate(Record, table, "train")


def _reopen(
    folder: Path, task: str | Path, choices: dict[str, Any], overrides: Mapping[str, Any]
) -> Run:
    """A run cannot change its task half way, and must not seem to."""
    run = Run.open(folder)
    own = {"agent": run.record.agent, "seed": run.record.seed, "from": run.record.started_from}
    for name, value in choices.items():
        if value is not None and value != (stored := own[name]):
            raise InputError(folder, f"--{name}", f"the run has {stored}. Leave it out to resume.")
    if run.files_digest() != run.record.files_digest:
        problem = "its task.toml or machine.toml was changed. Undo that to resume."
        raise InputError(folder, "", problem)
    if user_path(task).resolve() == (folder / "task.toml").resolve():
        same = _digest(run.scenario(overrides)) == _digest(run.scenario())
    else:
        # A file that names no format meant the newest at the time.
        then = {"format": run.scenario().settings.format}
        repeated = load_scenario(task, then | run.record.overrides | dict(overrides))
        same = _digest(repeated) == run.record.given_digest
    if not same:
        raise InputError(
            task,
            "",
            f"differs from the task of the run. To resume, use: train {folder / 'task.toml'} "
            f"--out {folder} --resume. To train on the new task, choose another --out.",
        )
    return run


def _digest(scenario: AnyScenario) -> str:
    return digest(scenario.contents())


def short_name(task: str | Path) -> str:
    return Path(str(task).rpartition(":")[2].removesuffix(".gz")).stem
