"""The magnetic axis, the X-points, and what bounds the plasma.

All flux here is *upright*: multiplied by the sign of the plasma current, so greatest on axis.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from magpilot.machine.operators import Operators
from magpilot.plasma.flux_map import Field, FluxMap, differences


class Landmarks(eqx.Module):
    """The axis, the lower and the upper X-point, and the visible wall point of most flux."""

    points: Float[Array, "4 2"]
    found: Bool[Array, " 4"]
    rows: Bool[Array, " z"]  # those of the grid that are not cut off from the axis


class Topology(eqx.Module):
    landmarks: Landmarks
    flux: Float[Array, " 4"]  # Wb, at the landmarks

    @property
    def axis(self) -> Float[Array, " 2"]:
        return self.landmarks.points[0]

    @property
    def x_points(self) -> Float[Array, "2 2"]:
        """Lower, then upper. They may be missing, or just outside the wall."""
        return self.landmarks.points[1:3]

    @property
    def has_x_points(self) -> Bool[Array, " 2"]:
        return self.landmarks.found[1:3]

    @property
    def _bounding_flux(self) -> Float[Array, " 3"]:
        return jnp.where(self.landmarks.found[1:], self.flux[1:], -jnp.inf)

    @property
    def boundary_flux(self) -> Float[Array, ""]:
        """A maximum, so continuous from limited through single to double null."""
        return self._bounding_flux.max()

    @property
    def limit_point(self) -> Float[Array, " 2"]:
        """The active X-point, or the contact with the wall."""
        return self.landmarks.points[1 + self._bounding_flux.argmax()]

    @property
    def x_points_or_limit(self) -> Float[Array, "2 2"]:
        """The limit point stands in for one that is missing, so that its error is finite."""
        return jnp.where(self.has_x_points[:, None], self.x_points, self.limit_point)

    @property
    def limited(self) -> Bool[Array, ""]:
        return self._bounding_flux.argmax() == 2

    @property
    def depth(self) -> Float[Array, ""]:
        """From the axis to the boundary, in Wb. Floored, so that a lost plasma stays finite."""
        return jnp.maximum(self.flux[0] - self.boundary_flux, 1e-9)

    def normalise(self, flux: Array) -> Array:
        """0 on axis and 1 on the boundary."""
        return (self.flux[0] - flux) / self.depth


def past_x_points(points: Array, found: Array, r: Array, z: Array) -> Array:
    """How far a place lies beyond the X-points, seen from the axis, in m.

    Where that is positive, flux above the boundary's is private flux and not plasma.
    """
    beyond = []
    for index in (1, 2):
        point = points[index]
        outward = point - points[0]
        outward = outward * jax.lax.rsqrt((outward**2).sum() + 1e-12) * found[index]
        offset = jnp.where(found[index], (outward * point).sum(), 1e3)
        beyond.append(outward[0] * r + outward[1] * z - offset)
    return jnp.maximum(*beyond)


def search(operators: Operators, flux_map: FluxMap, centre: Float[Array, " 2"]) -> Landmarks:
    """Look over the whole grid, so that nulls may appear and vanish from one step to the next."""
    flux_map, centre = jax.lax.stop_gradient((flux_map, centre))
    nulls, found = _nearest_nulls(operators, flux_map, centre)
    nulls = jax.lax.fori_loop(
        0, operators.grade.refinement, lambda _, points: _newton_step(flux_map, points)[0], nulls
    )
    wall = operators.wall_points
    heights = jnp.where(operators.open_cells, flux_map.coefficients[1:-1, 1:-1], -jnp.inf).max(
        axis=1
    )
    necks = _necks(heights, operators.z - nulls[0, 1])
    wall_flux = flux_map(wall)
    # Two rows nearer the axis, the plasma is surely higher than where it touches.
    row = (wall[:, 1] - operators.z[0]) / operators.spacing[1] - 2 * jnp.sign(
        wall[:, 1] - nulls[0, 1]
    )
    hidden = wall_flux > necks[jnp.clip(jnp.rint(row).astype(jnp.int32), 0, len(necks) - 1)]
    hidden |= past_x_points(nulls, found, wall[:, 0], wall[:, 1]) > 0
    wall_flux = jnp.where(hidden, -jnp.inf, wall_flux)
    return Landmarks(
        points=jnp.vstack([nulls, wall[wall_flux.argmax()]]),
        found=jnp.append(found, True),
        rows=(heights <= necks) | (necks >= wall_flux.max()),
    )


def _necks(heights: Float[Array, " z"], above_axis: Float[Array, " z"]) -> Float[Array, " z"]:
    """The least of the rows' greatest fluxes, between the axis and each row.

    No surface above it joins the two. That tells a divertor's flux from the plasma's even where
    the X-point between them lies behind the wall.
    """
    is_between = (above_axis * above_axis[:, None] > 0) & (
        jnp.abs(above_axis) <= jnp.abs(above_axis[:, None])
    )
    return jnp.where(is_between, heights, jnp.inf).min(axis=1)


def refine(flux_map: FluxMap, landmarks: Landmarks) -> Topology:
    """Follow landmarks of a nearly equal flux map. This is the step that carries derivatives."""
    start = jax.lax.stop_gradient(landmarks.points)
    moves = landmarks.found & (jnp.arange(4) < 3)
    points, flux, step_in_cells = _newton_step(flux_map, start, moves)
    return Topology(
        Landmarks(points, landmarks.found & (step_in_cells < 0.5), landmarks.rows), flux
    )


def _to_null(
    by_r: Array, by_z: Array, by_rr: Array, by_rz: Array, by_zz: Array
) -> tuple[Array, Array, Array]:
    """The way to the stationary point of a quadratic, and its Hessian's determinant."""
    determinant = by_rr * by_zz - by_rz**2
    inverse = 1 / jnp.where(jnp.abs(determinant) < 1e-18, 1e-18, determinant)
    step_r, step_z = by_rz * by_z - by_zz * by_r, by_rz * by_r - by_rr * by_z
    return step_r * inverse, step_z * inverse, determinant


