"""Cases on WEST that the tests and the benchmarks share."""

import numpy as np

import magpilot
from magpilot.core import polygons
from magpilot.tasks.catalogue import load_scenario

PLASMA = {"current": 5e5, "r_b_toroidal": 9.09, "profile": {"beta": 0.8}}
ROUND = {"miller": {"centre": [2.3843, 0.0], "minor_radius": 0.55}}
DIVERTED = load_scenario("west-xpoint-maintain").settings.snapshots[0]
SHOT = DIVERTED.model_dump(include={"boundary", "x_points"})


def inverse(target, coil_a=8000, **plasma):
    case = {"machine": "west", "mode": "inverse", "plasma": PLASMA | plasma, "target": target}
    return magpilot.solve(case | {"coil_currents": {"A": coil_a}})


def following(snapshots, duration, coil_a=8000, step=0.01, **plasma):
    return {
        "machine": "west",
        "mode": "inverse-evolution",
        "plasma": PLASMA | plasma,
        "coil_currents": {"A": coil_a},
        "evolution": {"duration": duration, "step": step},
        "snapshots": snapshots,
    }


def replay(case, solution):
    """The evolution case that has the voltages which inverse evolution found."""
    found, start = solution.to_json(), solution.slices[0]
    rows = zip(found["time"], found["voltages"], strict=True)
    return {
        "machine": case["machine"],
        "mode": "evolution",
        "plasma": case["plasma"] | {"axis_guess": start.axis},
        "coil_currents": start.coil_currents,
        "evolution": case["evolution"] | {"voltages": [{"start": t, "values": v} for t, v in rows]},
    }


def measured(piece, seed):
    """A reconstruction case, with the tasks' noise. It is told the current only roughly."""
    random = np.random.default_rng(seed)
    return {
        "machine": "west",
        "mode": "reconstruction",
        "plasma": {"current": 0.8 * piece.plasma_current, "r_b_toroidal": 9.09},
        "coil_currents": {name: random.normal(a, 25) for name, a in piece.coil_currents.items()},
        "measurements": {
            key: random.normal(getattr(piece, key), 1e-4) for key in ("probes", "flux_loops")
        },
    }


def with_faults(case, seed):
    """Eight probes and two loops give nothing, four probes read zero, and a loop is reversed."""
    random, readings = np.random.default_rng(seed), case["measurements"]
    probes, loops = readings["probes"].copy(), readings["flux_loops"].copy()
    strong = random.permutation(np.flatnonzero(np.abs(probes) > 0.02))
    chosen = random.permutation(len(loops))
    probes[strong[:8]], probes[strong[8:12]], loops[chosen[:2]] = np.nan, 0, np.nan
    loops[chosen[2]] *= -1
    return case | {"measurements": {"probes": probes, "flux_loops": loops}}


def boundary_gap(one, other):
    return polygons.distance(one.boundary, other.boundary).max()
