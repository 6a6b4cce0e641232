"""A machine as IMAS tables, in dictionary version 4."""

import numpy as np
from scipy.constants import mu_0

from magpilot.core.errors import InputError
from magpilot.core.settings import Table
from magpilot.formats.imas_equilibrium import closed_outline, wall_table
from magpilot.machine.description import Machine, Winding
from magpilot.machine.geometry import Rectangle


def machine_tables(machine: Machine, source: object) -> Table:
    wall, probes = wall_table(machine.wall_polygon), len(machine.probe_table)
    wall["description_2d"][0]["vessel"] = {"unit": _shells(machine)}
    solids = [
        {
            "name": part.name,
            "resistivity": part.resistivity,
            "element": [{"geometry": _geometry(part.rectangle, part.solid())}],
        }
        for part in machine.passives
        if not part.shell
    ]
    magnetics = {
        "b_field_pol_probe": [
            {"name": name, "position": {"r": r, "z": z}, "poloidal_angle": -angle % (2 * np.pi)}
            for name, (r, z, angle) in zip(machine.sensor_names, machine.probe_table, strict=False)
        ],
        "flux_loop": [
            {"name": name, "type": {"index": 1}, "position": [{"r": r, "z": z}]}
            for name, (r, z) in zip(
                machine.sensor_names[probes:], machine.loop_positions, strict=True
            )
        ],
    }
    tables = {"pf_active": _active(machine, source), "pf_passive": {"loop": solids}, "wall": wall}
    if iron := machine.iron:
        b, h = np.transpose(iron.bh_curve)
        curve = {"b_field": b, "permeability_relative": b / (mu_0 * h)}
        segments = [{"geometry": _geometry(None, np.array(o))} | curve for o in iron.outlines]
        tables["iron_core"] = {"segment": segments}
    return tables | {"magnetics": magnetics}


def _shells(machine: Machine) -> list[Table]:
    units = []
    for part in (part for part in machine.passives if part.shell):
        line = dict(zip("rz", np.transpose(part.shell), strict=True))  # type: ignore[arg-type]
        layer = {"centreline": line, "thickness": [part.thickness], "resistivity": part.resistivity}
        units.append({"name": part.name, "annular": layer})
    return units


def _geometry(box: Winding | Rectangle | None, corners: np.ndarray) -> Table:
    if box and box.centre and box.size:
        values = zip(("r", "z", "width", "height"), (*box.centre, *box.size), strict=True)
        return {"geometry_type": 2, "rectangle": dict(values)}
    return {"geometry_type": 1, "outline": closed_outline(corners)}


def _active(machine: Machine, source: object) -> Table:
    wiring, count = machine.wiring, len(machine.coils)
    if wiring.shape != (count, count) or (np.abs(wiring).sum(axis=0) != 1).any():
        problem = "IMAS is written only for one supply to each coil. Use TOML."
        raise InputError(source, "supplies", problem)
    coils = [
        {
            "name": coil.name,
            "resistance": coil.resistance,
            "element": [
                {
                    "turns_with_sign": winding.turns,
                    "geometry": _geometry(winding, winding.corners()),
                }
                for winding in coil.windings
            ],
        }
        for coil in machine.coils
    ]
    supplies, circuits = [], []
    for index, (supply, senses) in enumerate(zip(machine.all_supplies, wiring.T, strict=True)):
        table: Table = {"name": supply.name, "delay": supply.delay}
        if most := supply.voltage_limit:
            table |= {"voltage_limit_min": -most, "voltage_limit_max": most}
        if limits := machine.coils[np.abs(senses).argmax()].current_limits:
            low, high = np.sort(senses.sum() * np.array(limits))
            table |= {"current_limit_min": low, "current_limit_max": high}
        supplies.append(table)
        node = np.r_[np.arange(count) == index, senses].astype(np.int32)
        circuits.append({"name": supply.name, "connections": np.array([node, -node])})
    return {"coil": coils, "supply": supplies, "circuit": circuits}
