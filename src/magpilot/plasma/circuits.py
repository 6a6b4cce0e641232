"""How the coils, the passive structures and the iron respond to a change of flux."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float
from scipy import linalg

from magpilot.machine import magnetisation
from magpilot.machine.operators import Operators
from magpilot.plasma.flux_map import contract, steady

Sources = Float[Array, " source"]
Voltages = Float[Array, " supply"]
IronFlux = Float[Array, " iron"]  # linked by each of the iron's modes


class Circuits(eqx.Module):
    """One backward Euler step of the linear circuits, solved in advance.

    Its modes do not affect one another, whatever multiple of its resistance the wall has. So a
    batch of plasmas can differ in that, and still share every matrix.
    """

    step: Float[Array, ""]  # s
    resistance: Sources  # ohm
    modes: Float[Array, "source mode"]
    gains: Float[Array, " mode"]  # the change of each, per flux imposed on it
    wall_shares: Float[Array, " mode"]  # of each one's impedance that is the wall's resistance
    iron_links: Float[Array, "mode iron"]  # H
    iron_inductance: Float[Array, "iron iron"]  # with the circuits following
    iron_reluctance: Float[Array, "iron iron"]  # of all that is not iron, as the modes see it
    iron_start: int = eqx.field(static=True)  # among the sources

    @classmethod
    def build(cls, operators: Operators, step: float | None, coils_held: bool) -> "Circuits":
        """With no `step`, the passive currents are held too, as in a static solve."""
        inductance, resistance = (
            np.asarray(array, float) for array in (operators.inductance, operators.resistance)
        )
        impedance, each = inductance + (step or 0) * np.diag(resistance), np.eye(len(inductance))
        wall = each[:, operators.passives if step is not None else slice(0)]
        coils = slice(0) if coils_held else operators.coils
        others = np.c_[each[:, coils], each[:, operators.iron.stop :]]
        sizes, turned = linalg.eigh(others.T @ impedance @ others)
        others = others @ turned
        wall = wall - (others / sizes) @ others.T @ impedance @ wall
        wall_resistance = np.diag(resistance[operators.passives][: wall.shape[1]])
        times, turned = linalg.eigh(wall.T @ impedance @ wall, wall_resistance)
        modes, gains = np.c_[others, wall @ turned], -1 / np.r_[sizes, times]
        links = modes.T @ inductance[:, operators.iron]
        of_iron = inductance[operators.iron, operators.iron] + (links.T * gains) @ links
        reluctance = np.linalg.inv(of_iron) - np.eye(len(of_iron))
        shares = np.r_[0 * sizes, (step or 0) / times]
        arrays = (step or 0, resistance, modes, gains, shares, links, of_iron, reluctance)
        on_device = jax.device_put([np.asarray(array, operators.r.dtype) for array in arrays])
        return cls(*on_device, iron_start=operators.iron.start)  # type: ignore[misc]

    def with_wall(self, operators: Operators, factor: Float[Array, ""]) -> "Circuits":
        """With every passive structure's resistance multiplied. It is for time steps only."""
        gains, links = self.gains / (1 + (factor - 1) * self.wall_shares), self.iron_links
        change = contract("m,mij->ij", gains - self.gains, links[:, :, None] * links[:, None])
        return replace(
            self,
            resistance=self.resistance.at[operators.passives].multiply(factor),
            gains=gains,
            wall_shares=factor * self.wall_shares * gains / self.gains,
            iron_inductance=self.iron_inductance + change,
        )

    def excited(self, imposed: Sources) -> Float[Array, " mode"]:
        """By this flux through the sources, if the iron stays as it is."""
        return self.gains * contract("sm,s->m", self.modes, imposed)

    def sources(self, excited: Float[Array, " mode"] | float, iron: IronFlux) -> Sources:
        """The change that these modes make, with this one of the iron and all that follows it."""
        excited += self.gains * contract("mi,i->m", self.iron_links, iron)
        after = len(self.modes) - self.iron_start - len(iron)
        return contract("sm,m->s", self.modes, excited) + jnp.pad(iron, (self.iron_start, after))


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
    iron_slope: Float[Array, "iron iron"]  # of the modes' strengths by their flux
    iron_feedback: Float[Array, "iron iron"]  # how their own flux amplifies a change in them

    @classmethod
    def about(
        cls, operators: Operators, circuits: Circuits, before: Currents, iron_flux: IronFlux
    ) -> "Response":
        if not len(iron_flux):
            return cls(circuits, before.sources, *2 * [circuits.iron_inductance])
        iron_flux = steady(operators, iron_flux)
        strength, slope = _iron_line(operators, iron_flux)
        loop_gain = contract("ij,jk->ik", slope, circuits.iron_inductance)
        feedback = _inverse(jnp.eye(len(slope), dtype=slope.dtype) - loop_gain)
        feedback = checkpoint_name(feedback, "iron_feedback")  # Gradients then need not redo it.
        response = cls(circuits, before.sources, slope, feedback)
        return response._meeting(operators, before, iron_flux, strength)

    @classmethod
    def at(cls, operators: Operators, circuits: Circuits, now: Currents) -> "Response":
        return cls.about(operators, circuits, now, now.iron_flux(operators))

    def through(self, operators: Operators, before: Currents, iron_flux: IronFlux) -> "Response":
        """With the same slope, but exact at this flux. It is cheaper than a new slope."""
        if not len(iron_flux):
            return self
        return self._meeting(operators, before, iron_flux, _iron_strength(operators, iron_flux))

    def to(self, imposed: Sources) -> Sources:
        """The change of the sources that this flux through them causes."""
        circuits, excited = self.circuits, self.circuits.excited(imposed)
        on_iron = imposed[circuits.iron_start :][: len(self.iron_slope)]
        on_iron += contract("mi,m->i", circuits.iron_links, excited)
        return self._following(excited, contract("ij,j->i", self.iron_slope, on_iron))

    def holding(
        self, operators: Operators, circuit_currents: Float[Array, " circuit"], linkage: Sources
    ) -> Sources:
        """These currents, and all that follows from them and from the plasma's linkage."""
        held = jnp.pad(circuit_currents, (0, len(linkage) - len(circuit_currents)))
        return held + self.to(linkage + contract("st,t->s", operators.inductance, held))

    def _meeting(
        self, operators: Operators, before: Currents, flux: IronFlux, strength: IronFlux
    ) -> "Response":
        lag = strength - before.sources[operators.iron]
        lag += contract("ij,j->i", self.iron_slope, before.iron_flux(operators) - flux)
        return replace(self, unforced=before.sources + self._following(0, lag))

    def _following(self, excited: Array | float, iron_change: Float[Array, " iron"]) -> Sources:
        return self.circuits.sources(excited, contract("ij,j->i", self.iron_feedback, iron_change))


