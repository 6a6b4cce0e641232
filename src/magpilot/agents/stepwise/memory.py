"""The latest interactions, where compiled code can draw from them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int


class Transitions(NamedTuple):
    """Under any leading axes, and scaled as a controller meets them."""

    inputs: Float[Array, "... input"]
    actions: Float[Array, "... action"]
    rewards: Float[Array, "..."]
    next_inputs: Float[Array, "... input"]  # at an episode's end, its last
    is_terminal: Bool[Array, "..."]


class Memory(NamedTuple):
    rows: Transitions
    total: Int[Array, ""]  # that were ever added

    @classmethod
    def empty(cls, size: int, inputs: int, actions: int) -> "Memory":
        shapes = (size, inputs), (size, actions), size, (size, inputs), size
        return cls(Transitions(*map(np.zeros, shapes, "ffff?")), np.int32(0))  # type: ignore[arg-type]

    @staticmethod
    def bytes(size: int, inputs: int, actions: int) -> int:
        return size * (4 * (2 * inputs + actions + 1) + 1)

    @property
    def is_held(self) -> Bool[Array, " row"]:
        return jnp.arange(len(self.rows.rewards)) < self.total

    def added(self, row: Transitions) -> "Memory":
        at = self.total % len(self.rows.rewards)
        rows = jax.tree.map(lambda column, value: column.at[at].set(value), self.rows, row)
        return Memory(rows, self.total + 1)

    def drawn(self, shares: Float[Array, " draw"]) -> Transitions:
        """A share of 0 gives the latest, and one near 1 the earliest."""
        size = len(self.rows.rewards)
        ages = (shares * jnp.minimum(self.total, size)).astype(int)
        return jax.tree.map(lambda column: column[(self.total - 1 - ages) % size], self.rows)
