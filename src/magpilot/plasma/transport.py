"""Electron energy transport, at a uniform density, and the resistivity that goes with it.

The heat equation is projected on polynomials of flux by sums over cells, so no contour is traced.
"""

from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.constants import elementary_charge

from magpilot.machine.operators import Operators
from magpilot.plasma import basis
from magpilot.plasma.equilibrium import Equilibrium
from magpilot.plasma.flux_map import Field, centroid, differences
from magpilot.plasma.least_squares import solve_small
from magpilot.plasma.levels import Levels
from magpilot.plasma.profile import Profile, share_per_density

Scalar = Float[Array, ""]

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)


class Transport(eqx.Module):
    density: Scalar  # 1/m^3
    diffusivity: Scalar  # m^2/s
    edge_temperature: Scalar  # eV
    effective_charge: Scalar
    ion_pressure: Scalar  # over the electrons'
    heating: Scalar  # W
    heating_centre: Scalar  # in psi_n
    heating_width: Scalar
    r_b_toroidal: Scalar  # T m

    def current_per_slope(self, state: Equilibrium) -> Scalar:
        """The profile's pressure term, in A/m^2, where Te rises by 1 eV for a unit of height."""
        pressure = elementary_charge * self.density * (1 + self.ion_pressure)
        return 2 * jnp.pi * state.profile.r0 * pressure / state.topology.depth


class Electrons(eqx.Module):
    """Their temperature starts as the polynomial nearest to the starting pressure.

    So that the starting equilibrium is exact, the polynomial's share of the pressure takes over
    from the profile's own only as fast as conduction would smooth the difference away.
    """

    temperature: basis.Weights  # eV, above the edge's
    start: basis.Weights  # eV
    start_scale: Scalar  # A/m^2, of the profile
    memory: Scalar  # of the start: it falls from 1

    @classmethod
    def holding(cls, operators: Operators, transport: Transport, state: Equilibrium) -> "Electrons":
        """The pressure of this equilibrium."""
        heights = jnp.asarray((_NODES + 1) / 2, operators.r.dtype)
        wanted = state.profile.terms(Levels.at(1 - heights))[0] / transport.current_per_slope(state)
        slopes = basis.each_term(basis.polynomial_slope, operators.grade.heat_terms, heights)
        weighed = slopes * jnp.asarray(_NODE_WEIGHTS, slopes.dtype)
        fit = solve_small((weighed[:, None] * slopes).sum(axis=2), (weighed * wanted).sum(axis=1))
        return cls(fit, fit, state.profile.scale, jnp.ones_like(state.profile.scale))

    def at(self, transport: Transport, height: Array) -> Array:
        """In eV."""
        above = basis.polynomial(self.temperature, height)
        return transport.edge_temperature + jnp.maximum(above, 0)

    def pressing(self, transport: Transport, state: Equilibrium) -> Profile:
        """The equilibrium's profile, with their pressure."""
        assert state.profile.evolved is not None
        change = self.temperature - self.memory * self.start
        evolved = replace(
            state.profile.evolved,
            form_pressure=self.memory * self.start_scale,
            pressure=change * transport.current_per_slope(state),
        )
        return replace(state.profile, evolved=evolved)