@jax.custom_jvp
def _inverse(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """By elimination without pivoting, since it is nearly positive definite.

    LAPACK is slower for a batch, and waits on XLA's thread pool, so two at once can hang for good.
    """

    def eliminate(index: Array, rows: Array) -> Array:
        is_pivot, column = jnp.arange(len(rows)) == index, rows[:, index]
        row = jnp.where(is_pivot, 1, rows[index]) / column[index]
        others = jnp.where(is_pivot, 0, rows) - column[:, None] * row
        return jnp.where(is_pivot[:, None], row, others)

    return jax.lax.fori_loop(0, len(matrix), eliminate, matrix)


@_inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = _inverse(*primals)
    return inverse, -contract("ij,jk,kl->il", inverse, *tangents, inverse)


def iron_error(operators: Operators, used: IronFlux, found: IronFlux) -> Float[Array, ""]:
    """Of having linearised the iron at `used`: roughly, the square of the miss in T."""
    return ((operators.iron_peaks * (found - used)) ** 2).sum()


def damp_iron(
    operators: Operators, response: Response, used: IronFlux, found: IronFlux
) -> IronFlux:
    """Go towards `found` for as long as the energy falls.

    A whole Newton step from below the knee would land far into saturation, and can cycle.
    """
    if not len(used):
        return used
    operators, response, start, step = jax.lax.stop_gradient(
        (operators, response, used, found - used)
    )
    pulls = contract("cij,jk->cik", operators.cluster_forms, jnp.c_[start, step])
    at_start, across, along = (
        (pulls[..., i] * x).sum(1) for i, x in ((0, start), (0, step), (1, step))
    )
    fractions = jnp.append(0.8 ** jnp.arange(32, dtype=used.dtype), 0)[:, None]
    squared = jnp.maximum(at_start + fractions * (2 * across + fractions * along), 0)
    secant = magnetisation.reluctivity(operators.bh_curve, squared.ravel(), jnp)[0]
    in_iron = (
        operators.cluster_volumes * secant.reshape(squared.shape) * (across + fractions * along)
    )
    # The energy's slope along the step. The linearised one is zero at its end.
    in_air = step @ response.circuits.iron_reluctance @ step
    descent = in_air + step @ step - step @ response.iron_slope @ step
    slopes = (in_iron - in_iron[-1]).sum(axis=1) + fractions[:, 0] * in_air - descent
    fraction = jnp.where(slopes < 0.3 * descent, fractions[:, 0], fractions[-2, 0]).max()
    return used + jnp.where(iron_error(operators, start, start + step) < 1e-3, 1, fraction) * (
        found - used
    )


def _reluctivities(operators: Operators, squared: Float[Array, " cluster"]) -> tuple[Array, Array]:
    """The secant and its curvature at each cluster's B squared, times its volume."""
    secant, curvature = magnetisation.reluctivity(operators.bh_curve, squared, jnp)
    return operators.cluster_volumes * secant, operators.cluster_volumes * curvature


def _iron_strength(operators: Operators, flux: IronFlux) -> Float[Array, " iron"]:
    """The sources that make the reference medium act as iron."""
    roots, clusters = operators.cluster_roots, operators.root_clusters
    fields, count = contract("ri,i->r", roots, flux), len(operators.cluster_volumes)
    secant, _ = _reluctivities(operators, jax.ops.segment_sum(fields**2, clusters, count, True))
    return flux - contract("r,ri->i", secant[clusters] * fields, roots)


def _iron_line(operators: Operators, flux: IronFlux) -> tuple[IronFlux, Float[Array, "iron iron"]]:
    """That strength, which here costs almost nothing more, and its slope."""
    pulls = contract("cij,j->ci", operators.cluster_forms, flux)  # half the slope of B squared
    secant, curvature = _reluctivities(operators, contract("ci,i->c", pulls, flux))
    hessian = contract("c,cij->ij", secant, operators.cluster_forms)
    hessian += contract("ci,cj->ij", pulls * curvature[:, None], pulls)
    return flux - contract("c,ci->i", secant, pulls), jnp.eye(len(flux), dtype=flux.dtype) - hessian
