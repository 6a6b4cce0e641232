"""Run a case at reference grade."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from magpilot.cases.settings import Case, Evolution
from magpilot.cases.solution import Slice, Solution, describe
from magpilot.core import polygons
from magpilot.core.errors import ConvergenceError, InputError
from magpilot.core.progress import Progress
from magpilot.core.settings import lower_keys, read_toml, validate
from magpilot.machine.description import Machine, load_machine
from magpilot.machine.grade import REFERENCE
from magpilot.machine.operators import Operators, build_operators
from magpilot.plasma.circuits import Circuits
from magpilot.plasma.direct import elliptical_distribution, solve_direct
from magpilot.plasma.equilibrium import Equilibrium
from magpilot.plasma.evolution import PlasmaState, advance
from magpilot.plasma.inverse import CoilFreedom, InverseGuess, Past, solve_inverse
from magpilot.plasma.profile import Profile
from magpilot.plasma.shapes import BOUNDARY_POINTS, Shape, outside_wall, resample
from magpilot.plasma.stability import growth_rate

_TARGET_POINTS = 64
_PULL = 1e-3  # m of boundary error that is worth a coil's whole range of current


def solve(case: str | Path | Mapping[str, Any], *, progress: Progress | None = None) -> Solution:
    """Solve a case, given as a TOML file or as the same tables in a dictionary.

    Raises `InputError` for a bad case, and `ConvergenceError` if there is no answer.
    """
    path = None if isinstance(case, Mapping) else Path(case)
    source = path or "case"
    settings = validate(Case, read_toml(path) if path else lower_keys(case, source), source)
    machine = load_machine(settings.machine, path)
    currents, is_given = machine.by_coil(settings.coil_currents, source, "coil_currents")
    target = settings.target if settings.mode == "inverse" else None
    evolution = settings.evolution if settings.mode == "evolution" else None
    if target:
        target.check_inside(machine, source, "target")
        machine.check_currents(currents, is_given, 1.0, source, "coil_currents")
    if (guess := settings.plasma.axis_guess) and (
        problem := outside_wall(machine, np.array([guess]))
    ):
        raise InputError(source, "plasma.axis_guess", f"{problem}. Give it in metres.")
    voltages = _step_voltages(machine, evolution, source) if evolution else np.zeros(0)

    progress = progress or Progress()
    progress.stage("Solving")
    with REFERENCE.precision():
        given = settings.plasma.profile
        r0 = given.r0 or polygons.centroid(machine.wall_polygon)[0]
        profile = Profile(*jnp.array([given.alpha, given.beta, given.gamma, r0]))
        solver = _Solver(source, settings, machine, build_operators(machine, REFERENCE), profile)
        state = solver.inverse(target, currents, is_given) if target else solver.direct(currents)
        slices = [solver.describe(state)]
        time = error = None
        if evolution:
            slices += solver.evolve(state, evolution.step, voltages, progress)
            time = evolution.step * np.arange(len(slices))
        if target:
            errors = polygons.distance(
                slices[0].boundary, resample(target.curve(), BOUNDARY_POINTS)
            )
            error = float(np.sqrt((errors**2).mean()))
        rate = growth_rate(solver.operators, state, profile, settings.plasma.resistivity)
    r, z = np.asarray(solver.operators.r), np.asarray(solver.operators.z)
    return Solution(slices, r, z, rate, time, error)


def _step_voltages(machine: Machine, evolution: Evolution, source: object) -> np.ndarray:
    """The mean over each step, so that an entry may start between two."""
    ends = evolution.step * np.arange(1, evolution.steps + 1)
    voltages, held = np.zeros((len(ends), len(machine.coils))), np.zeros(len(machine.coils))
    for index, entry in enumerate(evolution.voltages):
        field = f"evolution.voltages[{index}].values"
        change = machine.by_coil(entry.values, source, field)[0] - held
        voltages += np.outer(np.clip((ends - entry.start) / evolution.step, 0, 1), change)
        held += change
    return voltages


@dataclass(frozen=True)
class _Solver:
    source: object
    case: Case
    machine: Machine
    operators: Operators
    profile: Profile

    def describe(self, state: Equilibrium) -> Slice:
        field = self.case.plasma.r_b_toroidal
        return describe(self.machine, self.operators, state, self.profile, field)

    def direct(self, currents: np.ndarray) -> Equilibrium:
        wall, plasma, operators = self.machine.wall_polygon, self.case.plasma, self.operators
        static = Circuits.build(operators, None, coils_held=True)
        centre, half_axes = plasma.axis_guess or polygons.centroid(wall), np.ptp(wall, axis=0) / 2
        circuit_currents = jnp.asarray(np.pad(currents, (0, operators.counts[1])))
        current = jnp.array([plasma.current])[0]
        for shift in ([0, 0], [-0.2, 0], [0, 0.2], [0, -0.2], [0.2, 0]):
            start = jnp.asarray(centre + half_axes * shift)
            guess = elliptical_distribution(operators, start, jnp.asarray(0.75 * half_axes))
            state = solve_direct(operators, static, self.profile, current, circuit_currents, guess)
            if state.converged(operators):
                return state
        raise ConvergenceError(
            f"{self.source}: no equilibrium was found for these coil currents. Give "
            "plasma.axis_guess, or use the inverse mode to find currents that hold a plasma."
        )

    def inverse(self, shape: Shape, currents: np.ndarray, is_held: np.ndarray) -> Equilibrium:
        operators, target = self.operators, shape.target(_TARGET_POINTS)
        limits = self.machine.current_limits
        lower, upper = jnp.where(is_held, currents, limits)
        pull = jnp.asarray(_PULL / np.ptp(limits, axis=0))
        freedom = CoilFreedom(
            lower, upper, 0 * lower, pull, jnp.asarray(self.machine.voltage_limits)
        )
        _, state = solve_inverse(
            operators,
            Circuits.build(operators, None, coils_held=True),
            self.profile,
            jnp.array([self.case.plasma.current])[0],
            target,
            freedom,
            Past.none(operators),
            InverseGuess.cold(operators, target),
        )
        if not state.converged(operators):
            raise ConvergenceError(
                f"{self.source}: the inverse solve did not converge. Hold fewer coils, or ask for "
                "a shape and a current that the coils' limits allow."
            )
        return state

    def evolve(
        self, start: Equilibrium, step: float, voltages: np.ndarray, progress: Progress
    ) -> list[Slice]:
        circuits = Circuits.build(self.operators, step, coils_held=False)
        resistivity = jnp.array([self.case.plasma.resistivity])[0]
        state, slices = PlasmaState.at_rest(start, self.profile, resistivity), []
        for index, values in enumerate(voltages):
            state = eqx.filter_jit(advance)(self.operators, circuits, state, values)
            if state.failed(self.operators):
                raise ConvergenceError(
                    f"{self.source}: no equilibrium was found after t = {index * step:g} s; the "
                    "plasma is most likely lost. End evolution.duration there, or shorten its step."
                )
            slices.append(self.describe(state.equilibrium))
            progress.advance(len(slices) / len(voltages), {})
        return slices
