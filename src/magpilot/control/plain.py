"""Controllers with no memory and no reference, which act through a network or by modes."""

from typing import Any

import jax.numpy as jnp

from magpilot.control.network import Vector, network
from magpilot.control.scaled import ScaledController


class PlainController(ScaledController):
    """The mean of MPO's policy."""

    def sense(self, memory: None, measurements: Any, reference: None) -> tuple[None, Any]:
        inputs = super().sense(memory, measurements, reference)[1]
        return None, inputs.__array_namespace__().asinh(inputs)

    def choose(self, inputs: Vector) -> Vector:
        return network(self.parameters, inputs)[: self.low.size]


class ActorController(ScaledController):
    def choose(self, inputs: Vector) -> Vector:
        return jnp.tanh(network(self.parameters, inputs))


class ModalController(ScaledController):
    """It cancels the orbit's strongest modes, as many as leave the least behind."""

    def choose(self, inputs: Vector) -> Vector:
        sizes = jnp.matmul(inputs, self.parameters["orbits"], precision="highest")
        actions = jnp.cumsum(sizes[:, None] * self.parameters["remedies"], axis=0)
        # Too great an action is shrunk as a whole: clipping would undo what its parts cancel.
        shares = 1 / jnp.abs(actions).max(axis=1).clip(1)
        left = (1 - shares) ** 2 * jnp.cumsum(sizes**2) + (sizes**2)[::-1].cumsum()[::-1] - sizes**2
        best = left.argmin()
        return shares[best] * actions[best]
