"""Flux surfaces, and the figures of an equilibrium that users quote."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from scipy.constants import mu_0

from magpilot.core import polygons
from magpilot.machine.operators import Operators
from magpilot.plasma.equilibrium import Equilibrium
from magpilot.plasma.flux_map import centroid, contract, differences
from magpilot.plasma.levels import change_across_cells, plasma_side
from magpilot.plasma.profile import share_per_density

_RAYS = 128  # for each level of the grid's refinement
_BISECTIONS = 12  # and then a secant


def boundary(operators: Operators, state: Equilibrium) -> Float[Array, "point 2"]:
    """The last closed flux surface, anticlockwise from its X-point or its contact with the wall."""
    topology, count = state.topology, _RAYS * operators.grade.refinement
    outward = jax.lax.stop_gradient(
        jnp.vstack([topology.limit_point, topology.x_points]) - topology.axis
    )
    bearings = jnp.arctan2(outward[:, 1], outward[:, 0])
    angles = bearings[0] + jnp.arange(count, dtype=bearings.dtype) * (2 * jnp.pi / count)
    # A ray goes straight to each X-point, so that the polygon cuts no corner of a double null.
    for bearing, exists in zip(bearings[1:], topology.has_x_points, strict=True):
        is_nearest = jnp.arange(count) == jnp.cos(angles - bearing).argmax()
        angles = jnp.where(is_nearest & exists, bearing, angles)
    rays = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)
    radii, _ = _along_rays(operators, state, rays, 1.0)
    return (topology.axis + radii[:, None] * rays).at[0].set(topology.limit_point)


def safety_factor(
    operators: Operators,
    state: Equilibrium,
    r_b_toroidal: Array | float,
    level: Array | float = 0.95,
    count: int = 2 * _RAYS,
) -> Float[Array, ""]:
    """Its magnitude, given R B on that surface. `count` rays find the surface."""
    angles = jnp.linspace(0, 2 * jnp.pi, count, endpoint=False, dtype=operators.r.dtype)
    rays = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1)
    radii, falls = _along_rays(operators, state, rays, level)
    major_radii = state.topology.axis[0] + radii * rays[:, 0]
    return jnp.abs(r_b_toroidal) * 2 * jnp.pi * (radii / (major_radii * falls)).mean()


def quick_q95(
    operators: Operators, state: Equilibrium, r_b_toroidal: Array | float
) -> Float[Array, ""]:
    """q95 as a sum over cells: good to a few per cent, and cheap enough for every step."""
    topology = state.topology
    normalised = topology.normalise(jnp.sign(state.plasma_current) * state.flux)
    width = jnp.maximum(change_across_cells(state.flux_map, topology), 0.02)
    on_surface = jnp.maximum(1 - jnp.abs(normalised - 0.95) / width, 0) / width
    on_surface *= plasma_side(operators, topology)
    area_over_r = contract("zr,r->z", on_surface, 1 / operators.r).sum()
    return jnp.abs(r_b_toroidal) * area_over_r * operators.spacing.prod() / topology.depth


def internal_inductance(state: Equilibrium) -> Float[Array, ""]:
    """li3, with the profile's r0 as the major radius."""
    upright = jnp.sign(state.plasma_current) * state.flux
    inside = (state.distribution * (upright - state.topology.boundary_flux)).sum()
    return 2 * inside / (mu_0 * jnp.abs(state.plasma_current) * state.profile.r0)


def poloidal_beta(operators: Operators, state: Equilibrium) -> Float[Array, ""]:
    """Four times the volume integral of the pressure, over mu0 Ip^2 r0."""
    pressure = state.profile.terms(state.levels(operators))[0] * operators.r / state.profile.r0
    pressure *= share_per_density(operators, state.plasma_current)
    slope = differences(state.flux_map.coefficients)[1] / operators.spacing[1]
    height = operators.z[:, None] - centroid(operators, state.distribution)[1]
    # By parts in Z, the integral of p is that of -p' (dpsi/dZ) Z.
    integral = -(pressure * slope * height).sum()
    return 4 * integral / (mu_0 * jnp.abs(state.plasma_current) * state.profile.r0)


def _along_rays(
    operators: Operators, state: Equilibrium, rays: Float[Array, "ray 2"], level: Array | float
) -> tuple[Float[Array, " ray"], Float[Array, " ray"]]:
    """The distance from the axis to a level of normalised flux, and the flux's fall there."""
    frozen = jax.lax.stop_gradient(state)
    axis = frozen.topology.axis

    def halve(_: int, bracket: tuple[Array, ...]) -> tuple[Array, ...]:
        inner, width, short, over = bracket  # The last two are of the level, at its ends.
        middle = inner + width / 2
        miss = frozen.topology.normalise(frozen.flux_map(axis + middle[:, None] * rays)) - aim
        is_inside = miss < 0
        short, over = jnp.where(is_inside, -miss, short), jnp.where(is_inside, over, miss)
        return jnp.where(is_inside, middle, inner), width / 2, short, over

    reach, aim = _reach(operators, frozen, rays), jax.lax.stop_gradient(level)
    whole = 0 * reach, reach, jnp.ones_like(reach), 0 * reach
    inner, width, short, over = jax.lax.fori_loop(0, _BISECTIONS, halve, whole)
    radii = inner + width * short / (short + over)
    flux, gradient = state.flux_map.with_gradient(state.topology.axis + radii[:, None] * rays)
    falls = jnp.maximum(-(gradient * rays).sum(axis=1), 0.02 * state.topology.depth / reach)
    # Bisection has no derivative. A Newton step of zero length has the right one.
    excess = (level - state.topology.normalise(flux)) * state.topology.depth
    return radii + (excess - jax.lax.stop_gradient(excess)) / falls, falls


def _reach(operators: Operators, state: Equilibrium, rays: Array) -> Float[Array, " ray"]:
    """How far each ray goes before it meets the wall or passes an X-point."""
    topology = state.topology
    to_wall = polygons.reach(operators.wall, topology.axis, rays, jnp)
    outward = topology.x_points - topology.axis
    to_x_points = (outward**2).sum(axis=1) / (rays[:, None] * outward).sum(axis=2)
    passes = (to_x_points > 0) & topology.has_x_points
    far = jnp.ptp(operators.wall, axis=0).sum()
    return jnp.c_[to_wall, jnp.where(passes, to_x_points, far)].clip(max=far).min(axis=1)
