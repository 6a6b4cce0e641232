"""Small linear problems, with bounds and without."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

Vector = Float[Array, " n"]


def minimise_within(
    hessian: Float[Array, "n n"], gradient: Vector, lower: Vector, upper: Vector
) -> Vector:
    """Minimise `x H x / 2 + g x` between bounds, by the primal active-set method."""
    frozen = jax.lax.stop_gradient((hessian, gradient, lower, upper))
    x, is_free = _active_set(*frozen)
    # Solving once more on the final set is what gives the derivative.
    at_bounds = jnp.where(x >= frozen[3], upper, lower)
    return _minimise_free(hessian, gradient, at_bounds, is_free)


def _minimise_free(hessian: Array, gradient: Vector, x: Vector, is_free: Array) -> Vector:
    identity = jnp.eye(len(x), dtype=x.dtype)
    fixed = jnp.where(is_free, 0, x)
    right = jnp.where(is_free, -gradient - (hessian * fixed).sum(axis=1), x)
    return jnp.linalg.solve(jnp.where(is_free[:, None] & is_free, hessian, identity), right)


def _active_set(
    hessian: Array, gradient: Vector, lower: Vector, upper: Vector
) -> tuple[Vector, Bool[Array, " n"]]:
    indices = jnp.arange(len(gradient))

    def change_one(carry: Any) -> Any:
        count, _, x, is_free = carry
        step = jnp.where(is_free, _minimise_free(hessian, gradient, x, is_free) - x, 0)
        bound = jnp.where(step > 0, upper, lower)
        room = jnp.where(step == 0, jnp.inf, (bound - x) / step)
        is_blocked = room.min() < 1
        blocks = is_blocked & (indices == room.argmin())
        x = jnp.where(blocks, bound, x + jnp.minimum(room.min(), 1) * step)
        slope = gradient + (hessian * x).sum(axis=1)
        inward = jnp.where(is_free | (lower >= upper), 0, jnp.where(x >= upper, slope, -slope))
        frees = ~is_blocked & (inward > 0) & (indices == inward.argmax())
        return count + 1, (blocks | frees).any(), x, (is_free & ~blocks) | frees

    start = jnp.clip(jnp.zeros_like(gradient), lower, upper)
    carry = (0, True, start, (start > lower) & (start < upper))
    return jax.lax.while_loop(lambda c: c[1] & (c[0] < 10 * len(start)), change_one, carry)[2:]


def solve_small(matrix: Float[Array, "n n"], right: Vector) -> Vector:
    """By elimination without pivoting, for a nearly positive definite matrix of a few rows.

    It fuses with its neighbours, where a call to LAPACK would take longer than the sums.
    """
    rows = jnp.c_[matrix, right]
    for index in range(len(rows)):
        pivot = rows[index] / jnp.where(rows[index, index] == 0, 1, rows[index, index])
        is_pivot = (np.arange(len(rows)) == index)[:, None]
        rows = jnp.where(is_pivot, pivot, rows - rows[:, index, None] * pivot)
    return rows[:, -1]
