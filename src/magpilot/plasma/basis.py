"""The functions of flux in which profiles evolve.

Their argument is the *height*, 1 - psi_n, and they vanish on the boundary. The first is the height
itself. The others average to zero over it, so they add almost nothing to a total.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Weights = Float[Array, " term"]

_EDGE_WIDTH = 0.02  # in height: a third of a cell at reference grade
_EDGE_TERM = 3  # its place among the current's terms


def polynomial(weights: Weights, height: Array) -> Array:
    """A sum of the height times the Jacobi polynomials P(0, 1) of it."""
    return height * _horner(_by_power(weights), height)


def polynomial_slope(weights: Weights, height: Array) -> Array:
    return _horner(_by_power(weights) * np.arange(1, len(weights) + 1), height)


def edge(height: Array) -> Array:
    """A step from 0 outside the plasma to 1 inside it."""
    return 1 - (_EDGE_WIDTH / (height + _EDGE_WIDTH)) ** 2


def current_shape(weights: Weights, height: Array) -> Array:
    """Polynomials and, given enough terms, a step: uniform resistivity keeps an edge current."""
    if len(weights) <= _EDGE_TERM:
        return polynomial(weights, height)
    others = jnp.append(weights[:_EDGE_TERM], weights[_EDGE_TERM + 1 :])
    return polynomial(others, height) + weights[_EDGE_TERM] * (edge(height) - 2 * height)


def each_term(series: Callable[[Weights, Array], Array], count: int, height: Array) -> Array:
    """Stacked along a new first axis."""
    return jax.vmap(series, (0, None))(jnp.eye(count, dtype=height.dtype), height)


def _by_power(weights: Weights) -> Weights:
    orders = range(len(weights))
    table = [
        [(-1) ** (k + m) * math.comb(k, m) * math.comb(k + m + 1, k) for m in orders]
        for k in orders
    ]
    return (weights[:, None] * jnp.array(table, weights.dtype)).sum(axis=0)


def _horner(by_power: Weights, height: Array) -> Array:
    total = jnp.full_like(height, by_power[-1])
    for power in reversed(range(len(by_power) - 1)):
        total = total * height + by_power[power]
    return total
