"""Standing in for dead probes, from what the other sensors read.

A dead probe reads zero, but for its noise. A live one that reads so little loses nothing by being
taken for dead, so no fault has to be diagnosed and nothing has to be remembered.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.control.estimation import Prior
from magpilot.control.signals import Layout, Measurements

_PATTERNS = 32
_LEAST_DOUBT = 0.25  # so that a probe which no other can stand in for is not guessed wildly
_MISTRUST = 20.0  # The sensors' gains and offsets err by more than their noise.


class Repair(eqx.Module):
    least: Float[Array, " probe"]  # T, that a live one reads
    trust: Float[Array, " reading"]
    # The readings that currents can cause, over that. Each is scaled by how surely it is real.
    patterns: Float[Array, "reading pattern"]

    @classmethod
    def of(cls, layout: Layout, prior: Prior, least: float) -> "Repair":
        patterns, sizes, _ = np.linalg.svd(prior.readings.T / _MISTRUST, full_matrices=False)
        patterns = (patterns * sizes / np.hypot(1, sizes))[:, :_PATTERNS]
        return cls(*map(jnp.asarray, (np.full(layout.probe_count, least), prior.trust, patterns)))

    def __call__(self, measurements: Measurements, expected: Measurements) -> Measurements:
        """Their deviations. A dead probe's is the likeliest one, and its rate's is zero."""
        probes, readings = len(self.least), len(self.trust)
        is_dead = jnp.abs(measurements[:probes]) < self.least
        rates = is_dead[Layout(probes, 0, 0).differentiated]
        is_missing = jnp.concatenate([is_dead, np.zeros(readings - probes, bool), rates])
        is_missing = jnp.pad(is_missing, (0, len(measurements) - len(is_missing)))
        deviations = jnp.where(is_missing, 0, measurements - expected)

        weights = is_dead / (1 - (self.patterns[:probes] ** 2).sum(axis=1)).clip(_LEAST_DOUBT)

        def explained(values: Array) -> Array:
            causes = jnp.matmul(values, self.patterns[: len(values)], precision="highest")
            return jnp.matmul(causes, self.patterns[:probes].T, precision="highest")

        # Two of Jacobi's passes. The first is exact for one dead probe, and a third adds little.
        wanted = explained(deviations[:readings] / self.trust)
        guess = weights * wanted
        guess += weights * (wanted + explained(guess) - guess)
        return deviations + jnp.pad(guess * self.trust[:probes], (0, len(deviations) - probes))
