"""The agents, by name."""

from magpilot.agents.agent import Agent
from magpilot.agents.gradient import GradientAgent
from magpilot.agents.pid import PidAgent
from magpilot.core.errors import InputError, unknown
from magpilot.core.settings import Settings, validate
from magpilot.tasks.tokamak.scenario import Scenario

AGENTS: dict[str, type[Agent]] = {"gradient": GradientAgent, "pid": PidAgent}
_DEFAULT = "gradient"


def agent_type(name: str, source: object, field: str) -> type[Agent]:
    if name not in AGENTS:
        raise InputError(source, field, unknown("agent", name, AGENTS))
    return AGENTS[name]


def chosen_agent(scenario: Scenario, asked: str | None) -> tuple[str, Settings]:
    """The one asked for, or else the task's. Settings that name another agent are not for it."""
    table = dict(scenario.settings.agent)
    named = str(table.pop("name", asked or _DEFAULT)).lower()
    kind = agent_type(asked, "train", "--agent") if asked else None
    own = agent_type(named, scenario.source, "agent.name")
    table = table if kind in (None, own) else {}
    return asked or named, validate((kind or own).settings_type, table, scenario.source, "agent")
