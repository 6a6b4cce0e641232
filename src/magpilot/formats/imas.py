"""A machine from IMAS, as the tables of our machine file. What it lacks is left out."""

import itertools
from pathlib import Path

import numpy as np
import scipy
from scipy.constants import mu_0

from magpilot.core import polygons
from magpilot.core.errors import InputError
from magpilot.core.settings import Table, validate
from magpilot.formats.imas_circuits import coils_and_supplies
from magpilot.formats.imas_files import read_imas
from magpilot.formats.imas_schema import Annular, Conductor, Imas, VesselElement, VesselUnit

_SHELL_PIECES = 96  # of a vessel that is given by two outlines


@np.errstate(all="ignore")  # Whatever is not finite is refused with a message.
def imas_machine(path: Path) -> Table:
    imas = validate(Imas, read_imas(path, Imas), path)
    coils, supplies = coils_and_supplies(imas.pf_active, path)
    limiter, magnetics = imas.wall.limiter_points(), imas.magnetics
    return {
        "name": imas.dataset_description.data_entry.machine or path.stem,
        "wall": {"outline": limiter} if limiter else None,
        "coils": coils,
        "supplies": supplies,
        "passives": _passives(imas, path),
        "iron": _iron(imas, path),
        "probes": [
            {
                "name": probe.label(f"probe-{index + 1}"),
                "at": [probe.position.r, probe.position.z],
                "directions": [-np.degrees(probe.poloidal_angle) % 360],
            }
            for index, probe in enumerate(magnetics.b_field_pol_probe or magnetics.bpol_probe)
        ],
        "flux_loops": _flux_loops(imas, path),
    }


def _vessel(imas: Imas) -> list[VesselUnit]:
    """The descriptions are alternatives, so one is taken: the first that has block elements."""
    vessels = [d.vessel.unit for d in imas.wall.description_2d if d.vessel.unit]
    return max(vessels, key=lambda units: any(unit.element for unit in units), default=[])


def _passives(imas: Imas, path: Path) -> list[Table]:
    passives: list[Table] = []
    taken: list[np.ndarray] = []
    for index, loop in enumerate(imas.pf_passive.loop):
        name = loop.label(f"loop-{index + 1}")
        if any(not 0 < (element.turns_with_sign or 1) <= 1 for element in loop.element):
            problem = "has turns in series. Describe it as a coil, and give its supply 0 V."
            raise InputError(path, f"pf_passive.loop '{name}'", problem)
        outlines = [element.geometry.points() for element in loop.element]
        resistivity = _resistivity(loop, outlines)
        for element in loop.element:
            shape = element.geometry.shape()
            shape = shape if "outline" in shape else {"rectangle": shape}
            passives.append({"name": name, "resistivity": resistivity} | shape)
        taken += map(_point_inside, outlines)
    for block in (block for unit in _vessel(imas) for block in unit.element):
        outline = np.array(block.outline.points())
        # Many files have the vessel in pf_passive as well.
        if not polygons.contains(outline, np.reshape(taken, (-1, 2))).any():
            table = {"name": block.label("vessel"), "outline": outline.tolist()}
            passives.append(table | {"resistivity": _resistivity(block, [outline])})
    for unit in _vessel(imas):
        if unit.annular and not unit.element:
            table = {"name": unit.label("vessel"), "resistivity": unit.annular.resistivity}
            passives += [table | shell for shell in _shells(unit.annular, taken)]
    return passives


def _shells(layer: Annular, taken: list[np.ndarray]) -> list[Table]:
    """One for each stretch of even thickness. None if `pf_passive` has conductors all along it."""
    if layer.outline_inner and layer.outline_outer:
        inner, outer = (
            polygons.along_path(np.array(outline.points()), np.linspace(0, 1, count + 1))
            for outline, count in (
                (layer.outline_inner, _SHELL_PIECES),
                (layer.outline_outer, 20_000),
            )
        )
        gaps, nearest = scipy.spatial.KDTree(outer).query(inner)
        line, thickness = (inner + outer[nearest]) / 2, ((gaps[1:] + gaps[:-1]) / 2).round(4)
    else:
        assert layer.centreline
        line = np.array(layer.centreline.points())
        thickness = np.resize(layer.thickness, len(line) - 1)
    if not len(thickness):
        return []
    if taken and (polygons.distance(line, np.array(taken)) < thickness.max()).sum() >= 8:
        return []
    ends = [0, *np.flatnonzero(np.diff(thickness)) + 1, len(thickness)]
    return [
        {"shell": line[start : stop + 1].tolist(), "thickness": float(thickness[start])}
        for start, stop in itertools.pairwise(ends)
    ]


def _point_inside(outline: np.ndarray) -> np.ndarray:
    """Just inside its longest edge. A ring's centroid would be in its hole."""
    sides = polygons.edges(outline)
    longest = np.linalg.norm(sides, axis=1).argmax()
    inward = sides[longest, ::-1] * [-1, 1] * np.sign(polygons.area(outline))
    return outline[longest] + sides[longest] / 2 + 1e-3 * inward


def _resistivity(part: Conductor | VesselElement, outlines: list[np.ndarray]) -> float | None:
    """From the resistance if there is one: some files keep something else under `resistivity`."""
    if not part.resistance:
        return part.resistivity
    solid = (outline for outline in outlines if polygons.area(outline))
    per_length = sum(abs(polygons.area(o)) / polygons.centroid(o)[0] for o in solid)
    return part.resistance * per_length / (2 * np.pi)


def _flux_loops(imas: Imas, path: Path) -> list[Table]:
    loops = []
    for index, loop in enumerate(imas.magnetics.flux_loop):
        name, points = loop.label(f"loop-{index + 1}"), [[p.r, p.z] for p in loop.position]
        if loop.type.index != 1:
            continue
        if not points or np.ptp(points, axis=0).max() > 0.01:
            problem = "is not one circle round the axis. Give its position, or its type.index."
            raise InputError(path, f"magnetics.flux_loop '{name}'", problem)
        loops.append({"name": name, "at": np.mean(points, axis=0).tolist()})
    return loops


def _iron(imas: Imas, path: Path) -> Table | None:
    if not (segments := imas.iron_core.segment):
        return None
    fields, permeabilities = segments[0].b_field, segments[0].permeability_relative
    if len(fields) != len(permeabilities) or any(
        (s.b_field, s.permeability_relative) != (fields, permeabilities) for s in segments
    ):
        problem = "give all the same b_field, and the same permeability_relative for each value."
        raise InputError(path, "iron_core.segment", problem)
    return {
        "outlines": [segment.geometry.points().tolist() for segment in segments],
        "bh_curve": [
            [b, b / (mu_0 * mu)] for b, mu in zip(fields, permeabilities, strict=True) if b
        ],
    }
