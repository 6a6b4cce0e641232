"""The figures and pictures of docs/verification.md, but for the map of convergence."""

import dataclasses
import sys
import tempfile
from pathlib import Path
from unittest import mock

import analytic
import equinox as eqx
import jax
import matplotlib as mpl
import numpy as np
import peers
import west_cases
from matplotlib.figure import Figure

import magpilot
from magpilot.cases.solve import solve_at
from magpilot.core import polygons
from magpilot.core.style import ACHIEVED, REQUESTED, STYLE
from magpilot.machine.grade import REFERENCE, TRAINING
from magpilot.machine.operators import build_operators
from magpilot.plasma import forms, surfaces
from magpilot.plasma.circuits import Circuits
from magpilot.plasma.evolution import advance

PICTURES = Path("docs/pictures")


def row(*cells):
    print("|", " | ".join(c if isinstance(c, str) else f"{c:.2g}" for c in cells), "|", flush=True)


def known_answers(folder):
    figure = Figure((11, 3), layout="constrained")
    order, current, heat = figure.subplots(1, 3)
    cells, errors = np.transpose([analytic.solovev_error(folder, n) for n in (1, 2, 4)])
    print("Solov'ev:", cells, errors, "orders", np.diff(np.log(errors)) / np.diff(np.log(cells)))
    order.loglog(100 * cells, errors, "o-", color=ACHIEVED)
    order.loglog(100 * cells, 0.6 * errors[0] * (cells / cells[0]) ** 2, "--", color="black")
    order.set(title="Solov'ev: flux error. Dashed is h²", xlabel="Cell (cm)")
    order.set_xticks([1, 2, 3, 4], "1234", minor=False)
    order.yaxis.set_major_formatter("{x:g}")
    order.set_xticks([], minor=True)
    for name, changes in analytic.RAMPS.items():
        shares = []
        for grade, style in ((REFERENCE, "o"), (TRAINING, "x")):
            plasma, currents, last = analytic.ramped_torus(folder, grade, changes)
            li, psi_n, density, temperature = analytic.ramped_cylinder(plasma, currents)
            ours, te = analytic.current_density(last), last.electron_temperature
            shares += [
                last.li3 / li,
                ours[0] / density[0],
                np.nan if te is None else te[0] / temperature[0],
            ]
            drawn = {
                "low resistivity": (current, ours / 1e6, density / 1e6),
                "transport": (heat, te, temperature),
            }
            if name in drawn:
                axes, found, exact = drawn[name]
                axes.plot(psi_n, exact, color="black", linewidth=1)
                colour = ACHIEVED if grade == REFERENCE else REQUESTED
                axes.plot(last.psi_n, found, style, color=colour, markersize=4, label=grade.name)
        row(name, *("" if np.isnan(s) else f"{100 * (s - 1):+.1f}" for s in shares))
    current.set(title="Current density after the ramp (MA/m²)", xlabel="Normalised flux")
    heat.set(title="Electron temperature after it (eV)", xlabel="Normalised flux")
    heat.legend()
    figure.savefig(PICTURES / "known-answers.png", dpi=100)

    case = peers.peer_case(
        peers.peer("static_limited")["inputs"], peers.written(peers.peer_machine(), folder)
    )
    print("Energy:", [analytic.energy_shortfall(case, step) for step in (1e-3, 5e-4)])


def independent_code(folder):
    files = {name: peers.written(peers.peer_machine(name), folder) for name in dict(peers.STATIC)}
    for machine, name in peers.STATIC:
        both = [peers.static_differences(files[machine], name, g) for g in (REFERENCE, TRAINING)]
        keys = {"axis": 1e3, "x_point": 1e3, "boundary": 1e3, "q95": 100, "li3": 100}
        row(
            machine,
            name,
            *(" / ".join(f"{f * d[key]:.2f}" for d in both) for key, f in keys.items()),
        )
    for machine, file in files.items():
        print("Growth:", machine, [peers.growth_rates(file, g) for g in (REFERENCE, TRAINING)])

    figure = Figure((11, 6), layout="constrained")
    shown = {
        "Ip": ("current (kA)", 1e-3),
        "axis_R": ("axis R (mm)", 1e3),
        "axis_Z": ("axis Z (mm)", 1e3),
    }
    for panels, (machine, name) in zip(figure.subplots(3, 3), peers.EVOLVING, strict=True):
        for run in (0, 1):
            both = [peers.traces(files[machine], name, g, run) for g in (REFERENCE, TRAINING)]
            time, shares = both[0][0], peers.share_of_excursion
            cells = (
                " / ".join(f"{100 * shares(t[key]):.1f}" for _, t in both) for key in both[0][1]
            )
            row(machine, name, f"{1e3 * time[1]:g}", *cells)
            for axes, (key, (title, factor)) in zip(
                panels, {} if run else shown.items(), strict=False
            ):
                (ours, theirs), (fast, _) = (factor * traces[key] for _, traces in both)
                axes.plot(1e3 * time, theirs, "o", color="black", markersize=3, label="FreeGSNKE")
                axes.plot(1e3 * time, ours, color=ACHIEVED, label="reference")
                axes.plot(1e3 * time, fast, "--", color=REQUESTED, label="training")
                axes.set(title=f"{machine}, {name}: {title}", xlabel="Time (ms)")
    figure.axes[0].legend()
    figure.savefig(PICTURES / "freegsnke.png", dpi=100)


