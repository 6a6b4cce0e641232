"""The classical controller: decoupled PID loops on estimates from the magnetic sensors."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.control.controller import MagnetController
from magpilot.control.signals import Measurements, Reference
from magpilot.plasma.circuits import Voltages

Loops = Float[Array, " loop"]


class PidMemory(eqx.Module):
    integral: Loops
    smoothed: Loops  # the errors, through the derivative's filter


class PidController(MagnetController):
    """Its one parameter, `log_gains`, has a row for each loop. The columns are the proportional,
    integral and derivative gains, and the time constant of the derivative's filter, all in steps.
    """

    times: Float[Array, " knot"]  # s, for which the next two are made
    estimators: Float[Array, "knot loop measurement"]
    decouplers: Float[Array, "knot supply loop"]  # V that change one error alone, by 1 in a step

    def initial_memory(self) -> PidMemory:
        return PidMemory(*jnp.zeros((2, self.estimators.shape[1]), self.estimators.dtype))

    def knot(self, reference: Reference) -> Array:
        return jnp.abs(self.times - reference.time).argmin()

    def act(
        self, memory: PidMemory, measurements: Measurements, reference: Reference
    ) -> tuple[PidMemory, Voltages]:
        knot = self.knot(reference)
        errors = (self.estimators[knot] * self.deviations(measurements, reference)).sum(axis=1)
        proportional, integral, derivative, lag = jnp.exp(self.parameters["log_gains"]).T
        # The first step has no earlier error to differ from.
        smoothed = jnp.where(memory.smoothed.any(), memory.smoothed, errors)
        change = (errors - smoothed) / (1 + lag)
        demands = proportional * errors + integral * memory.integral + derivative * change
        feedback = -(self.decouplers[knot] * demands).sum(axis=1)
        is_saturated = (jnp.abs(reference.voltages + feedback) > self.voltage_limits).any()
        memory = PidMemory(memory.integral + ~is_saturated * errors, smoothed + change)
        return memory, self.limited(reference, feedback)
