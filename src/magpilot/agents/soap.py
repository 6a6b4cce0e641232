"""SOAP: Adam in the eigenbasis of each matrix's gradients (Vyas et al., arXiv:2409.11321).

Sensors and coils are strongly correlated, and a gradient through the simulator costs far more
than an eigendecomposition. So it pays to precondition each one well.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Matrix = Float[Array, "row column"]

_FIRST_BASES = 5  # updates, at each of which they are renewed


class Soap(eqx.Module):
    """The optimiser's state for one matrix."""

    count: Int[Array, ""]
    momentum: Matrix
    variance: Matrix  # in the bases
    covariances: tuple[Float[Array, "row row"], Float[Array, "column column"]]
    bases: tuple[Float[Array, "row row"], Float[Array, "column column"]]

    @classmethod
    def start(cls, matrix: Matrix) -> "Soap":
        rows, columns = (jnp.eye(size, dtype=matrix.dtype) for size in matrix.shape)
        return cls(jnp.int32(0), 0 * matrix, 0 * matrix, (0 * rows, 0 * columns), (rows, columns))

    def update(
        self, gradient: Matrix, every: int, inertia: float, memory: float
    ) -> tuple["Soap", Matrix]:
        """The next state, and the direction of ascent, with entries of order 1.

        The bases are renewed `every` so many updates. The mean keeps `inertia` of itself at each
        update, and the second moments keep `memory`.
        """
        covariances = (
            memory * self.covariances[0] + gradient @ gradient.T,
            memory * self.covariances[1] + gradient.T @ gradient,
        )

        def new_bases() -> Any:
            left, right = (jnp.linalg.eigh(c / (jnp.trace(c) + 1e-30))[1] for c in covariances)
            to_left, to_right = left.T @ self.bases[0], self.bases[1].T @ right
            return (left, right), to_left**2 @ self.variance @ to_right**2

        is_due = (self.count % every == 0) | (self.count < _FIRST_BASES)
        (left, right), variance = jax.lax.cond(
            is_due, new_bases, lambda: (self.bases, self.variance)
        )
        count = self.count + 1
        momentum = inertia * self.momentum + (1 - inertia) * gradient
        variance = memory * variance + (1 - memory) * (left.T @ gradient @ right) ** 2
        spread = jnp.sqrt(variance / (1 - memory**count))
        # The floor keeps directions that only rounding has excited from taking whole steps.
        whitened = (left.T @ momentum @ right) / (spread + 1e-4 * spread.max() + 1e-20)
        direction = left @ whitened @ right.T / (1 - inertia**count)
        return Soap(count, momentum, variance, covariances, (left, right)), direction
