"""What the controllers with no memory and no reference share: scales on either side."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt32

from magpilot.control.controller import Controller, is_sound
from magpilot.control.network import Vector


class ScaledController(Controller):
    """Its measurements are one list of numbers. On its own, it takes the middle action.

    `sense`, `drive` and `action` take batches too, and stay in NumPy if the controller is.
    """

    centres: Float[Array, " measurement"]
    gains: Float[Array, " measurement"]
    # The ends of each part of the action. For a choice: each option, in both.
    low: Float[Array, "*action"]
    high: Float[Array, "*action"]
    kind: str = eqx.field(static=True)  # of the action: "box" or "choice"

    @classmethod
    def scaled_as(cls, other: "ScaledController", **values: Any) -> Self:
        shared = ("centres", "gains", "low", "high", "kind", "parameters")
        return cls.build(**{name: getattr(other, name) for name in shared} | values)

    @property
    def sizes(self) -> tuple[int, int]:
        """Of the inputs, and of the action."""
        return self.centres.size, self.low.size

    def initial_memory(self) -> None:
        return None

    def reference(self, step: Any) -> None:
        return None

    @jax.jit
    def __call__(self, memory: Any, measurements: Array, reference: Any) -> tuple[None, Array]:
        """With a bad measurement, a continuous action is as near to zero as it may be."""
        measurements = jnp.asarray(measurements, self.gains.dtype).reshape(self.gains.shape)
        is_good = is_sound(measurements)
        inputs = self.sense(None, jnp.where(is_good, measurements, self.centres), None)[1]
        action = self.drive(None, self.choose(inputs), None)[1]
        if self.kind == "choice":
            return None, action
        return None, jnp.where(is_good.all(), action, jnp.clip(0, self.low, self.high))

    def choose(self, inputs: Vector) -> Vector:
        return jnp.zeros(self.low.size)

    def sense(self, memory: None, measurements: Any, reference: None) -> tuple[None, Any]:
        return None, (measurements - self.centres) * self.gains

    def drive(self, memory: None, action: Any, reference: None) -> tuple[None, Any]:
        """`action` is from -1 to 1. Of a choice, the greatest is taken."""
        if self.kind == "choice":
            return None, self.low[action.argmax(axis=-1)].astype("int32")
        shaped = action.reshape(action.shape[:-1] + self.low.shape)
        wanted = (self.high + self.low) / 2 + shaped * (self.high - self.low) / 2
        return None, wanted.clip(self.low, self.high)

    def action(self, driven: Any, reference: None) -> Any:
        """One that `drive` turns into this."""
        if self.kind == "choice":
            return (self.low == driven[..., None]).astype("float32") - 0.5
        batch = driven.shape[: driven.ndim - self.low.ndim]
        shares = (2 * driven - self.high - self.low) / (self.high - self.low).clip(1e-30)
        return shares.reshape(*batch, self.low.size)


def key_from(inputs: Vector) -> UInt32[Array, " 2"]:
    """For a controller that samples, and yet is a pure function."""
    bits = jax.lax.bitcast_convert_type(inputs.astype(jnp.float32), jnp.uint32)
    return jax.random.fold_in(jax.random.PRNGKey(0), bits.sum(dtype=jnp.uint32))
