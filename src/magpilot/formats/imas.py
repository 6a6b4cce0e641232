"""A machine from IMAS JSON, as the tables of our machine file. No value is invented."""

import json
from pathlib import Path

import numpy as np
from scipy.constants import mu_0

from magpilot.core import polygons
from magpilot.core.errors import InputError
from magpilot.core.settings import Table, read_table, validate
from magpilot.formats.imas_circuits import coils_and_supplies
from magpilot.formats.imas_schema import Conductor, Imas, VesselElement, VesselUnit


def imas_machine(path: Path) -> Table:
    imas = validate(Imas, read_table(path, "JSON", json.loads), path)
    if missing := _missing(imas):
        raise InputError(path, "", f"lacks {'; '.join(missing)}. Add them to it.")
    coils, supplies = coils_and_supplies(imas.pf_active, path)
    limiter = next(d.limiter.unit for d in imas.wall.description_2d if d.limiter.unit)
    return {
        "name": imas.dataset_description.data_entry.machine or path.stem,
        "wall": {"outline": [point for unit in limiter for point in unit.outline.points()]},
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
            for index, probe in enumerate(imas.magnetics.b_field_pol_probe)
        ],
        "flux_loops": _flux_loops(imas, path),
    }


def _missing(imas: Imas) -> list[str]:
    coils, blocks = imas.pf_active.coil, [b for unit in _vessel(imas) for b in unit.element]
    passives: list[Conductor | VesselElement] = [*imas.pf_passive.loop, *blocks]
    lacking: dict[str, list] = {
        "a resistance for coils": [coil for coil in coils if coil.resistance is None],
        "turns_with_sign in coils": [
            coil for coil in coils if any(e.turns_with_sign is None for e in coil.element)
        ],
        "a resistance or resistivity for passives": [
            part for part in passives if not (part.resistance or part.resistivity)
        ],
        "block elements for vessel units": [
            u for u in _vessel(imas) if not u.element and u.annular
        ],
    }
    missing = [
        f"{what} {', '.join(part.label('(unnamed)') for part in parts[:5])}"
        + f" and {len(parts) - 5} more" * (len(parts) > 5)
        for what, parts in lacking.items()
        if parts
    ]
    has_wall = any(description.limiter.unit for description in imas.wall.description_2d)
    return (
        missing
        + ["pf_active.coil"] * (not coils)
        + ["wall.description_2d.limiter"] * (not has_wall)
    )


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
    return passives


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
