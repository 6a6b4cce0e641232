"""A controller whose feedback is a neural network."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.control.controller import Controller, Parameters
from magpilot.control.signals import Measurements, Reference
from magpilot.plasma.circuits import Voltages


class Memory(eqx.Module):
    pending: Float[Array, "delay supply"]  # the latest feedback, newest first, over the limits
    current_integral: Float[Array, ""]  # of the current's scaled error


class NeuralController(Controller):
    """Its parameters are hidden layers numbered from "0", then "output". Biases are last rows."""

    measurement_gains: Measurements  # the inverse of each one's typical deviation
    common_mode: Measurements  # a unit vector along the flux loops' mean
    current_weights: Measurements  # give the plasma current's error, scaled
    integral_gain: Float[Array, ""]  # for each step
    empty_pending: Float[Array, "delay supply"]

    def initial_memory(self) -> Memory:
        return Memory(self.empty_pending, jnp.zeros_like(self.integral_gain))

    def act(
        self, memory: Memory, deviations: Measurements, reference: Reference
    ) -> tuple[Memory, Voltages]:
        scaled = deviations * self.measurement_gains
        # The flux consumed shifts all loops alike, by far more than the shape does.
        common = (scaled * self.common_mode).sum()
        current_error = (deviations * self.current_weights).sum()
        integral = memory.current_integral + self.integral_gain * current_error
        summary = jnp.stack([common / 20, current_error, integral])
        errors = jnp.arcsinh(jnp.append(scaled - common * self.common_mode, summary))
        inputs = jnp.concatenate([errors, 4 * memory.pending.ravel(), reference.features])

        volts = self.limited(reference, self.voltage_limits * network(self.parameters, inputs))
        feedback = (volts - reference.voltages) / self.voltage_limits
        return Memory(jnp.vstack([feedback, memory.pending[:-1]]), integral), volts


def network(layers: Parameters, inputs: Float[Array, " input"]) -> Float[Array, " output"]:
    """The output layer also sees the inputs, which makes linear feedback easy to learn."""

    def affine(name: str, values: Array) -> Array:
        return jnp.matmul(jnp.append(values, 1), layers[name], precision="highest")

    hidden = inputs
    for index in range(len(layers) - 1):
        hidden = jnp.tanh(affine(str(index), hidden))
    return affine("output", jnp.append(inputs, hidden))
