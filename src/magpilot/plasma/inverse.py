"""The inverse mode: the coil currents, within limits, that come nearest to a shape."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped
from scipy.constants import mu_0

from magpilot.core import polygons
from magpilot.machine.operators import Operators
from magpilot.plasma.circuits import (
    Circuits,
    Currents,
    IronFlux,
    Response,
    damp_iron,
    iron_error,
    resistive_loss,
)
from magpilot.plasma.direct import elliptical_distribution
from magpilot.plasma.equilibrium import Equilibrium, assess, improve
from magpilot.plasma.evolution import plasma_resistance
from magpilot.plasma.fixed_point import converge
from magpilot.plasma.flux_map import Field, FluxMap, contract, plasma_flux, plasma_linkage
from magpilot.plasma.least_squares import minimise_within
from magpilot.plasma.profile import Profile

Coils = Float[Array, " coil"]

_MAX_PASSES = 200
_VOLTAGE_COST = 8e-4  # the error that a supply's whole voltage is worth, over the plasma's radius
_OVER_VOLTAGE = 100  # how much more steeply the cost rises past the limit


class Target(eqx.Module):
    boundary: Float[Array, "point 2"]
    x_points: Float[Array, "2 2"]  # lower, upper
    has_x_points: Shaped[Array, " 2"]  # true or false, or a weight between 0 and 1

    @property
    def half_axes(self) -> Float[Array, " 2"]:
        return jnp.ptp(self.boundary, axis=0) / 2


class CoilFreedom(eqx.Module):
    """What the coils may do. One is held by making its bounds equal."""

    lower: Coils  # A
    upper: Coils
    rest: Coils  # A: the currents are drawn towards these
    pull: Coils  # m/A: the boundary error that costs as much as an ampere away from rest
    voltage_limits: Coils  # V. They apply only if there is a past.


class Past(eqx.Module):
    """The state one step earlier, which drives eddy currents and, by Ohm's law, sets the flux."""

    currents: Currents
    flux: Field
    resistivity: Float[Array, ""]  # ohm m
    exists: Bool[Array, ""]

    @classmethod
    def none(cls, operators: Operators) -> "Past":
        flux = jnp.zeros(operators.open_cells.shape, operators.r.dtype)
        return cls(Currents.none(operators), flux, jnp.zeros((), flux.dtype), jnp.array(False))


class InverseGuess(eqx.Module):
    distribution: Field
    iron_flux: IronFlux
    coil_currents: Coils
    slopes: Float[Array, " point+2"]  # of the flux at the target, which turn its errors into m
    neutral_rest: Coils  # the `rest` at which no coil of this solution would need holding

    @classmethod
    def cold(cls, operators: Operators, target: Target) -> "InverseGuess":
        centre = polygons.centroid(target.boundary, jnp)
        zeros = jnp.zeros_like(operators.resistance)
        return cls(
            distribution=elliptical_distribution(operators, centre, target.half_axes),
            iron_flux=zeros[operators.iron],
            coil_currents=zeros[operators.coils],
            slopes=jnp.ones(len(target.boundary) + 2, zeros.dtype),
            neutral_rest=zeros[operators.coils],
        )