def heated(
    operators: Operators,
    transport: Transport,
    electrons: Electrons,
    before: Equilibrium,
    after: Equilibrium,
    resistivity: Field,
    non_inductive: Field,
    step: Scalar,
) -> Electrons:
    """One backward Euler step, from one equilibrium's surfaces to the next's."""
    assert after.profile.evolved is not None
    count, levels, height = operators.grade.heat_terms, after.levels(operators), after.height
    volumes = 2 * jnp.pi * operators.r * operators.spacing.prod()
    ratio = operators.r / after.profile.r0
    of_pressure = basis.edge(height) * basis.polynomial_slope(electrons.temperature, height)
    of_pressure *= transport.current_per_slope(after) * (
        ratio - after.profile.evolved.pivot / ratio
    )
    parallel = after.distribution / share_per_density(operators, after.plasma_current) - of_pressure
    ohmic = resistivity * parallel * (parallel - non_inductive)
    offset = (levels.normalised - transport.heating_centre) / transport.heating_width
    given = levels.fill * jnp.exp(-jnp.minimum(offset**2 / 2, 30))
    given *= transport.heating / jnp.maximum((given * volumes).sum(), 1e-12)

    old = electrons.at(transport, before.height)
    per_power = step / (elementary_charge * transport.density)
    # Ohmic power falls as Te^-1.5. Taking that implicitly keeps long steps stable.
    capacity = 1.5 * volumes * (1 + per_power * jnp.maximum(ohmic, 0) / old)
    along_r, along_z = differences(after.flux_map.coefficients)
    steepness = (along_r / operators.spacing[0]) ** 2 + (along_z / operators.spacing[1]) ** 2
    conductance = step * transport.diffusivity / after.topology.depth**2
    conductance *= steepness * levels.fill * volumes

    values = basis.each_term(basis.polynomial, count, height)
    slopes = basis.each_term(basis.polynomial_slope, count, height)
    storing = (values[:, None] * values * capacity).sum(axis=(2, 3))
    conducting = (slopes[:, None] * slopes * conductance).sum(axis=(2, 3))
    energy = capacity * (old - transport.edge_temperature) + per_power * volumes * (ohmic + given)
    return replace(
        electrons,
        temperature=solve_small(storing + conducting, (values * energy).sum(axis=(1, 2))),
        memory=electrons.memory * storing[-1, -1] / (storing[-1, -1] + conducting[-1, -1] + 1e-12),
    )


def neoclassical_resistivity(
    operators: Operators, transport: Transport, electrons: Electrons, state: Equilibrium
) -> Field:
    """In ohm m. For each surface's size and q, its area is taken as quadratic in psi_n."""
    inside, normalised = basis.edge(state.height) + 1e-12, 1 - state.height
    area, major = inside.sum() * operators.spacing.prod(), centroid(operators, inside)[0]
    minor = 2 * jnp.sqrt((inside * (operators.r - major) ** 2).sum() / inside.sum())
    bend = jnp.clip(3 - 6 * state.height.sum() / inside.sum(), -0.9, 0.9)
    enclosed = jnp.maximum(normalised * (1 - bend * state.height), 1e-4)
    q = jnp.abs(transport.r_b_toroidal) * area / (major * state.topology.depth)
    return sauter_resistivity(
        temperature=electrons.at(transport, state.height),
        density=transport.density,
        charge=transport.effective_charge,
        inverse_aspect=jnp.minimum(jnp.sqrt(enclosed) * minor / major, 0.9),
        connection=q * (1 + bend * (2 * normalised - 1)) * major,
    )


def sauter_resistivity(
    temperature: Array, density: Scalar, charge: Scalar, inverse_aspect: Array, connection: Array
) -> Array:
    """Sauter, Angioni and Lin-Liu, Phys. Plasmas 6, 2834 (1999). `connection` is q R, in m."""
    logarithm = 31.3 - jnp.log(jnp.sqrt(density) / temperature)
    spitzer = charge * (0.58 + 0.74 / (0.76 + charge)) * logarithm
    spitzer /= 1.9012e4 * temperature * jnp.sqrt(temperature)
    root = jnp.sqrt(inverse_aspect)
    trapped = 1 - (1 - inverse_aspect) ** 2 / (jnp.sqrt(1 - inverse_aspect**2) * (1 + 1.46 * root))
    collisions = 6.921e-18 * density * charge * connection * logarithm / (temperature**2 * root**3)
    x = trapped / (
        1
        + (0.55 - 0.1 * trapped) * jnp.sqrt(collisions)
        + 0.45 * (1 - trapped) * collisions / charge**1.5
    )
    return spitzer / (1 - x - x * (0.36 - x * (0.59 - 0.23 * x)) / charge)
