"""A picture of a solution: the cross-section, the profiles, and any traces."""

from typing import TYPE_CHECKING

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from magpilot.core.style import ACHIEVED, REQUESTED, STYLE
from magpilot.formats.sections import draw_plasma, draw_structure

if TYPE_CHECKING:
    from magpilot.cases.solution import Solution

_EARLIER = "#8a94a3"


@mpl.rc_context(STYLE)
def plot(solution: "Solution") -> Figure:
    slices, time, case = solution.slices, solution.time, solution.problem.case
    profiles = {"q": ("q", 1.0), "Pressure (kPa)": ("pressure", 1e-3)}
    if slices[0].electron_temperature is not None:
        profiles["Electron temperature (keV)"] = ("electron_temperature", 1e-3)
    else:
        profiles["p' (kPa/Wb)"] = ("p_prime", 1e-3)
    profiles["FF' (T² m²/Wb)"] = ("ff_prime", 1.0)
    traces = _traces(solution) if time is not None else {}
    rows = 2 + len(traces) // 2
    figure = Figure((11.5, 2.6 + 1.3 * rows), layout="constrained")
    cells = figure.add_gridspec(rows, 3, width_ratios=[1.7, 1, 1])
    figure.suptitle(f"{solution.problem.machine.name}: {case.mode}", x=0.01, ha="left")
    _section(figure.add_subplot(cells[:, 0]), solution)

    panels = (figure.add_subplot(cells[n // 2, 1 + n % 2]) for n in range(2 * rows))
    for (title, (name, factor)), axes in zip(profiles.items(), panels, strict=False):
        if time is not None:
            axes.plot(slices[0].psi_n, factor * getattr(slices[0], name), "--", color=_EARLIER)
        axes.plot(slices[-1].psi_n, factor * getattr(slices[-1], name), color=ACHIEVED)
        axes.set(title=title, xlabel="Normalised flux", xlim=(0, 1))
    for (title, lines), axes in zip(traces.items(), panels, strict=False):
        for label, values in lines.items():
            axes.plot(1e3 * np.asarray(time), values, label=label, linewidth=1.2)
        axes.set(title=title, xlabel="Time (ms)")
        if 1 < len(lines) <= 12:
            low, high = axes.get_ylim()
            axes.set_ylim(low, high + 0.3 * (high - low))  # room for the legend
            axes.legend(loc="upper left", fontsize=6, ncols=-(-len(lines) // 3), handlelength=1)
    return figure


def _traces(solution: "Solution") -> dict[str, dict[str, np.ndarray]]:
    def along(name: str) -> np.ndarray:
        return np.array([getattr(piece, name) for piece in solution.slices])

    machine, moves = solution.problem.machine, 1e3 * (along("axis") - along("axis")[0])
    currents = np.array([list(row.values()) for row in along("coil_currents")])
    traces = {
        "Plasma current (kA)": {"": along("plasma_current") / 1e3},
        "Movement of the axis (mm)": {"R": moves[:, 0], "Z": moves[:, 1]},
        "li3 and poloidal beta": {"li3": along("li3"), "beta": along("poloidal_beta")},
        "Elongation": {"": along("elongation")},
        "Coil currents (kA)": dict(zip(machine.coil_names, currents.T / 1e3, strict=True)),
    }
    if solution.voltages is None:
        return traces | {"Passive current (kA)": {"": along("passive_current") / 1e3}}
    return traces | {
        "Voltages (V)": dict(zip(machine.supply_names, solution.voltages.T, strict=True))
    }


def _section(axes: Axes, solution: "Solution") -> None:
    machine, case, last = solution.problem.machine, solution.problem.case, solution.slices[-1]
    wall = draw_structure(axes, machine)[0]
    draw_plasma(axes, solution.r, solution.z, last).set_clip_path(wall)
    if solution.time is not None:
        axes.fill(*solution.slices[0].boundary.T, fill=False, color=_EARLIER, linestyle="--")
        axes.set_title(f"At {1e3 * solution.time[-1]:g} ms. The start is dashed")
    axes.plot(*last.axis, "+", *last.x_points.T, "x", *last.strike_points.T, ".", color="black")
    requests = {"inverse": [case.target], "inverse-evolution": case.snapshots}.get(case.mode)
    if requests and (shape := requests[-1]):
        axes.plot(*shape.curve()[::64].T, ".", color=REQUESTED, markersize=4)
    low, high = machine.wall_polygon.min(axis=0), machine.wall_polygon.max(axis=0)
    (left, bottom), (right, top) = low - machine.size / 4, high + machine.size / 4
    axes.set(
        aspect=1, xlabel="R (m)", ylabel="Z (m)", xlim=(max(left, 0), right), ylim=(bottom, top)
    )
