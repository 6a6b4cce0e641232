"""A shape to aim for, and how far a flux map is from it."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped
from scipy.constants import mu_0

from magpilot.machine.operators import Operators
from magpilot.plasma.flux_map import Field, FluxMap, contract

Readings = Float[Array, " reading"]
Slopes = Float[Array, " point+2"]  # of the flux at the target, over a typical one


class Target(eqx.Module):
    boundary: Float[Array, "point 2"]
    x_points: Float[Array, "2 2"]  # lower, upper
    has_x_points: Shaped[Array, " 2"]  # true or false, or a weight between 0 and 1

    @property
    def half_axes(self) -> Float[Array, " 2"]:
        return jnp.ptp(self.boundary, axis=0) / 2

    def readings(self, operators: Operators, flux: Field) -> Readings:
        """The flux at the boundary and the X-points, then its gradient at the X-points."""
        points = jnp.vstack([self.boundary, self.x_points])
        values, gradients = FluxMap.through(operators, flux).with_gradient(points)
        return jnp.append(values, gradients[-2:])


class TargetFit(eqx.Module):
    target: Target
    source_readings: Float[Array, "reading source"]
    typical_slope: Float[Array, ""]  # Wb/m

    @classmethod
    def of(cls, operators: Operators, target: Target, current: Float[Array, ""]) -> "TargetFit":
        flux = jnp.zeros(operators.open_cells.shape, operators.r.dtype)
        by_node = jax.jacrev(lambda flux: target.readings(operators, flux))(flux)
        by_source = contract("en,sn->es", by_node.reshape(len(by_node), -1), operators.source_flux)
        radius = jnp.sqrt((target.half_axes**2).mean())
        return cls(
            target, by_source, mu_0 * jnp.abs(current) * target.boundary[:, 0].mean() / radius
        )

    def errors(
        self, slopes: Slopes, of_plasma: Readings | float, sources: Float[Array, " source"]
    ) -> Float[Array, " error"]:
        """In m. Their squares add up to the misfit, and they are linear in the last two."""
        target, count = self.target, len(self.target.boundary)
        readings = of_plasma + contract("es,s->e", self.source_readings, sources)
        flux, gradient = jnp.split(readings / self.typical_slope, [count + 2])
        weights = jnp.append(jnp.ones(count), target.has_x_points).astype(flux.dtype) / slopes
        level = (weights**2 * flux).sum() / (weights**2).sum()
        gradient *= jnp.repeat(target.has_x_points, 2) * target.half_axes[0] / 4
        return jnp.append(weights * (flux - level) / count**0.5, gradient)

    def slopes(self, flux_map: FluxMap) -> Slopes:
        gradients = flux_map.with_gradient(self.target.boundary)[1] / self.typical_slope
        # The floor stops points beside an X-point from taking over the fit.
        return jnp.sqrt(jnp.pad((gradients**2).sum(axis=1), (0, 2)) + 0.01)
