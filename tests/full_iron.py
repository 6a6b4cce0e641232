"""Equilibria with the iron solved by finite elements, to check the reduced iron against."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from scipy.constants import mu_0

from magpilot.core import polygons
from magpilot.machine.conductors import discretise
from magpilot.machine.grid import node_positions
from magpilot.machine.iron import mesh_for
from magpilot.machine.operators import build_operators
from magpilot.plasma import surfaces
from magpilot.plasma.circuits import Circuits
from magpilot.plasma.direct import solve_direct
from magpilot.plasma.flux_map import source_flux
from magpilot.plasma.forms import Parametric
from magpilot.plasma.freedom import Freedom
from magpilot.plasma.inverse import solve_inverse
from magpilot.plasma.profile import Profile


class FullIron:
    """Use inside `grade.precision()`."""

    def __init__(self, machine, grade):
        self.machine = machine
        self.operators = operators = build_operators(machine, grade)
        self.static = Circuits.build(operators, None, coils_held=True)
        conductors = discretise(machine)
        self.mesh = mesh_for(machine, machine.iron, conductors)
        self.nodes = node_positions(np.asarray(operators.r), np.asarray(operators.z))
        coils = self.mesh.deposit(conductors.positions) @ conductors.turns
        self.coil_loads = coils[:, operators.coils]
        self.coils_in_air = conductors.flux_at(self.nodes)[:, operators.coils]
        self.flux = np.zeros(self.coil_loads.shape[0])

    def boundary_shift(self, target, current, coil_a):
        """The farthest that the boundary moves, at the same currents, with the full iron.

        It is infinite if they then hold no plasma nearby.
        """
        operators, is_a = self.operators, np.arange(len(self.machine.coils)) == 0
        freedom = Freedom.of(self.machine, current, 1, 1).holding(coil_a, is_a)
        profile = Profile.of(Parametric(*jnp.array([1.5, 0.5, 1.4])), np.float64(2.5))
        current = jnp.asarray(current)
        _, reduced = solve_inverse(operators, self.static, profile, current, target, freedom)
        assert reduced.converged(operators)

        # The reduced model's error enters as one more source, in the first passive mode's place.
        slot, full = operators.passives.start, reduced
        currents = jnp.append(reduced.coil_currents(operators), 1.0)
        uncoupled = operators.inductance.at[slot].set(0).at[:, slot].set(0)
        for _ in range(4):
            with_error = operators.source_flux.at[slot].set(self._error(full, slot))
            corrected = eqx.tree_at(
                lambda o: (o.source_flux, o.inductance), operators, (with_error, uncoupled)
            )
            start = full.distribution, full.currents.iron_flux(operators), jnp.full(2, np.nan)
            full = solve_direct(corrected, self.static, profile, current, currents, *start)
            if not full.converged(operators):
                return np.inf
        trace = eqx.filter_jit(surfaces.boundary)
        outlines = [np.asarray(trace(operators, state)) for state in (full, reduced)]
        return polygons.distance(*outlines).max()

    def _error(self, state, slot):
        coils = np.asarray(state.coil_currents(self.operators), float)
        cells = np.asarray(state.plasma_current * state.distribution, float).ravel()
        load = self.coil_loads @ coils + self.mesh.deposit(self.nodes) @ cells
        self.flux = self.mesh.solve(load, self.flux)
        iron = self.mesh.sample(self.flux - self.mesh.solve_linear(1 / mu_0, load), self.nodes)
        reduced = source_flux(self.operators, state.currents.sources.at[slot].set(0)).ravel()
        return self.coils_in_air @ coils + iron - np.asarray(reduced)
