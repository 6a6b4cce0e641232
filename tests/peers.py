"""Reference data from outside the project. Tests that need it skip where it is absent."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import tomlkit

from magpilot.cases.solve import solve_at
from magpilot.core import polygons

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
STATIC = [
    ("testmachine", "limited"),
    ("testmachine", "diverted"),
    ("testmachine", "diverted_highbeta"),
    ("mastu_like", "limited"),
    ("mastu_like", "limited_elongated"),
    ("mastu_like", "diverted"),
]
EVOLVING = [("testmachine", "limited"), ("testmachine", "diverted_vde"), ("mastu_like", "limited")]


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"the reference data ../shared/data/{name} is absent")
    return DATA / name


def peer(name, machine="testmachine"):
    return json.loads(data_file(f"peers/{machine}/{name}.json").read_text())


def peer_machine(machine="testmachine"):
    """A machine that FreeGSNKE's results are for. It has no limits of its own."""
    source = peer("machine", machine)

    def windings(coil):
        if "dR" in coil:
            return [{**rectangle(coil), "turns": coil["turns"]}]
        return [
            {"centre": centre, "size": [w["filament_dR"], w["filament_dZ"]], "turns": w["polarity"]}
            for w in coil["windings"]
            for centre in zip(w["filament_R"], w["filament_Z"], strict=True)
        ]

    def rectangle(part):
        return {"centre": [part["R"], part["Z"]], "size": [part["dR"], part["dZ"]]}

    def passive(part):
        """FreeGSNKE gives each one uniform current."""
        table = {"name": part["name"], "resistivity": part["resistivity"], "element_size": 9}
        if "dR" in part:
            return table | {"rectangle": rectangle(part)}
        return table | {"outline": np.c_[part["polygon_R"], part["polygon_Z"]].tolist()}

    limits = {"current_limits": [-4e4, 4e4], "voltage_limit": 2000}
    return {
        "name": machine,
        "wall": {"outline": np.c_[source["limiter"]["R"], source["limiter"]["Z"]].tolist()},
        "coils": [
            {"name": c["name"], "windings": windings(c), "resistance": c["resistance"], **limits}
            for c in source["coils"]
        ],
        "passives": [passive(part) for part in source["passives"]],
        "probes": [
            {
                "name": probe["name"],
                "at": [probe["R"], probe["Z"]],
                "directions": [math.degrees(math.atan2(probe["nZ"], probe["nR"]))],
            }
            for probe in source["probes"]
        ],
        "flux_loops": [
            {"name": loop["name"], "at": [loop["R"], loop["Z"]]} for loop in source["flux_loops"]
        ],
    }


def written(machine, folder):
    path = Path(folder) / f"{machine['name']}.toml"
    path.write_text(tomlkit.dumps(machine))
    return path


def peer_case(inputs, machine_file, resistivity=1e-7):
    """A direct case from the inputs of one of FreeGSNKE's results."""
    profile = inputs["profile"]
    return {
        "machine": str(machine_file),
        "mode": "direct",
        "plasma": {
            "current": inputs["Ip"],
            "r_b_toroidal": profile["fvac"],
            "profile": {k.lower(): profile[k] for k in ("alpha", "beta", "gamma", "R0")},
            "resistivity": resistivity,
        },
        "coil_currents": inputs["coil_currents"],
    }


def peer_evolution(result, machine_file, run=0):
    inputs, run = result["inputs"], result["runs"][run]
    case = peer_case(inputs["initial"], machine_file, inputs["plasma_resistivity"])
    voltages = [
        {"start": s["t_start"], "values": s["voltages"]} for s in inputs["voltage_segments"]
    ]
    evolution = {"duration": run["t"][-1], "step": run["dt"], "voltages": voltages}
    return case | {"mode": "evolution", "evolution": evolution}


def static_differences(machine_file, name, grade):
    """Lengths in m, and the rest relative."""
    known = peer(f"static_{name}", machine_file.stem)
    ours = solve_at(grade, peer_case(known["inputs"], machine_file)).slices[0]
    theirs = known["result"]
    assert ours.limited == theirs["limited"]
    active = [[x["R"], x["Z"]] for x in theirs["xpoints"][:1] if not ours.limited]
    outline = np.c_[theirs["lcfs_R"], theirs["lcfs_Z"]]
    figures = {"q95": ours.q95, "q50": ours.q[10], "li3": ours.li3, "betap": ours.poloidal_beta}
    figures |= {"p_axis": ours.pressure[0], "volume": ours.volume}
    return {
        "axis": np.linalg.norm(ours.axis - [theirs["axis_R"], theirs["axis_Z"]]),
        "x_point": max(
            (np.linalg.norm(ours.x_points - x, axis=1).min() for x in active), default=0
        ),
        "boundary": polygons.distance(ours.boundary, outline).max(),
        **{key: abs(value / theirs[key] - 1) for key, value in figures.items()},
    }


def growth_rates(machine_file, grade):
    """Ours, then theirs."""
    known = peer("growth_rate_diverted", machine_file.stem)
    case = peer_case(known["inputs"], machine_file, known["result"]["plasma_resistivity"])
    return solve_at(grade, case).growth_rate, known["result"]["growth_rate"]


def traces(machine_file, name, grade, run=0):
    """The times, and for each trace our change from the start and then theirs."""
    known = peer(f"evolve_{name}", machine_file.stem)
    ours, theirs = solve_at(grade, peer_evolution(known, machine_file, run)), known["runs"][run]
    assert ours.time == pytest.approx(theirs["t"])
    readers = {
        "Ip": lambda piece: piece.plasma_current,
        "axis_R": lambda piece: piece.axis[0],
        "axis_Z": lambda piece: piece.axis[1],
        "coil_currents": lambda piece: list(piece.coil_currents.values()),
        "total_passive_current": lambda piece: piece.passive_current,
    }
    pairs = {
        key: np.array([[*map(read, ours.slices)], theirs[key]]) for key, read in readers.items()
    }
    return ours.time, {key: pair - pair[:, :1] for key, pair in pairs.items()}


def share_of_excursion(pair):
    return np.abs(pair[0] - pair[1]).max() / np.abs(pair[1]).max()
