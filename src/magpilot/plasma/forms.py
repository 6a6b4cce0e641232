"""The forms that a profile can be given in.

Each gives two functions of flux, of order 1, whose current density is proportional to
`pressure R / r0 + field r0 / R`. So the first is p' and the second FF', but for their units.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from magpilot.plasma import basis
from magpilot.plasma.levels import Levels

Terms = tuple[Array, Array]  # pressure, field

_TABLE_POINTS = 401


class Parametric(eqx.Module):
    """beta and 1 - beta, times (1 - psi_n^alpha)^gamma."""

    alpha: Float[Array, ""]
    beta: Float[Array, ""]
    gamma: Float[Array, ""]

    @property
    def width(self) -> Float[Array, ""]:
        """In cells, to average over. A steep edge needs two."""
        return jnp.clip(6 - 5 * self.gamma, 1, 2)

    def __call__(self, levels: Levels) -> Terms:
        alpha, exponent = self.alpha, self.gamma + 1
        change = levels.change / levels.normalised
        powered = _power(levels.normalised, alpha)
        mean = 1 - powered * (1 + alpha * (alpha - 1) / 24 * jnp.minimum(change, 2) ** 2)
        span = _resolvable(alpha * powered * change)
        high, low = (_power(mean + side * span, exponent) for side in (0.5, -0.5))
        density = (high - low) / (span * exponent) * levels.side
        return self.beta * density, (1 - self.beta) * density


class Tabulated(eqx.Module):
    """Linear between equally spaced values of psi_n."""

    values: Float[Array, "2 point"]
    integrals: Float[Array, "2 point"]  # from the axis
    width: Float[Array, ""]

    @classmethod
    def through(cls, normalised: np.ndarray, terms: Float[np.ndarray, "2 point"]) -> "Tabulated":
        points = np.linspace(0, 1, _TABLE_POINTS)
        values = np.array([np.interp(points, normalised, term) for term in terms])
        values /= 2 * values.sum(axis=0).mean()
        is_steep = np.abs(values[:, -1]).max() > 0.05 * np.abs(values).max()
        integrals = scipy.integrate.cumulative_trapezoid(values, points, initial=0)
        return cls(*map(jnp.asarray, (values, integrals, 1.0 + is_steep)))

    def __call__(self, levels: Levels) -> Terms:
        span = _resolvable(levels.change)
        high, low = (self._integrals_to(levels.normalised + side * span) for side in (0.5, -0.5))
        pressure, field = (high - low) / span * levels.side
        return pressure, field

    def _integrals_to(self, normalised: Array) -> Array:
        intervals = _TABLE_POINTS - 1
        place = jnp.minimum(normalised, 1) * intervals
        index = jnp.clip(place.astype(jnp.int32), 0, intervals - 1)
        share, start, end = place - index, self.values[:, index], self.values[:, index + 1]
        return self.integrals[:, index] + share * (start + share * (end - start) / 2) / intervals


class Polynomials(eqx.Module):
    """What a reconstruction fits."""

    weights: Float[Array, "2 term"]

    @property
    def width(self) -> Float[Array, ""]:
        return jnp.ones((), self.weights.dtype)

    def __call__(self, levels: Levels) -> Terms:
        pressure, field = (basis.polynomial(row, levels.height) for row in self.weights)
        return pressure, field


Form = Parametric | Tabulated | Polynomials


def _resolvable(span: Array) -> Array:
    """In float32 a difference across a tiny span would be all rounding."""
    return jnp.sqrt(span**2 + jnp.finfo(span.dtype).eps ** 0.5)


def _power(base: Array, exponent: Float[Array, ""]) -> Array:
    """Zero for a negative base. Several times faster than `**`."""
    return jnp.where(base > 1e-7, jnp.exp(exponent * jnp.log(jnp.maximum(base, 1e-7))), 0)
