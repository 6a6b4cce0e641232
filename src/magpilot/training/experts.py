"""Other runs' controllers, for agents that learn from them."""

from magpilot.agents.agent import Expert, OpenExpert
from magpilot.runs.run import Run
from magpilot.tasks.catalogue import AnyScenario


def experts_for(scenario: AnyScenario) -> OpenExpert:
    def open_expert(folder: str, field: str) -> Expert:
        run = Run.open(folder)
        run.check_fits(scenario, field)
        return Expert(run.scenario(), run.controller())

    return open_expert