class _InversePass(eqx.Module):
    operators: Operators
    circuits: Circuits
    profile: Profile
    plasma_current: Float[Array, ""]
    target: Target
    freedom: CoilFreedom
    past: Past
    source_readings: Float[Array, "reading source"]

    def __call__(self, guess: InverseGuess) -> tuple[InverseGuess, Equilibrium]:
        operators, before, coils = self.operators, self.past.currents, self.operators.coils
        response = Response.about(operators, self.circuits, before, guess.iron_flux)
        own_flux = plasma_flux(operators, guess.distribution)
        linkage = self.plasma_current * plasma_linkage(operators, guess.distribution)
        own = jnp.eye(coils.stop, len(linkage), dtype=linkage.dtype)
        by_coil = own + jax.vmap(response.to)(operators.inductance[coils])
        in_medium = own + contract("ct,st->cs", operators.inductance[coils], self.circuits.gain)
        imposed = linkage - before.plasma_linkage + resistive_loss(operators, self.circuits, before)
        sources = response.unforced + response.to(imposed)
        sources += contract("c,cs->s", guess.coil_currents - before.sources[coils], by_coil)

        errors, by_source = self._errors(guess, own_flux, linkage, sources)
        jacobians = (contract("es,cs->ec", by_source, rates) for rates in (by_coil, in_medium))
        change, neutral_rest = self._fit(guess, errors, *jacobians)
        # In the knee a few amperes swing the whole core, so the iron settles before coils move.
        unmoved = Currents(sources, linkage).iron_flux(operators)
        to_bounds = jnp.clip(guess.coil_currents, self.freedom.lower, self.freedom.upper)
        is_settled = iron_error(operators, guess.iron_flux, unmoved) < 0.1
        change = jnp.where(is_settled, change, to_bounds - guess.coil_currents)
        currents = Currents(sources + contract("c,cs->s", change, by_coil), linkage)
        found = currents.iron_flux(operators)
        iron_flux = damp_iron(operators, response, guess.iron_flux, found)
        error = iron_error(operators, guess.iron_flux, found) + ~is_settled
        state, imbalance = assess(
            operators,
            self.profile,
            self.plasma_current,
            guess.distribution,
            own_flux,
            currents,
            error,
        )
        gradients = state.flux_map.with_gradient(self.target.boundary)[1] / self._typical_slope()
        # The floor stops points beside an X-point from taking over the fit.
        slopes = jnp.sqrt(jnp.append((gradients**2).sum(axis=1), jnp.zeros(2)) + 0.01)
        distribution = jnp.where(error < 0.1, improve(state, imbalance), guess.distribution)
        coil_currents = guess.coil_currents + change
        return InverseGuess(distribution, iron_flux, coil_currents, slopes, neutral_rest), state

    def _typical_slope(self) -> Float[Array, ""]:
        """Of the flux at the boundary, from Ampere's law, in Wb/m."""
        radius = jnp.sqrt((self.target.half_axes**2).mean())
        return mu_0 * jnp.abs(self.plasma_current) * self.target.boundary[:, 0].mean() / radius

    def _errors(
        self, guess: InverseGuess, own_flux: Field, linkage: Array, sources: Array
    ) -> tuple[Float[Array, " error"], Float[Array, "error source"]]:
        """Errors in m whose squares add up to the misfit, and their Jacobian."""
        target, slope, count = self.target, self._typical_slope(), len(self.target.boundary)
        readings = _readings(self.operators, target, self.plasma_current * own_flux)
        readings += contract("es,s->e", self.source_readings, sources)
        flux, gradient = jnp.split(jnp.c_[readings, self.source_readings], [count + 2])
        weights = jnp.append(jnp.ones(count), target.has_x_points).astype(flux.dtype)
        weights = (weights / guess.slopes)[:, None]
        level = (weights**2 * flux).sum(axis=0) / (weights**2).sum()
        flux = weights * (flux - level) / (slope * count**0.5)
        gradient *= jnp.repeat(target.has_x_points, 2)[:, None] * target.half_axes[0] / (4 * slope)

        current = self.plasma_current
        resistance = plasma_resistance(self.operators, guess.distribution, self.past.resistivity)
        ohm = (guess.distribution * (current * own_flux - self.past.flux)).sum()
        ohm += (linkage * sources).sum() / current + self.circuits.step * resistance * current
        ohm = jnp.append(ohm, linkage / current) * 3 / slope
        in_time = jnp.vstack([self._voltage_errors(linkage, sources), ohm]) * self.past.exists
        rows = jnp.vstack([flux, gradient, in_time])
        return rows[:, 0], rows[:, 1:]

    def _voltage_errors(self, linkage: Array, sources: Array) -> Float[Array, "coil 1+source"]:
        operators, before, coils = self.operators, self.past.currents, self.operators.coils
        step = jnp.where(self.past.exists, self.circuits.step, 1)
        impedance = (operators.inductance / step + jnp.diag(operators.resistance))[coils]
        voltages = contract("cs,s->c", impedance, sources - before.sources)
        voltages += ((linkage - before.plasma_linkage) / step)[coils]
        voltages += (operators.resistance * before.sources)[coils]
        costs = _OVER_VOLTAGE * self._voltage_cost() / self.freedom.voltage_limits
        return costs[:, None] * jnp.c_[voltages, impedance]

    def _voltage_cost(self) -> Float[Array, ""]:
        return _VOLTAGE_COST * self.target.half_axes[0]

    def _fit(
        self, guess: InverseGuess, errors: Array, by_coil: Array, in_medium: Array
    ) -> tuple[Coils, Coils]:
        """The best change of the coil currents, and the neutral rest.

        Shape errors are weighed with the Jacobian of the linear medium. The true one jumps at
        the iron's knee, and so would the best currents: the iteration would cycle across it.
        """
        free, present, count = self.freedom, guess.coil_currents, len(guess.coil_currents)
        # The unknowns are the currents, then each voltage's part within its limit, all as costs.
        # The voltage errors, just before Ohm's law, are what the second lot leave over.
        within = -_OVER_VOLTAGE * jnp.eye(len(errors), count, count + 1 - len(errors), errors.dtype)
        weighing = jnp.c_[in_medium.at[-1].set(by_coil[-1]) / free.pull, within]
        hessian = contract("ec,ed->cd", weighing, jnp.c_[by_coil / free.pull, within])
        gradient = contract("ec,e->c", weighing, errors)
        most = jnp.full_like(present, self._voltage_cost())
        change = minimise_within(
            hessian + jnp.eye(2 * count, dtype=errors.dtype),
            gradient + jnp.pad((present - free.rest) * free.pull, (0, count)),
            jnp.append((free.lower - present) * free.pull, -most),
            jnp.append((free.upper - present) * free.pull, most),
        )
        to_neutral = change + gradient + contract("cd,d->c", hessian, change)
        return change[:count] / free.pull, present + to_neutral[:count] / free.pull


def _readings(operators: Operators, target: Target, flux: Field) -> Float[Array, " reading"]:
    """The flux at the boundary and the X-points, then its gradient at the X-points."""
    points = jnp.vstack([target.boundary, target.x_points])
    values, gradients = FluxMap.through(operators, flux).with_gradient(points)
    return jnp.append(values, gradients[-2:])


@eqx.filter_jit
def solve_inverse(
    operators: Operators,
    circuits: Circuits,
    profile: Profile,
    plasma_current: Float[Array, ""],
    target: Target,
    freedom: CoilFreedom,
    past: Past,
    guess: InverseGuess,
) -> tuple[InverseGuess, Equilibrium]:
    """`circuits` must hold the coils. The guess returned starts a nearby solve well."""
    by_node = jax.jacrev(lambda flux: _readings(operators, target, flux))(past.flux)
    by_source = contract("en,sn->es", by_node.reshape(len(by_node), -1), operators.source_flux)
    one_pass = _InversePass(
        operators, circuits, profile, plasma_current, target, freedom, past, by_source
    )
    return converge(one_pass, guess, operators.grade.tolerance, _MAX_PASSES)
