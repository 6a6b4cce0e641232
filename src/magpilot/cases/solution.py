"""What `solve` returns."""

from dataclasses import dataclass, field, fields
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.core import polygons
from magpilot.core.polygons import Points, Polygon
from magpilot.machine.description import Machine
from magpilot.machine.operators import Operators
from magpilot.plasma import surfaces
from magpilot.plasma.equilibrium import Equilibrium
from magpilot.plasma.profile import Profile


@dataclass(frozen=True)
class Slice:
    """A converged equilibrium, in SI units."""

    axis: Float[np.ndarray, " 2"]
    x_points: Points  # inside the wall, the active one first
    boundary: Polygon
    limited: bool
    plasma_current: float
    coil_currents: dict[str, float]
    q95: float
    li3: float
    poloidal_beta: float
    axis_flux: float
    boundary_flux: float
    flux: Float[np.ndarray, "z r"] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        values = {key.name: getattr(self, key.name) for key in fields(self) if key.name != "flux"}
        return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in values.items()}


@dataclass(frozen=True)
class Solution:
    """One slice for a static mode, or one for each time of an evolution."""

    slices: list[Slice]
    r: Float[np.ndarray, " r"]  # m, the grid of each slice's flux
    z: Float[np.ndarray, " z"]
    growth_rate: float  # 1/s, of the first slice
    time: Float[np.ndarray, " time"] | None = None  # s
    boundary_error: float | None = None  # m, root mean square from an inverse solve's target

    def to_json(self) -> dict[str, Any]:
        rows = [piece.to_json() for piece in self.slices]
        result = rows[0]
        if self.time is not None:
            result = {"time": self.time.tolist()} | {key: [r[key] for r in rows] for key in result}
        if self.boundary_error is not None:
            result["boundary_error"] = self.boundary_error
        return result | {"growth_rate": self.growth_rate if np.isfinite(self.growth_rate) else None}


@eqx.filter_jit
def _figures(
    operators: Operators, state: Equilibrium, profile: Profile, r_b_toroidal: Array
) -> tuple[Array, ...]:
    return (
        surfaces.boundary(operators, state),
        surfaces.safety_factor(operators, state, r_b_toroidal),
        surfaces.internal_inductance(state, profile),
        surfaces.poloidal_beta(operators, state, profile),
        state.topology.limited,
        state.topology.boundary_flux,
    )


def describe(
    machine: Machine,
    operators: Operators,
    state: Equilibrium,
    profile: Profile,
    r_b_toroidal: float,
) -> Slice:
    figures = _figures(operators, state, profile, jnp.asarray(r_b_toroidal))
    boundary, q95, li3, beta, limited, boundary_flux = map(np.asarray, figures)
    points, found, flux = map(np.asarray, jax.tree.leaves(state.topology))
    by_flux = 1 + np.argsort(-flux[1:3])
    x_points = points[by_flux[found[by_flux]]]
    sign = np.sign(float(state.plasma_current))
    currents = np.asarray(state.currents.sources)[operators.coils].tolist()
    return Slice(
        axis=points[0],
        x_points=x_points[polygons.contains(machine.wall_polygon, x_points)],
        boundary=boundary,
        limited=bool(limited),
        plasma_current=float(state.plasma_current),
        coil_currents=dict(zip(machine.coil_names, currents, strict=True)),
        q95=float(q95),
        li3=float(li3),
        poloidal_beta=float(beta),
        axis_flux=float(sign * flux[0]),
        boundary_flux=float(sign * boundary_flux),
        flux=np.asarray(state.flux),
    )
