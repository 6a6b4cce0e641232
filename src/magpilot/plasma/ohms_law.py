"""Ohm's law for the plasma, as a few loops that are coupled to the circuits.

The first loop is the whole current distribution, and the lumped model has no other. With
diffusion each correction of the profile is a loop too, and the law is weighted by as many
functions of flux over R. That is its average on flux surfaces, with no contour traced.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.machine.operators import Operators
from magpilot.plasma import basis
from magpilot.plasma.circuits import Response, Sources
from magpilot.plasma.equilibrium import Equilibrium
from magpilot.plasma.flux_map import Field, contract, plasma_flux, plasma_linkage, steady, stored
from magpilot.plasma.least_squares import solve_small
from magpilot.plasma.profile import share_per_density
from magpilot.plasma.state import PlasmaState

Fields = Float[Array, "loop z r"]
Amplitudes = Float[Array, " loop"]  # A


class Loop(eqx.Module):
    """A pattern of cell currents, and what one ampere of it makes. Loops may be stacked."""

    pattern: Field
    own_flux: Field
    linkage: Sources
    followers: Sources  # the currents that it induces

    @classmethod
    def of(cls, operators: Operators, response: Response, pattern: Field) -> "Loop":
        linkage = plasma_linkage(operators, pattern)
        followers = response.to(steady(operators, linkage))
        return cls(pattern, stored(plasma_flux(operators, pattern)), linkage, followers)


def profile_patterns(operators: Operators, state: Equilibrium, height: Field) -> Fields:
    """Scaled so that a unit of each correction is the plasma current times its pattern."""
    profile = state.profile
    size = profile.scale * share_per_density(operators, state.plasma_current)
    shapes = basis.each_term(basis.current_shape, len(profile.corrections) + 1, height)
    # As a whole field: once flattened, a row that is only broadcast would be read cell by cell.
    return stored(shapes * stored(size * profile.r0 / operators.r + 0 * height))


def weigh(weights: Fields, field: Field) -> Float[Array, " loop"]:
    """Leading axes broadcast. As a product it is several times faster than as a sum."""
    cells = field.shape[-2] * field.shape[-1]
    return contract("...n,...n->...", *(a.reshape(*a.shape[:-2], cells) for a in (weights, field)))


class Coupling(eqx.Module):
    """The currents after a step, for one guess of the distribution. They are affine in flux."""

    whole: Loop
    corrections: Loop
    response: Response
    current: Float[Array, ""]  # A, before the step
    moved: Sources  # the change of linked flux if that current just took the new distribution
    weight_linkage: Float[Array, "loop source"]
    impedance: Float[Array, "loop loop"]  # H, with the circuits following
    surplus: Float[Array, " loop"]  # Wb, by which that current's own flux would break the law

    def driven(self, imposed: Sources) -> tuple[Amplitudes, Sources]:
        # Working in changes keeps float32's rounding from acting as a voltage.
        sources = self.response.unforced + self.response.to(imposed + self.moved)
        surplus = self.surplus + (self.weight_linkage * sources).sum(axis=1)
        changes = -solve_small(self.impedance, surplus)
        sources += _combined(changes, self.whole.followers, self.corrections.followers)
        return changes.at[0].add(self.current), sources

    def total(self, amplitudes: Amplitudes) -> Float[Array, ""]:
        return _combined(amplitudes, 1, self.corrections.pattern.sum(axis=(1, 2)))

    def joined(self, amplitudes: Amplitudes) -> Loop:
        """For one ampere of their total."""
        shares = amplitudes / self.total(amplitudes)
        return jax.tree.map(lambda *parts: _combined(shares, *parts), self.whole, self.corrections)


def _combined(amplitudes: Amplitudes, first: Array | float, others: Array) -> Array:
    """Written out, so that it fuses with its neighbours."""
    rest = (amplitudes[index + 1] * others[index] for index in range(len(others)))
    return stored(sum(rest, amplitudes[0] * first))


class OhmsLaw(eqx.Module):
    """For one step: weighted sums of the flux fall by those of drop * (current - driven)."""

    before: Equilibrium
    drop: Field  # H: each cell's resistance times the step
    driven: Field  # A: the current that needs no voltage
    debt: Float[Array, " loop"]  # Wb
    weights: Fields  # at the start of the step
    weight_linkage: Float[Array, "loop source"]
    corrections: Loop
    correction_impedance: Float[Array, "loop loop-1"]  # H, with the circuits following

    @classmethod
    def after(cls, operators: Operators, response: Response, before: PlasmaState) -> "OhmsLaw":
        plasma = steady(operators, before)
        state, area = plasma.equilibrium, operators.spacing.prod()
        drop = stored(response.circuits.step * plasma.cell_resistance(operators))
        driven = jnp.sign(state.plasma_current) * area * plasma.non_inductive
        weights = profile_patterns(operators, state, state.height)
        linkage = jax.vmap(plasma_linkage, (None, 0))(operators, weights)
        # These multiply only the last pass's correction, so they can be coarse, and lag the plasma.
        own_flux = stored(jax.vmap(lambda weight: plasma_flux(operators, weight, 0.5))(weights[1:]))
        loops = Loop(weights[1:], own_flux, linkage[1:], jax.vmap(response.to)(linkage[1:]))
        columns = [weigh(weights, flux) for flux in loops.own_flux + drop * loops.pattern]
        impedance = jnp.array(columns, drop.dtype).reshape(-1, len(weights)).T
        impedance += contract("ls,ks->lk", linkage, loops.followers)
        debt = before.debts.plasma
        return cls(before.equilibrium, drop, driven, debt, weights, linkage, loops, impedance)

    def coupling(
        self, operators: Operators, response: Response, distribution: Field, owed: Array | float
    ) -> Coupling:
        """`owed` is from `bend`, for the last guess."""
        before, whole = self.before, Loop.of(operators, response, distribution)
        weights, linkage = steady(operators, (distribution[None], whole.linkage[None]))
        if before.profile.evolved:
            weights, linkage = self.weights, self.weight_linkage
        own = weigh(weights, whole.own_flux + self.drop * distribution)
        followed = steady(operators, own) + (linkage * whole.followers).sum(axis=1)
        return Coupling(
            whole=whole,
            corrections=self.corrections,
            response=response,
            current=before.plasma_current,
            moved=before.plasma_current * whole.linkage - before.currents.plasma_linkage,
            weight_linkage=linkage,
            impedance=jnp.c_[followed, self.correction_impedance],
            surplus=before.plasma_current * own
            + (self.debt + owed)
            - weigh(weights, before.flux + self.drop * self.driven),
        )

    def unpaid(self, operators: Operators, after: Equilibrium) -> Float[Array, " loop"]:
        """The difference of two stored fluxes is exact, so this is nearly free of rounding."""
        weights = after.distribution[None]
        if after.profile.evolved:
            weights = self._midway(operators, after.height)
        return self.debt + weigh(steady(operators, weights), self._imbalance(after))

    def bend(self, operators: Operators, after: Equilibrium) -> Float[Array, " loop"]:
        """What the law gains when its weights move from the step's start to its middle.

        It is of second order, so it can lag by a pass, and the weights' linkage is found just once.
        """
        if not after.profile.evolved:
            return 0 * self.debt
        return weigh(self._midway(operators, after.height) - self.weights, self._imbalance(after))

    def _imbalance(self, after: Equilibrium) -> Field:
        resistive = self.drop * (after.plasma_current * after.distribution - self.driven)
        return after.flux - self.before.flux + resistive

    def _midway(self, operators: Operators, height: Field) -> Fields:
        """The weights at the middle of the step. At either end, wobbles would pump li."""
        return profile_patterns(operators, self.before, (self.before.height + height) / 2)
