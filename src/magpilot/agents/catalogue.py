"""The agents, by name."""

from magpilot.agents.agent import Agent
from magpilot.agents.distillation import DistilAgent
from magpilot.agents.gradient import GradientAgent
from magpilot.agents.mpo.agent import MpoAgent
from magpilot.agents.pid import PidAgent
from magpilot.core.errors import InputError, unknown
from magpilot.core.settings import Settings, validate
from magpilot.tasks.catalogue import AnyScenario
from magpilot.tasks.tokamak.scenario import Scenario

AGENTS: dict[str, type[Agent]] = {
    "gradient": GradientAgent,
    "mpo": MpoAgent,
    "pid": PidAgent,
    "distil": DistilAgent,
}


def agent_type(name: str, source: object, field: str) -> type[Agent]:
    if name not in AGENTS:
        raise InputError(source, field, unknown("agent", name, AGENTS))
    return AGENTS[name]


def chosen_agent(scenario: AnyScenario, asked: str | None) -> tuple[str, Settings]:
    """The one asked for, or else the task's. Settings that name another agent are not for it."""
    table = dict(scenario.settings.agent)
    named = str(table.pop("name", asked or scenario.default_agent)).lower()
    name = asked or named
    kind = agent_type(name, *(("train", "--agent") if asked else (scenario.source, "agent.name")))
    if kind is not agent_type(named, scenario.source, "agent.name"):
        table = {}
    if kind.needs_gradients and not isinstance(scenario, Scenario):
        problem = f"{name} needs gradients through our own simulator. Use mpo."
        raise InputError(scenario.source, "agent", problem)
    table = scenario.agent_defaults.get(name, {}) | table
    return name, validate(kind.settings_type, table, scenario.source, "agent")
