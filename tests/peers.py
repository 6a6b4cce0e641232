"""Reference data from outside the project. Tests that need it skip where it is absent."""

import json
import math
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"the reference data ../shared/data/{name} is absent")
    return DATA / name


def peer(name):
    return json.loads(data_file(f"peers/testmachine/{name}.json").read_text())


def peer_machine():
    """The invented air-core machine that FreeGSNKE's results are for."""
    source = peer("machine")

    def rectangle(part):
        return {"centre": [part["R"], part["Z"]], "size": [part["dR"], part["dZ"]]}

    coils = [
        {
            "name": coil["name"],
            "windings": [{**rectangle(coil), "turns": coil["turns"]}],
            "resistance": coil["resistance"],
            "current_limits": [-4e4, 4e4],
            "voltage_limit": 2000,
        }
        for coil in source["coils"]
    ]
    passives = [
        {"name": part["name"], "rectangle": rectangle(part), "resistivity": part["resistivity"]}
        for part in source["passives"]
    ]
    return {
        "name": "testmachine",
        "wall": {"outline": list(zip(source["limiter"]["R"], source["limiter"]["Z"], strict=True))},
        "coils": coils,
        "passives": passives,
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


def peer_case(inputs, machine_file):
    """A direct case from the inputs of one of FreeGSNKE's results."""
    profile = inputs["profile"]
    return {
        "machine": str(machine_file),
        "mode": "direct",
        "plasma": {
            "current": inputs["Ip"],
            "r_b_toroidal": profile["fvac"],
            "profile": {k.lower(): profile[k] for k in ("alpha", "beta", "gamma", "R0")},
            "resistivity": 1e-7,
        },
        "coil_currents": inputs["coil_currents"],
    }


def peer_evolution(result, machine_file):
    inputs, run = result["inputs"], result["runs"][0]
    case = peer_case(inputs["initial"], machine_file)
    case["plasma"]["resistivity"] = inputs["plasma_resistivity"]
    voltages = [
        {"start": s["t_start"], "values": s["voltages"]} for s in inputs["voltage_segments"]
    ]
    evolution = {"duration": run["t"][-1], "step": run["dt"], "voltages": voltages}
    return case | {"mode": "evolution", "evolution": evolution}
