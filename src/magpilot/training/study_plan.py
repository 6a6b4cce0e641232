"""What a study is to run: from a built-in one, a study file or a task, and the user's options."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from magpilot.agents.catalogue import AGENTS, agent_type, chosen_agent
from magpilot.agents.stepwise.agent import StepwiseAgent
from magpilot.agents.stepwise.learner import Learner
from magpilot.assessment.evaluation import MAX_EPISODES, usual_episodes
from magpilot.assessment.plain_evaluation import score_names
from magpilot.core.errors import InputError, unknown
from magpilot.core.files import user_path
from magpilot.core.settings import (
    AnyCase,
    FileSettings,
    Number,
    Settings,
    Table,
    merge,
    read_toml,
    validate,
)
from magpilot.runs.run import Seed
from magpilot.tasks.catalogue import load_scenario
from magpilot.tasks.overrides import plain
from magpilot.tasks.plain.scenario import PlainScenario
from magpilot.training import studies

MAX_SEEDS = 1_000
MAX_COPIES = 100_000  # of the task at once: seeds times episodes
MAX_STEPS = 50_000_000  # of those copies, in one scoring
_POINTS = 10  # on a curve, by default


class Entry(Settings):
    name: Annotated[str, AnyCase]
    label: str | None = None
    settings: Table = Field(default_factory=dict)


class StudySettings(FileSettings):
    task: str
    agents: Annotated[list[Entry], Field(max_length=40)] = Field(default_factory=list)
    interactions: Annotated[
        list[Annotated[int, Field(ge=0, le=10_000_000)]], Field(max_length=200)
    ] = Field(default_factory=list)
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)] = 20
    first_seed: Seed = 0
    episodes: Annotated[int, Field(ge=1, le=MAX_EPISODES)] | None = None
    score: Annotated[str, AnyCase] | None = None
    goal: Number | None = None


class Contender(NamedTuple):
    label: str
    agent: str
    settings: Table
    learner: Learner


class Plan(NamedTuple):
    scenario: PlainScenario
    contenders: list[Contender]
    interactions: list[int]
    seeds: list[int]
    episodes: int
    score: str
    goal: float | None


def plan_study(
    study: str | Path,
    agents: Sequence[str],
    steps: int | None,
    options: Table,
    overrides: Mapping[str, Any] | None,
) -> Plan:
    """Every agent is checked here, so that a slip costs no training."""
    table = _table(str(study)) | {key: v for key, v in options.items() if v is not None}
    if steps is not None:
        table["interactions"] = _ending_at(
            steps, validate(StudySettings, table, study).interactions
        )
    settings, overrides = validate(StudySettings, table, study), plain(overrides)
    scenario = load_scenario(settings.task, overrides)
    if not isinstance(scenario, PlainScenario):
        raise InputError(study, "task", "is a tokamak's. For those, use train with each --seed.")
    entries = _entries(settings.agents, agents, scenario)
    contenders = [_contender(entry, scenario, study) for entry in entries]
    if len({contender.label for contender in contenders}) < len(contenders):
        raise InputError(study, "agents", "two have the same label. Give each its own.")
    score = settings.score or score_names(scenario)[0]
    if score not in score_names(scenario):
        raise InputError(study, "score", unknown("score", score, score_names(scenario)))
    episodes = settings.episodes or usual_episodes(scenario)
    if (copies := settings.seeds * episodes) > MAX_COPIES or copies * scenario.steps > MAX_STEPS:
        problem = f"times seeds come to over {MAX_COPIES:,}, or {MAX_STEPS:,} steps. Use fewer."
        raise InputError(study, "episodes", problem)
    interactions = settings.interactions or _ending_at(StepwiseAgent.usual_steps(scenario), [])
    seeds = [*range(settings.first_seed, settings.first_seed + settings.seeds)]
    counts = sorted({0, *interactions})  # The first is the untrained control.
    return Plan(scenario, contenders, counts, seeds, episodes, score, settings.goal)


def _table(name: str) -> Table:
    if (built_in := studies.FOLDER / f"{name.lower()}.toml") in studies.FOLDER.glob("*.toml"):
        return read_toml(built_in)
    path = user_path(name)
    if path.suffix.lower() != ".toml" or "task" not in (table := read_toml(path)):
        return {"task": name}
    beside = path.parent / user_path(str(table["task"]))
    return table | {"task": str(beside)} if beside.is_file() else table


def _ending_at(steps: int, counts: list[int]) -> list[int]:
    if not counts:
        return np.linspace(0, steps, _POINTS + 1).round().astype(int).tolist()
    return [count for count in counts if count < steps] + [steps]


def _entries(listed: list[Entry], asked: Sequence[str], scenario: PlainScenario) -> list[Entry]:
    """An agent that is asked for is the study's first of that label or name, if it has one."""
    known = {entry.name: entry for entry in reversed(listed)}
    known |= {entry.label.lower(): entry for entry in listed if entry.label}
    if asked:
        return [known.get(name.lower()) or Entry(name=name) for name in asked]
    able = [
        n for n, k in AGENTS.items() if issubclass(k, StepwiseAgent) and not k.objection(scenario)
    ]
    return listed or [Entry(name=name) for name in able if name not in ("fuzzy", "tabular")]


def _contender(entry: Entry, scenario: PlainScenario, study: object) -> Contender:
    kind = agent_type(entry.name, study, "agents")
    if not issubclass(kind, StepwiseAgent):
        problem = f"{entry.name} cannot be batched over seeds. Use train with each --seed."
        raise InputError(study, "agents", problem)
    forced = scenario.settings.agent  # The task file, and --set, have the last word.
    is_for_it = str(forced.get("name", entry.name)).lower() == entry.name
    table = merge(entry.settings, forced if is_for_it else {})
    settings = chosen_agent(scenario.with_settings(agent=table), entry.name)[1]
    resolved = settings.model_dump(mode="json", exclude_none=True)
    label = entry.label or entry.name
    return Contender(label, entry.name, resolved, kind.learner(scenario, settings))
