"""The state-space model of small changes about an equilibrium."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.core import polygons
from magpilot.core.errors import ConvergenceError, needing
from magpilot.core.polygons import Points
from magpilot.core.traces import kept_jit
from magpilot.machine.description import Machine
from magpilot.machine.operators import Operators
from magpilot.plasma import surfaces
from magpilot.plasma.circuits import Circuits, Response
from magpilot.plasma.deformation import cell_responses, moved
from magpilot.plasma.equilibrium import rigid_stiffness
from magpilot.plasma.flux_map import Field, centroid, contract, plasma_flux
from magpilot.plasma.ohms_law import profile_patterns, weigh
from magpilot.plasma.state import PlasmaState

_TOLERANCE = 1e-3


@dataclass(frozen=True)
class LinearModel:
    """dx/dt = A x + B u and y = C x + D u, for changes from the equilibrium, in SI units."""

    A: Float[np.ndarray, "state state"]
    B: Float[np.ndarray, "state input"]
    C: Float[np.ndarray, "output state"]
    D: Float[np.ndarray, "output input"]
    states: list[str]
    inputs: list[str]
    outputs: list[str]
    # 1/s: negative if stable, and infinite if even perfect conductors could not hold the plasma.
    growth_rate: float

    def to_control(self) -> Any:
        """As a `StateSpace` of python-control, which allows no dots in names."""
        with needing("control"):
            import control
        names = {
            kind: [name.replace(".", "_") for name in getattr(self, kind)]
            for kind in ("states", "inputs", "outputs")
        }
        return control.ss(self.A, self.B, self.C, self.D, **names)


def linearise(
    machine: Machine, operators: Operators, plasma: PlasmaState, gaps: dict[str, Points]
) -> LinearModel:
    """The temperature, if any, is held. `gaps` has the point from which each is measured."""
    instant = Circuits.build(operators, 0.0, coils_held=False)
    found = jax.device_get(_derivatives(operators, instant, plasma, np.array([*gaps.values()])))
    if not (found.error < _TOLERANCE and np.isfinite(found.linked).all()):
        raise ConvergenceError("The plasma could not be linearised. Change its currents a little.")

    # The iron follows its flux at once, and an image keeps its own.
    count, circuits, iron = len(found.linked), operators.passives.stop, operators.iron
    bound = np.arange(circuits, len(operators.resistance))
    free = np.setdiff1d(np.arange(count), bound)
    constraints = found.linked.copy()
    constraints[iron] = np.eye(count)[iron] - found.iron_slope @ found.linked[iron]
    unknowns = np.eye(count)[:, free]
    unknowns[bound] = -np.linalg.solve(constraints[bound][:, bound], constraints[bound][:, free])

    resistance = np.diag(np.pad(operators.resistance[:circuits], (0, len(free) - circuits)))
    resistance[circuits:, circuits:] = found.plasma_resistance
    drive = np.pad(operators.wiring[:circuits], ((0, len(free) - circuits), (0, 0)))
    rates = np.linalg.solve(found.linked[free] @ unknowns, np.c_[-resistance, drive])
    system, inputs = np.split(rates, [len(free)], axis=1)
    coils = [f"{name} current" for name in machine.coil_names]
    places = ["axis", "centroid", "lower_x_point", "upper_x_point"]
    outputs = ["plasma_current", *coils, *machine.sensor_names]
    outputs += [f"{place}_{axis}" for place in places for axis in "rz"]
    outputs += [f"{name} gap" for name in gaps]
    exists = np.ones(len(outputs), bool)
    exists[-len(gaps) - 4 : -len(gaps)] = np.repeat(plasma.equilibrium.topology.has_x_points, 2)
    return LinearModel(
        A=system,
        B=inputs,
        C=found.outputs[exists] @ unknowns,
        D=np.zeros((exists.sum(), inputs.shape[1])),
        states=[
            *coils,
            *(f"passive mode {index + 1}" for index in range(operators.counts[1])),
            "plasma_current",
            *(f"profile term {index}" for index in range(1, len(free) - circuits)),
        ],
        inputs=[f"{name} voltage" for name in machine.supply_names],
        outputs=[name for name, keep in zip(outputs, exists, strict=True) if keep],
        growth_rate=float(np.linalg.eigvals(system).real.max()) if found.is_held else np.inf,
    )


class _Derivatives(eqx.Module):
    """By each source's current, and then by that of each of the plasma's loops."""

    linked: Float[Array, "unknown unknown"]  # Wb, through the same
    outputs: Float[Array, "output unknown"]
    plasma_resistance: Float[Array, "loop loop"]
    iron_slope: Float[Array, "iron iron"]
    is_held: Array  # by perfect conductors
    error: Float[Array, ""]


def _outside(boundary: Float[Array, "vertex 2"], points: Points) -> Float[Array, " point"]:
    """It changes as each point's signed distance from the boundary does."""
    nearest = jnp.linalg.norm(points[:, None] - boundary, axis=2).argmin(axis=1)
    sides = polygons.edges(boundary, jnp)
    normals = (sides[nearest] + sides[nearest - 1])[:, ::-1] * jnp.array([1, -1])
    offsets = points - boundary[nearest]
    # Far from a corner the offset gives the way out, and close to the boundary the normal does.
    ways = offsets * jnp.sign((offsets * normals).sum(axis=1, keepdims=True)) + normals
    ways = jax.lax.stop_gradient(ways / jnp.linalg.norm(ways, axis=1, keepdims=True))
    return (offsets * ways).sum(axis=1)


@kept_jit
def _derivatives(
    operators: Operators, instant: Circuits, plasma: PlasmaState, gap_points: Points
) -> _Derivatives:
    state, sources = plasma.equilibrium, len(operators.resistance)
    cells, error = cell_responses(operators, state)
    weights = patterns = state.distribution[None]
    if state.profile.evolved:
        weights = profile_patterns(operators, state, state.height)
        corrections = weights[1:] - weights[1:].sum(axis=(1, 2), keepdims=True) * patterns
        patterns = jnp.vstack([patterns, corrections])

    def geometry(flux: Field) -> Float[Array, " output"]:
        changed = moved(operators, state, flux)
        places = changed.topology.axis, centroid(operators, changed.distribution)
        gaps = _outside(surfaces.boundary(operators, changed), gap_points)
        return jnp.hstack([*places, changed.topology.x_points.ravel(), gaps])

    # Weighted sums of the flux, each of which the cells and the sources feed.
    sums = jnp.vstack([weights, jax.jacrev(geometry)(0 * state.flux)])
    by_cell = jax.vmap(lambda row: plasma_flux(operators, row).ravel())(sums)
    by_source = contract("an,sn->as", sums.reshape(len(sums), -1), operators.source_flux)
    by_cell = jnp.vstack([operators.source_flux, by_cell, operators.cell_sensors])
    by_source = jnp.vstack([operators.inductance, by_source, operators.source_sensors.T])
    rows = contract("an,un->au", by_cell, cells) + jnp.pad(by_source, ((0, 0), (0, len(weights))))
    linked, shape, sensors = jnp.split(rows, [len(cells), sources + len(sums)])

    own = jnp.eye(len(cells))
    ideal = Response.at(operators, instant, state.currents)
    return _Derivatives(
        linked=linked,
        outputs=jnp.vstack([own[sources], own[operators.coils], sensors, shape]),
        plasma_resistance=weigh(weights[:, None], plasma.cell_resistance(operators) * patterns),
        iron_slope=ideal.iron_slope,
        is_held=rigid_stiffness(operators, state, ideal).min() > 0,
        error=error,
    )
