"""Where the legs of the separatrix meet the wall."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.core import polygons
from magpilot.machine.operators import Operators
from magpilot.plasma.equilibrium import Equilibrium


def strike_points(operators: Operators, state: Equilibrium) -> Float[Array, "2 2 2"]:
    """For the lower and the upper X-point, those of its inner and its outer leg. NaN if none.

    Each leg is traced, since in a long divertor the nearest crossing may be another surface's.
    """
    topology, flux_map, length = state.topology, state.flux_map, operators.spacing.min()
    table = flux_map.derivatives(topology.x_points, 2)
    by_rr, by_rz, by_zz = table[:, 2, 0], table[:, 1, 1], table[:, 0, 2]
    # The flux rises fastest along this bearing, both towards the axis and away from it.
    bearings = jnp.arctan2(2 * by_rz, by_rr - by_zz) / 2
    outward = topology.x_points - topology.axis
    bearings += jnp.pi * (jnp.cos(bearings - jnp.arctan2(outward[:, 1], outward[:, 0])) < 0)
    spread = jnp.arccos(-(by_rr + by_zz) / jnp.hypot(by_rr - by_zz, 2 * by_rz)) / 2
    angles = (bearings[:, None] + spread[:, None] * jnp.array([[-1, 1], [1, -1]])).ravel()
    starts, levels = jnp.repeat(topology.x_points, 2, axis=0), jnp.repeat(topology.flux[1:3], 2)

    def follow(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        points, headings = carry
        flux, gradient = flux_map.with_gradient(points + length * headings)
        steepness = jnp.linalg.norm(gradient, axis=1, keepdims=True)
        normal = gradient / steepness
        points += length * headings + (levels - flux)[:, None] / steepness * normal
        along = normal[:, ::-1] * jnp.array([-1, 1])
        return (points, along * jnp.sign((along * headings).sum(axis=1, keepdims=True))), points

    headings = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)
    legs = jax.lax.scan(follow, (starts, headings), length=2 * len(operators.r))[1]
    found = jax.vmap(_first_crossing, (None, 1))(operators.wall, jnp.vstack([starts[None], legs]))
    return jnp.where(topology.has_x_points[:, None, None], found.reshape(2, 2, 2), jnp.nan)


def _first_crossing(wall: Float[Array, "vertex 2"], path: Float[Array, "point 2"]) -> Array:
    steps = jnp.diff(path, axis=0)
    shares = jax.vmap(lambda at, ray: polygons.reach(wall, at, ray, jnp))(
        path[:-1], steps[:, None]
    )[:, 0]
    first = (shares <= 1).argmax()
    return jnp.where(shares[first] <= 1, path[first] + shares[first] * steps[first], jnp.nan)