def _newton_step(
    flux_map: FluxMap, points: Float[Array, "point 2"], moves: Array | bool = True
) -> tuple[Float[Array, "point 2"], Float[Array, " point"], Float[Array, " point"]]:
    """The new points, the flux there, and how many cells they wanted to move."""
    table = flux_map.derivatives(points, 2)
    by_r, by_z = table[:, 1, 0], table[:, 0, 1]
    step_r, step_z, _ = _to_null(by_r, by_z, table[:, 2, 0], table[:, 1, 1], table[:, 0, 2])
    wanted = jnp.stack([step_r * moves, step_z * moves], axis=1)
    step = jnp.clip(wanted, -flux_map.spacing, flux_map.spacing)
    flux = table[:, 0, 0] + (by_r * step[:, 0] + by_z * step[:, 1]) / 2
    return points + step, flux, jnp.abs(wanted / flux_map.spacing).max(axis=1)


def _nearest_nulls(
    operators: Operators, flux_map: FluxMap, centre: Float[Array, " 2"]
) -> tuple[Float[Array, "3 2"], Bool[Array, " 3"]]:
    """The maximum, and the saddles below and above, that are nearest the plasma's centre."""
    padded, spacing = flux_map.coefficients, flux_map.spacing
    middle = padded[1:-1, 1:-1]
    by_rr = padded[1:-1, 2:] - 2 * middle + padded[1:-1, :-2]
    by_zz = padded[2:, 1:-1] - 2 * middle + padded[:-2, 1:-1]
    by_rz = (padded[2:, 2:] - padded[2:, :-2] - padded[:-2, 2:] + padded[:-2, :-2]) / 4
    step_r, step_z, determinant = _to_null(*differences(padded), by_rr, by_rz, by_zz)
    step = jnp.maximum(jnp.abs(step_r), jnp.abs(step_z))
    x = (operators.r - centre[0]) / spacing[0]
    y = (operators.z[:, None] - centre[1]) / spacing[1]

    # Going outward, flux falls to a plasma's X-point and then rises. It does the opposite at
    # a saddle between two divertor coils.
    is_valley = x * x * by_rr + 2 * x * y * by_rz + y * y * by_zz > 0
    is_saddle = (determinant < 0) & is_valley
    is_peak = (determinant > 0) & (by_rr < 0)
    kind = jnp.where(is_peak, 0, jnp.where(is_saddle, jnp.where(y < 0, 1, 2), -1))
    kind = jnp.where(operators.open_cells & (step < 1), kind, -1)
    # Several nodes point to each null: the short step is the accurate one.
    rank = jnp.sqrt(x * x + y * y) + 4 * jnp.minimum(step, 1)
    index, found = _first_of_each_kind(rank, kind)
    row, column = jnp.divmod(index, len(operators.r))
    nodes = flux_map.origin + jnp.stack([column, row], axis=1).astype(spacing.dtype) * spacing
    return _newton_step(flux_map, jnp.where(found[:, None], nodes, centre))[0], found


def _first_of_each_kind(rank: Field, kind: Array) -> tuple[Array, Bool[Array, " 3"]]:
    """`argmin` as a `min` of rank and index packed together, which is many times faster."""
    none = jnp.iinfo(jnp.int32).max
    rows, columns = jnp.indices(rank.shape, jnp.int32, sparse=True)
    packed = (rank * 16).astype(jnp.int32) << 18 | (rows * rank.shape[1] + columns)
    candidates = tuple(jnp.where(kind == index, packed, none) for index in range(3))
    best = jnp.stack([candidate.min() for candidate in candidates])
    return best & (2**18 - 1), best != none
