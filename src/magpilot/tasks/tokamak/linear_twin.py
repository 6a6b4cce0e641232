"""The twin, linearised about one plasma: from the supplies' volts to the measurements."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from magpilot.machine.description import Machine
from magpilot.plasma.linearisation import linearise
from magpilot.plasma.state import PlasmaState
from magpilot.tasks.tokamak.twin import Twin


class LinearTwin(NamedTuple):
    """In one step, x becomes `plant` [x, volts].

    The measurements are the sum, over ages, of `sensors` times the x of that age.
    """

    plant: Float[np.ndarray, "state state+supply"]
    sensors: Float[np.ndarray, "age measurement state"]
    delays: Float[np.ndarray, " supply"]  # steps
    growth_rate: float  # 1/s, with no feedback

    @classmethod
    def about(cls, machine: Machine, twin: Twin, plasma: PlasmaState) -> "LinearTwin":
        model = linearise(machine, twin.operators, plasma, {"any": machine.wall_polygon[0]})
        # Backward Euler, as the simulator steps.
        same, step = np.eye(len(model.A)), float(twin.circuits.step)
        plant = np.linalg.solve(same - step * model.A, np.c_[same, step * model.B])
        coils, sensors = len(machine.coils), len(machine.sensor_names)
        readings = np.r_[model.C[1 + coils : 1 + coils + sensors], model.C[1 : 1 + coils]]
        by_reading = np.asarray(jax.jacfwd(twin.sensors.exact)(jnp.zeros(twin.sensors.taps.shape)))
        by_state = by_reading.swapaxes(0, 1) @ readings
        return cls(plant, by_state, np.asarray(twin.delays), model.growth_rate)