def reconstruction(_):
    """Of plasmas with random profiles, part of the way through a change, with its eddy currents."""
    random, gaps, misfits = np.random.default_rng(0), [], []
    snapshots = west_cases.load_scenario("west-xpoint-evolve").settings.model_dump(
        exclude_none=True
    )
    for seed, coil_a in enumerate([8000, 0, -8000, 8000]):
        profile = dict(
            zip(
                ("alpha", "beta", "gamma"),
                random.uniform([1, 0.1, 0.9], [2.2, 1.15, 2]),
                strict=True,
            )
        )
        case = west_cases.following(
            snapshots["snapshots"],
            0.32,
            coil_a,
            profile=profile,
            model="diffusion",
            resistivity={"a": 4e-8},
        )
        for true in magpilot.solve(case).slices[::8]:
            clean = west_cases.measured(true, seed + len(gaps))
            found = [magpilot.solve(c) for c in (clean, west_cases.with_faults(clean, len(gaps)))]
            gaps.append([west_cases.boundary_gap(solution.slices[0], true) for solution in found])
            misfits.append([solution.fit.misfit for solution in found])
    print(f"Reconstruction of {len(gaps)}, without and with faults: the greatest gap in mm has")
    print("  median", 1e3 * np.median(gaps, axis=0), "most", 1e3 * np.max(gaps, axis=0))
    print("  misfits", np.min(misfits, axis=0), np.max(misfits, axis=0))


@mock.patch.object(forms, "_resolvable", lambda span: (span**2 + np.finfo("f4").eps ** 0.5) ** 0.5)
def long_pulse(_):
    """Ten seconds with no feedback, at the voltages of an inverse evolution.

    The patch gives both precisions the same equations.
    """
    shape, exact = west_cases.ROUND, dataclasses.replace(TRAINING, double_precision=True)
    plasma = {"model": "diffusion", "resistivity": {"a": 6.5e-8}, "profile": {"beta": 0.3}}
    case = west_cases.following([{"time": 0} | shape], 10, step=0.05, **plasma)
    planned = solve_at(dataclasses.replace(exact, passes=None, tolerance=1e-6), case)
    voltages = np.repeat(planned.voltages[:-1], 50, axis=0).reshape(100, 100, -1)
    start = {key: case[key] for key in ("machine", "plasma", "coil_currents")}
    solution = solve_at(
        dataclasses.replace(exact, tolerance=1e-8), start | {"mode": "inverse", "target": shape}
    )
    with exact.precision():
        first = solution.problem.at_rest(
            solution.slices[0].state(solution.problem.operators).equilibrium
        )
    outlines = []
    for grade in (TRAINING, exact):
        with grade.precision():
            operators, state = (
                build_operators(solution.problem.machine, grade),
                jax.device_put(jax.device_get(first)),
            )
            found = _pulse(operators, Circuits.build(operators, 1e-3, False), state, voltages)
            outline, currents, residual = jax.device_get(found)
        print("Coil A:", currents[[0, 25, 50, 75, -1], 0].round(), "worst residual", residual.max())
        outlines.append(outline)
    drifts = np.array([polygons.distance(*pair).max() for pair in zip(*outlines, strict=True)])
    print("float32 from float64, in mm:", 1e3 * drifts[::11], "most", 1e3 * drifts.max())


@eqx.filter_jit
def _pulse(operators, circuits, state, voltages):
    def step(state, volts):
        state = advance(operators, circuits, state, volts)
        return state, state.equilibrium.residual

    def stretch(state, voltages):
        state, residuals = jax.lax.scan(step, state, voltages)
        now = state.equilibrium
        return state, (surfaces.boundary(operators, now), now.coil_currents(operators), residuals)

    return jax.lax.scan(stretch, state, voltages)[1]


def displacement(folder):
    machine = peers.written(peers.peer_machine(), folder)
    case = peers.peer_evolution(peers.peer("evolve_diverted_vde"), machine)
    case["evolution"] |= {"duration": 0.2, "until_wall": True}
    solution = magpilot.solve(case)
    print(
        "It meets the wall at",
        solution.time[-1],
        solution.slices[-1].axis - solution.slices[0].axis,
    )
    solution.plot().savefig(PICTURES / "displacement.png", dpi=90)


if __name__ == "__main__":
    parts = [known_answers, independent_code, reconstruction, long_pulse, displacement]
    with tempfile.TemporaryDirectory() as folder, mpl.rc_context(STYLE):
        for part in parts:
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part(folder)
