"""Problems whose answers are known without the solver."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
from peers import written
from scipy.constants import elementary_charge, mu_0
from scipy.linalg import solve_banded

from magpilot.cases.slices import describe
from magpilot.cases.solve import solve_at
from magpilot.machine.conductors import discretise
from magpilot.machine.grade import REFERENCE
from magpilot.plasma.circuits import Circuits
from magpilot.plasma.evolution import advance
from magpilot.plasma.transport import sauter_resistivity


def ring_machine(name, wall, centre, half_axes, count):
    """Single turns with no resistance, on an ellipse round the wall."""
    angles = 2 * np.pi * (np.arange(count) + 0.5) / count
    places = centre + np.c_[np.cos(angles), np.sin(angles)] * half_axes
    coils = [
        {
            "name": f"C{n}",
            "windings": [{"centre": at, "size": [0.05, 0.05], "turns": 1}],
            "resistance": 0,
        }
        for n, at in enumerate(places.tolist())
    ]
    return {"name": name, "wall": {"outline": wall}, "coils": coils}


def box(left, right, bottom, top):
    return [[left, bottom], [right, bottom], [right, top], [left, top]]


def solovev_error(folder, refinement):
    """The cell's width, and the root-mean-square error of the flux over its depth.

    The boundary is free. The flux falls from 1 Wb/rad on axis to 0 on it.
    """
    major, minor, elongation, share = 3.0, 0.6, 1.3, 0.5

    def mixed(r):
        return (share * r**2 + (1 - share) * major**2) / (major * elongation * minor) ** 2

    angles = 2 * np.pi * np.arange(400) / 400
    r = np.sqrt(major**2 + 2 * major * minor * np.cos(angles))
    z = np.sin(angles) / np.sqrt(mixed(r))
    p_prime = 2 * (1 + share / elongation**2) / (mu_0 * (major * minor) ** 2)
    ff_prime = 2 * (1 - share) / (elongation * minor) ** 2
    widths = major * minor * np.sin(angles) / r * 2 * np.pi / len(angles)
    current = ((r * p_prime + ff_prime / (mu_0 * r)) * z * widths).sum()
    wall = box(float(r.min()), 3.7, -0.95, 0.95)
    case = {
        "machine": str(written(ring_machine("solovev", wall, [3, 0], [1.3, 1.6], 24), folder)),
        "mode": "inverse",
        "plasma": {
            "current": current,
            "r_b_toroidal": 10,
            "profile": {"p_prime": 2 * [p_prime], "ff_prime": 2 * [ff_prime]},
        },
        "target": {"boundary": np.c_[r, z]},
    }
    solution = solve_at(dataclasses.replace(REFERENCE, refinement=refinement), case)
    found, r, z = solution.slices[0], solution.r, solution.z[:, None]
    exact = 1 - ((r**2 - major**2) / (2 * major * minor)) ** 2 - mixed(r) * z**2
    errors = ((found.flux - found.boundary_flux) / (2 * np.pi) - exact)[exact > 0]
    return r[1] - r[0], np.sqrt((errors**2).mean())


MAJOR, MINOR, STEP, RAMP, RAMP_STEPS = 20.0, 0.5, 1e-3, 2e6, 200
RAMPED = {
    "current": 5e5,
    "r_b_toroidal": 400,
    "model": "diffusion",
    "profile": {"alpha": 1.5, "beta": 0.3, "gamma": 1.4, "r0": MAJOR},
}
RAMPS = {
    "low resistivity": {"resistivity": {"a": 1.6e-8}, "non_inductive": 1e5},
    "high resistivity": {"resistivity": {"a": 8e-8}, "non_inductive": 1e5},
    "uniform resistivity": {"resistivity": 7e-8},
    "transport": {"model": "transport", "transport": {"heating": 1e7}},
}


def ramped_torus(folder, grade, plasma):
    """The current of a round plasma, forty times as wide as thick, rises at 2 MA/s.

    Returns the settings, the current at each step, and the last slice.
    """
    wall = box(MAJOR - 0.65, MAJOR + 0.65, -0.8, MINOR)
    case = {
        "machine": str(written(ring_machine("cylinder", wall, [MAJOR, 0], 1.25, 20), folder)),
        "mode": "inverse",
        "plasma": RAMPED | plasma,
        "target": {"miller": {"centre": [MAJOR, 0], "minor_radius": MINOR}},
    }
    start = solve_at(grade, case)
    problem = start.problem
    with grade.precision():
        operators = problem.operators
        restored = start.slices[0].state(operators)
        state = problem.at_rest(restored.equilibrium)
        wanted = RAMPED["current"] + RAMP * STEP * np.arange(1, RAMP_STEPS + 1)
        last, (currents, failed) = _ramp(
            operators, Circuits.build(operators, STEP, False), state, wanted
        )
        assert not failed.any()
        return problem.case.plasma, np.asarray(currents, float), describe(problem, last)


@eqx.filter_jit
def _ramp(operators, circuits, state, wanted):
    def step(state, current):
        volts = mu_0 * MAJOR * (state.equilibrium.plasma_current - current) / STEP
        state = advance(operators, circuits, state, volts * operators.wiring.sum(axis=0))
        return state, (state.equilibrium.plasma_current, state.failed(operators))

    return jax.lax.scan(step, state, wanted)


def ramped_cylinder(plasma, currents, cells=400):
    """The same by finite volumes in the radius: li, and psi_n, j and Te in each cell."""
    faces = np.linspace(0, MINOR, cells + 1)
    radii, areas, width = (faces[1:] + faces[:-1]) / 2, np.pi * np.diff(faces**2), MINOR / cells
    heat = {name: ends[0] for name, ends in plasma.transport}
    charge_density = elementary_charge * heat["density"]

    def field_and_flux(density):
        field = mu_0 * (np.cumsum(density * areas) - density * areas / 2) / (2 * np.pi * radii)
        return field, (np.cumsum(field) - field / 2) / field.sum()

    def diffused(capacities, conductances, right):
        """The conductances are those of the faces, from the axis to the edge."""
        bands = [
            -conductances[:-1],
            capacities + conductances[:-1] + conductances[1:],
            -conductances[1:],
        ]
        return solve_banded((1, 1), bands, right)

    density, shape = np.ones(cells), RAMPED["profile"]
    for _ in range(50):
        density = (1 - field_and_flux(density)[1] ** shape["alpha"]) ** shape["gamma"]
        density *= RAMPED["current"] / (density @ areas)
    pressure = np.cumsum((shape["beta"] * density * field_and_flux(density)[0] * width)[::-1])[::-1]
    above_edge = pressure / (charge_density * (1 + heat["ion_pressure"]))

    for current in currents:
        field, psi_n = field_and_flux(density)
        driven, temperature = (
            plasma.non_inductive[0] * (1 - psi_n),
            heat["edge_temperature"] + above_edge,
        )
        b = plasma.resistivity.b
        eta = plasma.resistivity.a[0] / (b[0] - psi_n if b else np.ones(cells))
        if plasma.model == "transport":
            connection = radii * plasma.r_b_toroidal / (MAJOR * field)
            arguments = (
                temperature,
                heat["density"],
                heat["effective_charge"],
                radii / MAJOR,
                connection,
            )
            with jax.enable_x64():
                eta = np.asarray(sauter_resistivity(*arguments))
        # Faraday's law, for the electric field: the current inside each face follows its slope.
        conductances = np.r_[0, 2 * np.pi * faces[1:-1] * STEP / (mu_0 * width), 0]
        right = (density - driven) * areas
        right[-1] += current - density @ areas
        electric = diffused(areas / eta, conductances, right)
        density = electric / eta + driven

        given = np.exp(-(((psi_n - heat["heating_centre"]) / heat["heating_width"]) ** 2) / 2)
        power = electric * density + given * heat["heating"] / (2 * np.pi * MAJOR * given @ areas)
        conductances = 2 * np.pi * faces * STEP * heat["diffusivity"] / width
        conductances[-1] *= 2
        energy = areas * (1.5 * above_edge + STEP * power / charge_density)
        above_edge = diffused(1.5 * areas, conductances, energy)

    field, psi_n = field_and_flux(density)
    li = (field**2 @ areas / areas.sum()) / (mu_0 * currents[-1] / (2 * np.pi * MINOR)) ** 2
    return li, psi_n, density, heat["edge_temperature"] + above_edge


def current_density(piece, radius=MAJOR):
    return 2 * np.pi * (radius * piece.p_prime + piece.ff_prime / (mu_0 * radius))


def energy_shortfall(case, step):
    """What the supplies give, less all heat and the gain of magnetic energy, over what they give.

    The conductors' part is summed over their own elements, apart from the solver's operators.
    """
    volts = {name: 0.02 * current for name, current in case["coil_currents"].items()}
    evolution = {"duration": 0.008, "step": step, "voltages": [{"start": 0, "values": volts}]}
    solution = solve_at(REFERENCE, case | {"mode": "evolution", "evolution": evolution})
    problem, heat, energies, coil_currents = solution.problem, [], [], []
    operators, conductors = problem.operators, discretise(problem.machine)
    nodes = np.stack(np.meshgrid(solution.r, solution.z), axis=-1).reshape(-1, 2)
    own, mutual = conductors.inductance(), conductors.flux_at(nodes)
    path = 2 * np.pi * nodes[:, 0] / (np.diff(solution.r)[0] * np.diff(solution.z)[0])
    for piece in solution.slices:
        with REFERENCE.precision():
            state = jax.device_get(piece.state(operators).equilibrium)
        coils, modes = np.split(state.currents.sources, [operators.counts[0]])
        currents = np.r_[coils, np.asarray(operators.passive_patterns) @ modes]
        cells = piece.plasma_current * state.distribution.ravel()
        energies.append(
            (currents @ own @ currents + cells @ (mutual @ currents + piece.flux.ravel())) / 2
        )
        heat.append(
            currents**2 @ conductors.resistance + case["plasma"]["resistivity"] * cells**2 @ path
        )
        coil_currents.append(coils)
    volts = problem.machine.by_name("supply", volts, "", "")[0]
    given = np.trapezoid(np.array(coil_currents) @ volts, dx=step)
    return (given - np.trapezoid(heat, dx=step) - energies[-1] + energies[0]) / given
