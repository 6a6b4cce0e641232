"""The `gradient` agent: a neural network, trained through the simulator."""

import itertools
from typing import Annotated, ClassVar

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from magpilot.agents.descent import Descent, DescentSettings
from magpilot.control.controller import Controller, Parameters
from magpilot.control.estimation import Estimator, typical_sizes
from magpilot.control.neural import NeuralController
from magpilot.control.signals import Layout
from magpilot.core.settings import Positive, Settings
from magpilot.machine.grade import TRAINING
from magpilot.machine.operators import build_operators
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.task import TokamakTask

_INTEGRAL_STEPS = 30

Width = Annotated[int, Field(ge=1, le=2048)]


class GradientSettings(DescentSettings):
    learning_rate: Annotated[Positive, Field(le=1)] = 2e-3
    hidden: Annotated[list[Width], Field(min_length=1, max_length=8)] = Field([128, 128])


class GradientAgent(Descent):
    summary: ClassVar[str] = "A neural network, trained by gradients through the simulator."
    settings_type: ClassVar[type[Settings]] = GradientSettings
    controller_type: ClassVar[type[Controller]] = NeuralController
    default_minutes: ClassVar[float] = 2.0

    def __init__(self, scenario: Scenario, settings: GradientSettings) -> None:
        task = scenario.task(TRAINING)
        super().__init__(task, _blank_controller(scenario, task, settings.hidden), settings)

    def first_parameters(self, seed: int) -> Parameters:
        """The output starts at zero, which leaves the feed-forward alone."""
        random, layers = np.random.default_rng(seed), dict(self._untrained.parameters)
        for name in sorted(layers.keys() - {"output"}):
            shape = layers[name].shape
            layers[name] = jnp.asarray(random.normal(0, shape[0] ** -0.5, shape), jnp.float32)
        return layers


def _blank_controller(scenario: Scenario, task: TokamakTask, hidden: list[int]) -> NeuralController:
    """Every scale comes from the machine and the plasma current."""
    machine, step = scenario.machine, scenario.settings.time_step
    layout, current = Layout.of(machine), scenario.typical_current
    field, flux = typical_sizes(machine, current)
    operators = build_operators(machine, TRAINING)
    outline = np.mean(scenario.requests.target.boundary, axis=0)
    estimator = Estimator.near(machine, operators, outline, current)
    typical = layout.spread(
        probes=0.05 * field,
        loops=0.03 * flux,
        coil_currents=0.1 * np.ptp(machine.current_limits, axis=0),
        probe_rates=0.004 * field / step,
        loop_voltage=0.002 * flux / step,
    )
    common_mode = layout.spread(loops=max(layout.loop_count, 1) ** -0.5)
    pending = np.zeros(
        (max(int(np.ceil(machine.delays.max() / step - 1e-9)), 1), len(machine.supply_names))
    )

    inputs = layout.size + 3 + pending.size + task.schedule.features.shape[1]
    layers = {
        str(index): np.zeros((rows + 1, columns))
        for index, (rows, columns) in enumerate(itertools.pairwise([inputs, *hidden]))
    }
    layers["output"] = np.zeros((inputs + hidden[-1] + 1, len(machine.supply_names)))
    return NeuralController.build(
        schedule=task.schedule,
        voltage_limits=scenario.voltage_limits,
        measurement_gains=1 / typical,
        common_mode=common_mode,
        current_weights=estimator.plasma_current / (0.005 * current),
        integral_gain=np.asarray(1 / _INTEGRAL_STEPS),
        empty_pending=pending,
        parameters=layers,
    )
