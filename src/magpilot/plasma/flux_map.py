"""Flux on the grid, and between its nodes."""

from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.machine.operators import Operators

Field = Float[Array, "z r"]
Tree = TypeVar("Tree")


def contract(subscripts: str, *operands: Array) -> Array:
    """`einsum` at full precision: by default a GPU rounds float32 products to ten bits."""
    return jnp.einsum(subscripts, *operands, precision="highest")


def stored(values: Array) -> Array:
    """The same values, computed once.

    On a CPU, XLA repeats a cheap result and all that it came from in each of its users, even
    across an `optimization_barrier`. It never repeats a division.
    """
    return values / jax.lax.stop_gradient(1 + 0 * values)


def steady(operators: Operators, values: Tree) -> Tree:
    """What changes slowly, and multiplies only a step's change. A rough slope leaves it out."""
    return jax.lax.stop_gradient(values) if operators.rough_slopes else values


def plasma_flux(operators: Operators, cell_currents: Field, detail: float = 1) -> Field:
    """In free space. The iron's share comes with the sources.

    `detail` is the share of the grade's modes to use. A plasma has little current in the finest.
    """
    count = round(detail * operators.grade.fourier_share * len(operators.z))
    # In these orders a batch stays ahead of R, so that no product has to transpose its rows.
    spectrum = contract("fcz,zr->fcr", operators.z_modes[:count], cell_currents)
    spectrum = jnp.matmul(spectrum, operators.mode_inductance[:count], precision="highest")
    return contract("zf,fr->zr", operators.z_sums[:, : 2 * count], spectrum.reshape(2 * count, -1))


def source_flux(operators: Operators, sources: Float[Array, " source"]) -> Field:
    spread = _spread_for_gradients if operators.rough_slopes else _spread
    return spread(operators.source_flux, sources).reshape(operators.open_cells.shape)


def _spread(table: Float[Array, "source cell"], sources: Float[Array, " source"]) -> Array:
    return contract("s,sn->n", sources, table)


# In JAX's own order for the gradient, XLA transposes the whole table for each use.
_spread_for_gradients = jax.custom_vjp(_spread)
_spread_for_gradients.defvjp(
    lambda table, sources: (_spread(table, sources), table),
    lambda table, gradient: (None, stored(contract("sn,n->s", table, gradient))),
)


def plasma_linkage(operators: Operators, cell_currents: Field) -> Float[Array, " source"]:
    """The plasma's flux through each source."""
    return contract("sn,n->s", operators.source_flux, cell_currents.ravel())


def centroid(operators: Operators, weights: Field) -> Float[Array, " 2"]:
    by_r, by_z = weights.sum(axis=0), weights.sum(axis=1)
    return jnp.stack([(by_r * operators.r).sum(), (by_z * operators.z).sum()]) / by_r.sum()


def differences(padded: Float[Array, "z+2 r+2"]) -> tuple[Field, Field]:
    """The change across each cell, along R and along Z."""
    return (padded[1:-1, 2:] - padded[1:-1, :-2]) / 2, (padded[2:, 1:-1] - padded[:-2, 1:-1]) / 2


class FluxMap(eqx.Module):
    """A bicubic spline of the flux. Its second derivatives are continuous."""

    coefficients: Float[Array, "z+2 r+2"]
    origin: Float[Array, " 2"]  # m
    spacing: Float[Array, " 2"]  # m

    @classmethod
    def through(cls, operators: Operators, flux: Field) -> "FluxMap":
        along_z = contract("yz,zr->yr", operators.z_prefilter, flux)
        coefficients = stored(contract("yr,sr->ys", along_z, operators.r_prefilter))
        return cls(coefficients, jnp.stack([operators.r[0], operators.z[0]]), operators.spacing)

    def __call__(self, points: Float[Array, "point 2"]) -> Float[Array, " point"]:
        return self.derivatives(points, 0)[:, 0, 0]

    def with_gradient(
        self, points: Float[Array, "point 2"]
    ) -> tuple[Float[Array, " point"], Float[Array, "point 2"]]:
        table = self.derivatives(points, 1)
        return table[:, 0, 0], jnp.stack([table[:, 1, 0], table[:, 0, 1]], axis=1)

    def derivatives(
        self, points: Float[Array, "point 2"], order: int
    ) -> Float[Array, "point order+1 order+1"]:
        """Entry [i, j] is differentiated i times by R and j times by Z."""
        in_cells = (points - self.origin) / self.spacing
        last_cell = jnp.array(self.coefficients.shape[::-1], in_cells.dtype) - 4
        cells = jnp.clip(jnp.floor(jax.lax.stop_gradient(in_cells)), 0, last_cell)
        patches = jax.vmap(
            lambda cell: jax.lax.dynamic_slice(
                self.coefficients, (cell[1], cell[0]), (4, 4), allow_negative_indices=False
            )
        )(cells.astype(jnp.int32))
        weights = _basis(in_cells - cells, order)
        weights /= jnp.stack([self.spacing**n for n in range(order + 1)], axis=1)[..., None]
        along_r = _dot(patches[:, None], weights[:, 0, :, None])
        return _dot(along_r[:, :, None], weights[:, 1, None])


def _dot(first: Float[Array, "... 4"], second: Float[Array, "... 4"]) -> Array:
    """Written out, this sum fuses with its neighbours. A reduction would be ten times slower."""
    head, *others = (first[..., n] * second[..., n] for n in range(4))
    return sum(others, head)


# Coefficients of 1, t, t^2 and t^3 in the four B-splines and their first two derivatives.
_BASIS = [
    [[1, 4, 1, 0], [-3, 0, 3, 0], [6, -12, 6, 0]],
    [[-3, 0, 3, 0], [6, -12, 6, 0], [-6, 18, -18, 6]],
    [[3, -6, 3, 0], [-3, 9, -9, 3], [0, 0, 0, 0]],
    [[-1, 3, -3, 1], [0, 0, 0, 0], [0, 0, 0, 0]],
]


def _basis(fractions: Float[Array, "point 2"], order: int) -> Float[Array, "point 2 order+1 4"]:
    constant, linear, quadratic, cubic = jnp.array(_BASIS, fractions.dtype)[:, : order + 1] / 6
    t = fractions[..., None, None]
    return ((cubic * t + quadratic) * t + linear) * t + constant
