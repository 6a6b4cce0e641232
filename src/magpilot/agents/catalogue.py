"""The agents, by name."""

from magpilot.agents.agent import Agent
from magpilot.agents.gradient import GradientAgent
from magpilot.agents.pid import PidAgent
from magpilot.core.errors import InputError, unknown

AGENTS: dict[str, type[Agent]] = {"gradient": GradientAgent, "pid": PidAgent}
DEFAULT_AGENT = "gradient"


def agent_type(name: str, source: object, field: str) -> type[Agent]:
    if name not in AGENTS:
        raise InputError(source, field, unknown("agent", name, AGENTS))
    return AGENTS[name]
