"""The `gradient` agent: a neural network, trained through the simulator."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from magpilot.agents.agent import Integral, OpenExpert, Widths
from magpilot.agents.descent import Descent, DescentSettings, with_operators
from magpilot.control.coil_guard import CoilGuard
from magpilot.control.controller import Controller, Parameters
from magpilot.control.network import new_column
from magpilot.control.neural import NeuralController
from magpilot.core.settings import NonNegative, Positive, Settings
from magpilot.machine.grade import TRAINING
from magpilot.machine.operators import build_operators
from magpilot.tasks.tokamak.scenario import Scenario

# Past these, a policy comes to rely on training grade's three functions for the current.
_LONG_MINUTES, _LONG_STEPS = 2, 350_000


class GradientSettings(DescentSettings):
    learning_rate: Annotated[Positive, Field(le=1)] = 5e-3
    chatter_cost: Annotated[NonNegative, Field(le=1e3)] = 0.3
    hidden: Widths = Field([128, 128])
    integral: Integral = "integral"
    finer_current: bool = False


class GradientAgent(Descent):
    summary: ClassVar[str] = "A neural network, trained by gradients through the simulator."
    settings_type: ClassVar[type[Settings]] = GradientSettings
    controller_type: ClassVar[type[Controller] | None] = None
    default_minutes: ClassVar[float] = 2.0

    @classmethod
    def for_budget(cls, settings: Any, minutes: float | None, steps: int | None) -> Any:
        is_long = (minutes or 0) > _LONG_MINUTES or (steps or 0) > _LONG_STEPS
        if is_long and "finer_current" not in settings.model_fields_set:
            return settings.model_copy(update={"finer_current": True})
        return settings

    def __init__(self, scenario: Scenario, settings: GradientSettings, _: OpenExpert) -> None:
        machine, given = scenario.machine, scenario.settings
        operators = build_operators(machine, TRAINING)
        guard = CoilGuard.of(machine, operators, given.time_step, given.limits.margin)
        blank = replace(scenario.blank_controller(settings.integral), guard=guard)
        task = scenario.training_task()
        if settings.finer_current:
            task = with_operators(task, grade=replace(TRAINING, current_terms=4, passes=3))
        super().__init__(task, blank, settings)
        inputs, actions = blank.sizes
        self._sizes = [inputs, *settings.hidden, actions]

    def inherit(self, earlier: Controller) -> str | None:
        """Its network and its scales, with this task's references and limits."""
        if not isinstance(earlier, NeuralController):
            return "can start only from a run with a neural network."
        blank: Any = self._untrained
        own = {
            name: getattr(blank, name) for name in ("schedule", "voltage_limits", "repair", "guard")
        }
        self._untrained, self._inherited = replace(earlier, **own), earlier.parameters
        return None

    def first_parameters(self, seed: int) -> Parameters:
        return new_column(np.random.default_rng(seed), self._sizes)
