"""Cross-sections: of a machine, so that its owner can check it, and of a stored equilibrium."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon

from magpilot.core.style import ACHIEVED, LIMIT, STYLE
from magpilot.formats.equilibria import StoredEquilibrium
from magpilot.machine.description import Machine

_COLOURS = {"Iron": "#e4e7eb", "Passive": "#9aa3ae", "Coil": "#c8963e", "Coil, reversed": "#7a4fa3"}
_MOST_ROWS = 64


def draw_structure(axes: Axes, machine: Machine) -> tuple[Polygon, list[Patch]]:
    """The wall's patch, and a legend for the rest."""
    windings = [winding for coil in machine.coils for winding in coil.windings]
    solids = {
        "Iron": [np.array(outline) for outline in machine.iron.outlines] if machine.iron else [],
        "Passive": [part.solid() for part in machine.passives if not part.shell],
        "Coil": [winding.corners() for winding in windings if winding.turns > 0],
        "Coil, reversed": [winding.corners() for winding in windings if winding.turns < 0],
    }
    for name, outlines in solids.items():
        axes.add_collection(PolyCollection(outlines, color=_COLOURS[name], linewidth=0.4))
    shells = [np.array(part.shell) for part in machine.passives if part.shell]
    axes.add_collection(LineCollection(shells, color=_COLOURS["Passive"], linewidth=1))
    wall = Polygon(machine.wall_polygon, fill=False, linewidth=1)
    axes.add_patch(wall)
    solids["Passive"] += shells
    return wall, [Patch(color=_COLOURS[name], label=name) for name in solids if solids[name]]


def draw_plasma(axes: Axes, r: np.ndarray, z: np.ndarray, plasma: Any) -> ContourSet:
    """Of a slice or a stored equilibrium. Returns the flux surfaces."""
    levels = (plasma.flux - plasma.axis_flux) / (plasma.boundary_flux - plasma.axis_flux)
    axes.fill(*plasma.boundary.T, facecolor=ACHIEVED + "22", edgecolor=ACHIEVED, linewidth=1.5)
    return axes.contour(r, z, levels, np.arange(1, 16) / 10, colors=ACHIEVED, linewidths=0.4)


@mpl.rc_context(STYLE)
def machine_figure(machine: Machine) -> Figure:
    figure = Figure((12, 9), layout="constrained")
    axes, listing = figure.subplots(1, 2, width_ratios=[1.25, 1])
    figure.suptitle(machine.name, x=0.01, ha="left")
    handles: list = draw_structure(axes, machine)[1]
    for coil in machine.coils:
        centres = np.array([winding.corners().mean(axis=0) for winding in coil.windings])
        nearest = centres[np.linalg.norm(centres - np.median(centres, axis=0), axis=1).argmin()]
        axes.text(*nearest, coil.name[:16], fontsize=6.5, ha="center", va="center")
    r, z, angles = machine.probe_table.T
    length = machine.size / 18
    arrows = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.003, "pivot": "mid"}
    axes.quiver(r, z, length * np.cos(angles), length * np.sin(angles), color=ACHIEVED, **arrows)
    axes.plot(*machine.loop_positions.T, "o", color=LIMIT, markersize=2.5)
    handles += [
        Line2D([], [], color="black", linewidth=1, label="Wall"),
        Line2D([], [], color=ACHIEVED, marker=">", markersize=4, label=f"{len(r)} probes"),
        Line2D(
            [],
            [],
            color=LIMIT,
            marker=".",
            ls="",
            label=f"{len(machine.loop_positions)} flux loops",
        ),
    ]
    figure.legend(handles=handles, loc="outside lower left", ncols=7, frameon=False)
    axes.margins(0.04)
    axes.set(aspect=1, xlabel="R (m)", ylabel="Z (m)")
    listing.axis("off")
    text = "\n".join(_coil_table(machine))
    listing.text(0, 1, text, family="monospace", fontsize=7, va="top", transform=listing.transAxes)
    return figure


def _coil_table(machine: Machine) -> list[str]:
    lines = [f"{'Coil':14}{'Turns':>7}{'mohm':>9}{'kA':>16}{'V':>8}{'ms':>7}"]
    for coil, turns, senses in zip(machine.coils, machine.turns, machine.wiring, strict=True):
        supply = machine.all_supplies[np.abs(senses).argmax()]
        amperes = " to ".join(f"{limit / 1e3:.3g}" for limit in coil.current_limits or ())
        values = {
            "resistance": f"{1e3 * coil.resistance:.3g}",
            "current_limits": amperes or "?",
            "voltage_limit": f"{supply.voltage_limit:g}" if supply.voltage_limit else "?",
            "delay": f"{1e3 * supply.delay:g}",
        }
        assumed = {*coil.assumed, *supply.assumed}
        cells = [text + ("*" if key in assumed else " ") for key, text in values.items()]
        lines.append("{:14.13}{:7.4g}{:>10}{:>16}{:>8}{:>7}".format(coil.name, turns, *cells))
    rest = [f"and {len(lines) - _MOST_ROWS} more"] * (len(lines) > _MOST_ROWS)
    return [*lines[:_MOST_ROWS], *rest, "", "* assumed    ? not given"]


@mpl.rc_context(STYLE)
def equilibrium_figure(stored: StoredEquilibrium, title: str) -> Figure:
    figure = Figure((11.5, 5.5), layout="constrained")
    cells = figure.add_gridspec(2, 3, width_ratios=[1.7, 1, 1])
    about = f"{stored.plasma_current / 1e3:.0f} kA, R B = {stored.r_b_toroidal[-1]:.3g} T m"
    figure.suptitle(f"{title}: {about}", x=0.01, ha="left")
    axes = figure.add_subplot(cells[:, 0], aspect=1, xlabel="R (m)", ylabel="Z (m)")
    draw_plasma(axes, stored.r, stored.z, stored)
    axes.fill(*stored.wall.T, fill=False, linewidth=1)
    axes.plot(*stored.axis, "+", *stored.x_points().T, "x", color="black")
    profiles = {
        "q": np.abs(stored.q),
        "Pressure (kPa)": stored.pressure / 1e3,
        "p' (kPa/Wb)": stored.p_prime / 1e3,
        "FF' (T² m²/Wb)": stored.ff_prime,
    }
    for index, (name, values) in enumerate(profiles.items()):
        axes = figure.add_subplot(cells[index // 2, 1 + index % 2], xlabel="Normalised flux")
        axes.plot(stored.psi_n, values, color=ACHIEVED)
        axes.set_title(name)
    return figure
