"""A controller for a Gymnasium environment: a neural network, with no memory and no reference."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.control.controller import Controller
from magpilot.control.network import Vector, network


class PlainController(Controller):
    """Its measurements are the observation, flattened as `gymnasium.spaces.flatten` does."""

    centres: Float[Array, " measurement"]
    gains: Float[Array, " measurement"]
    # The ends of each part of the action. For a choice: each option, in both.
    low: Float[Array, "*action"]
    high: Float[Array, "*action"]
    kind: str = eqx.field(static=True)  # of the action: "box" or "choice"

    @property
    def sizes(self) -> tuple[int, int]:
        """Of the network's inputs, and of its action."""
        return self.centres.size, self.low.size

    def initial_memory(self) -> None:
        return None

    def reference(self, step: Any) -> None:
        return None

    @jax.jit
    def __call__(self, memory: Any, measurements: Array, reference: Any) -> tuple[None, Array]:
        outputs = network(self.parameters, self.sense(None, measurements, None)[1])
        return self.drive(None, outputs[: self.low.size], None)

    def sense(self, memory: None, measurements: Array, reference: None) -> tuple[None, Vector]:
        return None, jnp.arcsinh((measurements.ravel() - self.centres) * self.gains)

    def drive(self, memory: None, action: Vector, reference: None) -> tuple[None, Array]:
        """`action` is from -1 to 1. Of a choice, the greatest is taken."""
        if self.kind == "choice":
            return None, self.low[action.argmax()].astype(jnp.int32)
        wanted = self.low + (action.reshape(self.low.shape) + 1) / 2 * (self.high - self.low)
        return None, jnp.clip(wanted, self.low, self.high)

    def action(self, driven: Array, reference: None) -> Vector:
        """One that `drive` turns into this."""
        if self.kind == "choice":
            return jnp.where(self.low == driven, 0.5, -0.5)
        return (
            2
            * (driven.reshape(self.low.shape) - self.low)
            / jnp.maximum(self.high - self.low, 1e-30)
            - 1
        ).ravel()
