"""The agents, by name."""

from magpilot.agents.agent import Agent
from magpilot.agents.distillation import DistilAgent
from magpilot.agents.gradient import GradientAgent
from magpilot.agents.mpo.agent import MpoAgent
from magpilot.agents.pid import PidAgent
from magpilot.agents.stepwise import agent as stepwise
from magpilot.core.errors import InputError, unknown
from magpilot.core.settings import Settings, merge, validate
from magpilot.tasks.catalogue import AnyScenario

AGENTS: dict[str, type[Agent]] = {
    "gradient": GradientAgent,
    "mpo": MpoAgent,
    "pid": PidAgent,
    "distil": DistilAgent,
    "ferl": stepwise.FerlAgent,
    "hybrid": stepwise.HybridAgent,
    "dqn": stepwise.DqnAgent,
    "ddpg": stepwise.DdpgAgent,
    "td3": stepwise.Td3Agent,
    "tabular": stepwise.TabularAgent,
    "svd": stepwise.SvdAgent,
    "fuzzy": stepwise.FuzzyAgent,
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
    if objection := kind.objection(scenario):
        raise InputError(scenario.source, "agent", f"{name} {objection}")
    table = merge(kind.defaults(scenario, name), table)
    return name, validate(kind.settings_type, table, scenario.source, "agent")
