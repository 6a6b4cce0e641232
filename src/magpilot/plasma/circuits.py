"""How the coils, the passive structures and the iron respond to a change of flux."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.machine import magnetisation
from magpilot.machine.operators import Operators
from magpilot.plasma.flux_map import contract

Sources = Float[Array, " source"]
IronFlux = Float[Array, " iron"]  # linked by each of the iron's modes


class Circuits(eqx.Module):
    """One backward Euler step of the linear circuits, solved in advance."""

    step: Float[Array, ""]  # s
    gain: Float[Array, "source source"]  # change of each source, per flux imposed on each
    iron_followers: Float[Array, "source iron"]  # the same, per change of each iron mode
    iron_inductance: Float[Array, "iron iron"]  # with the circuits following

    @classmethod
    def build(cls, operators: Operators, step: float | None, coils_held: bool) -> "Circuits":
        """With no `step`, the passive currents are held too, as in a static solve."""
        inductance = np.asarray(operators.inductance, float)
        is_free = np.ones(len(inductance), bool)
        is_free[operators.coils], is_free[operators.passives] = not coils_held, step is not None
        is_free[operators.iron] = False
        impedance = inductance + (step or 0) * np.diag(operators.resistance)
        gain, free = np.zeros_like(inductance), np.ix_(is_free, is_free)
        gain[free] = -np.linalg.inv(impedance[free])
        followers = (np.eye(len(gain)) + gain @ inductance)[:, operators.iron]
        arrays = (np.float64(step or 0), gain, followers, inductance[operators.iron] @ followers)
        return cls(*(jnp.asarray(array, operators.r.dtype) for array in arrays))


class Currents(eqx.Module):
    """All that the circuits need to know of the past."""

    sources: Sources
    plasma_linkage: Sources  # Wb

    @classmethod
    def none(cls, operators: Operators) -> "Currents":
        return cls(jnp.zeros_like(operators.resistance), jnp.zeros_like(operators.resistance))

    def iron_flux(self, operators: Operators) -> IronFlux:
        linked = contract("is,s->i", operators.inductance[operators.iron], self.sources)
        return linked + self.plasma_linkage[operators.iron]


class Response(eqx.Module):
    """The sources after a step, as an affine function of the flux imposed on them.

    The iron is linearised, so using this once is one step of Newton's method for it.
    """

    circuits: Circuits
    unforced: Sources  # with no flux imposed
    iron_gain: Float[Array, "iron iron"]

    @classmethod
    def about(
        cls, operators: Operators, circuits: Circuits, before: Currents, iron_flux: IronFlux
    ) -> "Response":
        if not len(iron_flux):
            return cls(circuits, before.sources, circuits.iron_inductance)
        strength, slope = _iron_strength(operators, iron_flux)
        lag = strength - before.sources[operators.iron]
        lag += contract("ij,j->i", slope, before.iron_flux(operators) - iron_flux)
        feedback = contract("ij,jk->ik", slope, circuits.iron_inductance)
        solved = jnp.linalg.solve(jnp.eye(len(lag), dtype=lag.dtype) - feedback, jnp.c_[lag, slope])
        catch_up = contract("si,i->s", circuits.iron_followers, solved[:, 0])
        return cls(circuits, before.sources + catch_up, solved[:, 1:])

    def to(self, imposed: Sources) -> Sources:
        """The change of the sources that this flux through them causes."""
        followers = self.circuits.iron_followers
        iron = contract("ij,j->i", self.iron_gain, contract("si,s->i", followers, imposed))
        linear = contract("st,t->s", self.circuits.gain, imposed)
        return linear + contract("si,i->s", followers, iron)


def resistive_loss(operators: Operators, circuits: Circuits, before: Currents) -> Sources:
    """What the resistances take in a step, as imposed flux."""
    return circuits.step * operators.resistance * before.sources


def next_iron_flux(
    operators: Operators, used: IronFlux, found: IronFlux
) -> tuple[IronFlux, Float[Array, ""]]:
    """Where to linearise the iron next, and the error of having done so at `used`."""
    if not len(used):
        return used, jnp.zeros((), used.dtype)
    change = found - used
    squared = contract("ci,i->c", contract("cij,j->ci", operators.cluster_forms, change), change)
    largest = jnp.sqrt(jnp.maximum(squared.max(), 1e-20))  # T
    # An undamped step from below the knee would land far into saturation.
    return used + change * jnp.minimum(1, 0.5 / largest), largest**2


def _iron_strength(operators: Operators, flux: IronFlux) -> tuple[Array, Float[Array, "iron iron"]]:
    """The sources that make the reference medium act as iron, and their Jacobian."""
    forms, volumes = operators.cluster_forms, operators.cluster_volumes
    pulls = contract("cij,j->ci", forms, flux)
    secant, curvature = magnetisation.reluctivity(operators.bh_curve, (pulls * flux).sum(1), jnp)
    stiffness = contract("c,cij->ij", volumes * secant, forms)
    hessian = stiffness + contract("ci,cj->ij", pulls * (volumes * curvature)[:, None], pulls)
    identity = jnp.eye(len(flux), dtype=flux.dtype)
    return flux - (stiffness * flux).sum(axis=1), identity - hessian
