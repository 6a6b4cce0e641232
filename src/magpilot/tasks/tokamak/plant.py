"""A plant takes volts and gives named signals. References, rewards and limits are the task's."""

from typing import Any, Protocol

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int

from magpilot.control.signals import Measurements
from magpilot.plasma.circuits import Voltages
from magpilot.plasma.flux_map import FluxMap
from magpilot.plasma.target import Target
from magpilot.plasma.topology import Topology
from magpilot.tasks.task import Key


class Signals(eqx.Module):
    """True values, except for the measurements. Compiled code drops those that nothing reads."""

    measurements: Measurements
    solved: Bool[Array, ""]  # If not, the rest means nothing.
    plasma_current: Float[Array, ""]  # A
    coil_currents: Float[Array, " coil"]  # A
    voltages: Voltages  # at the terminals, during the last step
    centroid: Float[Array, " 2"]  # m, of the current
    q95: Float[Array, ""]
    boundary: Float[Array, "point 2"]
    flux_map: FluxMap
    topology: Topology


class Start(eqx.Module):
    step: Int[Array, ""]  # of the scenario
    steps_left: Int[Array, ""]
    plasma_current: Float[Array, ""]  # A
    target: Target


class Plant(Protocol):
    def reset(self, key: Key, start: Start) -> Any:
        """A state at this step, as near as may be to this plasma."""

    def step(self, state: Any, request: Voltages) -> Any: ...

    def signals(self, state: Any) -> Signals: ...
