"""One state of the plasma, and the pass over it that every mode of the solver repeats.

A mode guesses how the current is distributed and works out the sources that go with that.
`assess` then measures the force balance, and `improve` makes the next guess.
"""

from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from magpilot.machine.operators import Operators
from magpilot.plasma.circuits import Currents, Response
from magpilot.plasma.flux_map import (
    Field,
    FluxMap,
    centroid,
    contract,
    differences,
    plasma_linkage,
    source_flux,
    steady,
    stored,
)
from magpilot.plasma.levels import Levels
from magpilot.plasma.profile import Profile
from magpilot.plasma.topology import Landmarks, Topology, refine, search

_OVER_RELAXATION = 1.25


class Equilibrium(eqx.Module):
    """A solution only if `residual` is small enough: see `converged`."""

    plasma_current: Float[Array, ""]  # A
    distribution: Field  # each cell's share of it
    currents: Currents
    flux: Field  # Wb
    flux_map: FluxMap  # upright
    topology: Topology
    profile: Profile
    height: Field  # 1 - psi_n, and zero outside the plasma
    residual: Float[Array, ""]  # the share of the current that is out of balance; 2 if all is

    def converged(self, operators: Operators) -> Bool[Array, ""]:
        return self.residual <= operators.grade.tolerance

    def levels(self, operators: Operators) -> Levels:
        upright, width = jnp.sign(self.plasma_current) * self.flux, self.profile.form.width
        return Levels.of_cells(operators, upright, self.flux_map, self.topology, width)

    def coil_currents(self, operators: Operators) -> Float[Array, " coil"]:
        return self.currents.sources[operators.coils]

    def sensors(self, operators: Operators) -> Float[Array, " sensor"]:
        """The probes in T, then the flux loops in Wb."""
        plasma = contract("mn,n->m", operators.cell_sensors, self.distribution.ravel())
        others = contract("s,sm->m", self.currents.sources, operators.source_sensors)
        return self.plasma_current * plasma + others


def assess(
    operators: Operators,
    profile: Profile,
    plasma_current: Float[Array, ""],
    distribution: Field,
    flux_per_ampere: Field,
    currents: Currents,
    other_error: Float[Array, ""] | float = 0.0,
    landmarks: Landmarks | None = None,
) -> tuple[Equilibrium, Field]:
    """The state that these currents make, and the change that force balance asks of them."""
    flux = stored(plasma_current * flux_per_ampere + source_flux(operators, currents.sources))
    upright = jnp.sign(plasma_current) * flux
    flux_map = FluxMap.through(operators, upright)
    if landmarks is None:
        landmarks = search(operators, flux_map, centroid(operators, distribution))
    topology = refine(flux_map, landmarks)
    levels = Levels.of_cells(operators, upright, flux_map, topology, profile.form.width)
    profile, balanced = profile.balanced(operators, plasma_current, levels)
    imbalance = balanced - distribution
    residual = jax.lax.stop_gradient(jnp.abs(imbalance).sum() + other_error)
    is_sound = topology.landmarks.found[0] & (residual < 2)  # False for NaN
    residual = jnp.where(is_sound, residual, 2)
    state = Equilibrium(
        plasma_current=plasma_current,
        distribution=distribution,
        currents=currents,
        flux=flux,
        flux_map=flux_map,
        topology=topology,
        profile=profile,
        height=levels.height,
        residual=residual,
    )
    return state, imbalance


def rigid_shifts(
    operators: Operators, state: Equilibrium
) -> Iterator[tuple[Field, Float[Array, ""], Float[Array, ""]]]:
    """For R and then Z: the change of the distribution as it shifts by one cell, and two sums.

    An external flux whose sum over that change is the first holds the plasma so shifted, if the
    sources stay as they are. The second is the sum for the whole flux map shifted with it.
    """
    external, sign = source_flux(operators, state.currents.sources), jnp.sign(state.plasma_current)
    shifts = differences(jnp.pad(state.distribution, 1))
    external_slopes = differences(jnp.pad(external, 1, mode="edge"))
    slopes = differences(state.flux_map.coefficients)
    # The plasma's own field moves with it, but for the growth of its inductance with R.
    hoop = ((state.flux - external) * operators.spacing[0] / operators.r, 0)
    for axis, shift in enumerate(shifts):
        whole = sign * jnp.maximum((shift * slopes[axis]).sum(), 1e-12)
        yield shift, (shift * (external_slopes[axis] + hoop[axis])).sum(), whole


def rigid_stiffness(
    operators: Operators, state: Equilibrium, response: Response
) -> Float[Array, " 2"]:
    """The part of a rigid shift in R or Z that one plain pass undoes.

    It is small, which makes these the slow modes, and negative if the shift is unstable.
    """
    state, response = jax.lax.stop_gradient((state, response))
    stiffness = []
    for shift, restoring, whole in rigid_shifts(operators, state):
        linkage = plasma_linkage(operators, shift)
        induced = state.plasma_current * (linkage * response.to(linkage)).sum()
        stiffness.append((restoring - induced) / whole)
    return jnp.stack(stiffness)


def improve(
    operators: Operators, state: Equilibrium, imbalance: Field, stiffness: Float[Array, " 2"] | None
) -> Field:
    """The next distribution: a Picard step, and given their stiffness a Newton step in shifts."""
    if stiffness is None:
        return state.distribution + imbalance
    improved = state.distribution + _OVER_RELAXATION * imbalance
    shifts = differences(jnp.pad(steady(operators, state.distribution), 1))
    slopes = differences(steady(operators, state.flux_map.coefficients))
    most = operators.grade.refinement / 2  # cells
    for axis, (shift, slope) in enumerate(zip(shifts, slopes, strict=True)):
        cells = (imbalance * slope).sum() / jnp.maximum((shift * slope).sum(), 1e-12)
        improved += (
            jnp.clip(cells / stiffness[axis], -most, most) - _OVER_RELAXATION * cells
        ) * shift
    return improved
