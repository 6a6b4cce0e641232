"""The time step: coil voltages in, the next equilibrium out.

Backward Euler for every circuit and for the plasma's lumped Ohm's law, with force balance at
the end of the step. A model of the current's diffusion would replace `_TimeStep.using`.
"""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from magpilot.machine.operators import Operators
from magpilot.plasma.circuits import (
    Circuits,
    Currents,
    IronFlux,
    Response,
    Sources,
    iron_error,
    resistive_loss,
)
from magpilot.plasma.equilibrium import Equilibrium, assess, improve, rigid_stiffness
from magpilot.plasma.fixed_point import converge
from magpilot.plasma.flux_map import Field, plasma_flux, plasma_linkage
from magpilot.plasma.profile import Profile
from magpilot.plasma.topology import Landmarks

_MAX_PASSES = 60


class PlasmaState(eqx.Module):
    equilibrium: Equilibrium
    profile: Profile
    resistivity: Float[Array, ""]  # ohm m
    improved: Field  # the equilibrium's distribution, one pass further on
    trend: Field  # its change over the last step

    @classmethod
    def at_rest(
        cls, equilibrium: Equilibrium, profile: Profile, resistivity: Float[Array, ""]
    ) -> "PlasmaState":
        distribution = equilibrium.distribution
        return cls(equilibrium, profile, resistivity, distribution, jnp.zeros_like(distribution))

    def failed(self, operators: Operators) -> Bool[Array, ""]:
        return self.equilibrium.residual > operators.grade.failure_residual


def plasma_resistance(
    operators: Operators, distribution: Field, resistivity: Float[Array, ""]
) -> Float[Array, ""]:
    """That which dissipates as much as the cells do, in ohm."""
    per_cell = 2 * jnp.pi * operators.r / (operators.spacing[0] * operators.spacing[1])
    return resistivity * (distribution**2 * per_cell).sum()


class _TimeStep(eqx.Module):
    operators: Operators
    response: Response
    before: PlasmaState
    imposed: Sources  # by the supplies and the resistances
    stiffness: Float[Array, " 2"]

    def __call__(self, guess: tuple[Field, IronFlux]) -> tuple[tuple[Field, IronFlux], Equilibrium]:
        """A pass that also moves the point about which the iron is linear."""
        operators, (distribution, iron_flux) = self.operators, guess
        before = self.before.equilibrium.currents
        response = self.response.through(operators, before, iron_flux)
        distribution, state = self.using(response, distribution)
        found = state.currents.iron_flux(operators)
        residual = state.residual + iron_error(operators, iron_flux, found)
        return (distribution, found), eqx.tree_at(lambda s: s.residual, state, residual)

    def using(
        self, response: Response, distribution: Field, landmarks: Landmarks | None = None
    ) -> tuple[Field, Equilibrium]:
        """Solve the circuits and Ohm's law exactly for this distribution, then improve it."""
        operators, before = self.operators, self.before.equilibrium
        own_flux = plasma_flux(operators, distribution)
        linkage = plasma_linkage(operators, distribution)
        # Working in changes keeps float32's rounding from acting as a voltage.
        moved = before.plasma_current * linkage - before.currents.plasma_linkage
        sources = response.unforced + response.to(self.imposed + moved)
        per_ampere = response.to(linkage)

        impedance = (distribution * own_flux).sum()
        impedance += response.circuits.step * plasma_resistance(
            operators, distribution, self.before.resistivity
        )
        surplus = before.plasma_current * impedance + (linkage * sources).sum()
        surplus -= (distribution * before.flux).sum()
        change = -surplus / (impedance + (linkage * per_ampere).sum())

        current = before.plasma_current + change
        currents = Currents(sources + change * per_ampere, current * linkage)
        state, imbalance = assess(
            operators, self.before.profile, current, distribution, own_flux, currents, 0, landmarks
        )
        return improve(state, imbalance, self.stiffness), state


def advance(
    operators: Operators, circuits: Circuits, before: PlasmaState, voltages: Float[Array, " coil"]
) -> PlasmaState:
    """One step, with these voltages at the coils' terminals. Check `failed` on the result."""
    grade, currents = operators.grade, before.equilibrium.currents
    imposed = resistive_loss(operators, circuits, currents)
    imposed -= circuits.step * jnp.pad(voltages, (0, len(imposed) - len(voltages)))
    iron_flux = currents.iron_flux(operators)
    response = Response.about(operators, circuits, currents, iron_flux)
    stiffness = jnp.clip(rigid_stiffness(operators, before.equilibrium, response), 0.05, 0.8)
    step = _TimeStep(operators, response, before, imposed, stiffness)

    improved = before.improved + before.trend
    if grade.passes is None:
        (improved, _), state = converge(step, (improved, iron_flux), grade.tolerance, _MAX_PASSES)
    else:
        improved, state = step.using(response, improved)
        for _ in range(grade.passes - 1):
            improved, state = step.using(response, improved, state.topology.landmarks)
    trend = improved - before.improved
    return PlasmaState(state, before.profile, before.resistivity, improved, trend)
