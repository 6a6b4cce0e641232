"""From a user's arguments to a run that is being trained."""

import hashlib
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from magpilot.agents.catalogue import DEFAULT_AGENT, agent_type
from magpilot.control.signals import measurement_names
from magpilot.core.errors import InputError
from magpilot.core.progress import Progress
from magpilot.core.settings import Settings, validate
from magpilot.runs.run import Budget, Record, Run, refuse_existing
from magpilot.tasks.catalogue import load_scenario
from magpilot.tasks.tokamak.scenario import Scenario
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
    progress: Progress | None = None,
) -> Path:
    """Train a controller for a built-in task or a task file, and return the run's folder.

    `minutes` or `steps` is the whole run's budget. `overrides` has dotted keys, as `--set` does.
    With `resume`, whatever is not given is what the run had.
    """
    progress, folder = progress or Progress(), run_folder(task, out)
    agent = agent.lower() if agent else None
    budget = None
    if minutes is not None or steps is not None:
        budget = validate(Budget, {"minutes": minutes, "steps": steps}, "train")
    if resume:
        run = _reopen(folder, task, {"agent": agent, "seed": seed}, overrides or {})
        scenario = run.scenario()
    else:
        refuse_existing(folder)
        given = load_scenario(task, overrides)
        record = _record(given, task, agent or DEFAULT_AGENT, seed or 0, budget, overrides or {})
        scenario = _prepare(given, record.agent, progress)
        run = Run.create(folder, record, scenario)
    with run.locked():
        progress.stage("Compiling")
        kind = agent_type(run.record.agent, folder, "agent")
        learner = kind(scenario, _agent_settings(scenario, run.record.agent))
        train_run(run.with_budget(budget or run.record.budget), learner, progress)
    return folder


def run_folder(task: str | Path, out: str | Path | None) -> Path:
    return Path(out).expanduser() if out else Path("runs") / Path(task).stem


def _record(
    scenario: Scenario,
    task: str | Path,
    agent: str,
    seed: int,
    budget: Budget | None,
    overrides: Mapping[str, Any],
) -> Record:
    versions = {name: version(name) for name in ("magpilot", "jax", "equinox", "numpy", "scipy")}
    table = {
        "task": str(task),
        "overrides": dict(overrides),
        "digest": _digest(scenario),
        "agent": agent,
        "seed": seed,
        "budget": budget or Budget(minutes=agent_type(agent, "train", "--agent").default_minutes),
        "versions": versions | {"python": platform.python_version()},
        "measurements": measurement_names(scenario.machine),
        "coils": scenario.machine.coil_names,
    }
    return validate(Record, table, "train")


def _prepare(given: Scenario, agent: str, progress: Progress) -> Scenario:
    """With every default written out, and checked against what the machine can do."""
    resolved = _agent_settings(given, agent).model_dump(mode="json")
    progress.stage("Planning the scenario")
    scenario = given.with_settings(agent=resolved).with_path()
    for problem in scenario.out_of_reach():
        progress.warn(f"{given.source}: {problem}")
    return scenario


def _agent_settings(scenario: Scenario, agent: str) -> Settings:
    kind = agent_type(agent, "train", "--agent")
    return validate(kind.settings_type, scenario.settings.agent, scenario.source, "agent")


def _reopen(
    folder: Path, task: str | Path, choices: dict[str, Any], overrides: Mapping[str, Any]
) -> Run:
    """A run cannot change its task half way, and must not seem to."""
    run = Run.open(folder)
    for name, value in choices.items():
        if value is not None and value != (stored := getattr(run.record, name)):
            raise InputError(folder, f"--{name}", f"the run has {stored}. Leave it out to resume.")
    own = _digest(run.scenario())
    is_same = _digest(load_scenario(task, overrides)) in (own, run.record.digest)
    if (
        not is_same
        and _digest(load_scenario(task, run.record.overrides | dict(overrides)))
        != run.record.digest
    ):
        raise InputError(
            task,
            "",
            f"differs from the task of the run in {folder}. To resume, give {folder / 'task.toml'} "
            "as the task. To train on the new one, choose another --out.",
        )
    return run


def _digest(scenario: Scenario) -> str:
    text = scenario.settings.model_dump_json(exclude={"machine"})
    return hashlib.sha256((text + scenario.machine.model_dump_json()).encode()).hexdigest()[:16]
