"""A neural controller before learning: the feed-forward alone, with scales from the machine."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from magpilot.control.estimation import Estimator, typical_sizes
from magpilot.control.neural import Layers, NeuralController
from magpilot.control.signals import Layout
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.task import TokamakTask

_INTEGRAL_STEPS = 30


def untrained_controller(
    scenario: Scenario, task: TokamakTask, hidden: list[int]
) -> NeuralController:
    machine, step = scenario.machine, scenario.settings.time_step
    layout, current = Layout.of(machine), scenario.typical_current
    field, flux = typical_sizes(machine, current)
    estimator = Estimator.near(machine, task.plant.operators, machine.wall_polygon, current)
    typical = layout.spread(
        probes=0.05 * field,
        loops=0.03 * flux,
        coil_currents=0.1 * np.ptp(machine.current_limits, axis=0),
        probe_rates=0.004 * field / step,
        loop_voltage=0.002 * flux / step,
    )
    common_mode = layout.spread(loops=max(layout.loop_count, 1) ** -0.5)
    pending = np.zeros((max(int(np.ceil(machine.delays.max() / step - 1e-9)), 1), layout.coil_count))

    inputs = layout.size + 3 + pending.size + task.schedule.features.shape[1]
    layers = {
        str(index): np.zeros((rows + 1, columns))
        for index, (rows, columns) in enumerate(itertools.pairwise([inputs, *hidden]))
    }
    layers["output"] = np.zeros((inputs + hidden[-1] + 1, layout.coil_count))
    controller = NeuralController(
        schedule=task.schedule,
        voltage_limits=scenario.voltage_limits,
        measurement_gains=1 / typical,
        common_mode=common_mode,
        current_weights=estimator.plasma_current / (0.005 * current),
        integral_gain=np.asarray(1 / _INTEGRAL_STEPS),
        empty_pending=pending,
        layers=layers,
    )
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), controller)


def with_random_hidden_layers(layers: Layers, seed: int) -> Layers:
    """The output stays zero."""
    random = np.random.default_rng(seed)
    return {
        name: jnp.asarray(random.normal(0, len(matrix) ** -0.5, matrix.shape) * (name != "output"), jnp.float32)
        for name, matrix in sorted(layers.items())
    }
