"""FreeGSNKE on one of the reference machines. It runs in the peers' environment.

python peer_freegsnke.py JOB FOLDER COLUMNS ROWS prints its result last, as one line of JSON.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from freegsnke import GSstaticsolver, build_machine, equilibrium_update, nonlinear_solve
from freegsnke.inverse import Inverse_optimizer
from freegsnke.jtor_update import Fiesta_Topeol

JOB, FOLDER, GRID = sys.argv[1], Path(sys.argv[2]), {"nx": int(sys.argv[3]), "ny": int(sys.argv[4])}


def _with_core_mask(self, *arguments, jtor=Fiesta_Topeol.Jtor, **options):
    """Its linearisation reads this mask, which a plasma with no X-point lacks."""
    density = jtor(self, *arguments, **options)
    if self.diverted_core_mask is None:
        self.diverted_core_mask = self.limiter_core_mask
    return density


Fiesta_Topeol.Jtor = _with_core_mask


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def build(inputs):
    machine = read("machine")
    coils = {
        coil["name"]: {
            str(index): {
                **{key: winding[f"filament_{key}"] for key in ("R", "Z", "dR", "dZ")},
                "resistivity": coil["resistivity"],
                "polarity": winding["polarity"],
                "multiplier": 1,
            }
            for index, winding in enumerate(coil["windings"])
        }
        for coil in machine["coils"]
    }
    passives = [{k.removeprefix("polygon_"): v for k, v in p.items()} for p in machine["passives"]]
    wall = [{"R": r, "Z": z} for r, z in zip(*machine["limiter"].values(), strict=True)]
    tokamak = build_machine.tokamak(coils, passives, wall, wall)
    state = equilibrium_update.Equilibrium(tokamak=tokamak, **GRID, **machine["domain"])
    for name, current in inputs["coil_currents"].items():
        state.tokamak.set_coil_current(name, current)
    shape = inputs["profile"]
    profile = Fiesta_Topeol(
        state, shape["beta"], inputs["Ip"], *(shape[k] for k in ("fvac", "alpha", "gamma", "R0"))
    )
    return state, profile, GSstaticsolver.NKGSsolver(state)


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def statics():
    """The better of two solves from its own first guess, with everything already built.

    The inverse solve starts from the right coil currents. Check its miss: it may not converge.
    """
    known = read("static_diverted")
    outline = np.array([known["result"][key] for key in ("lcfs_R", "lcfs_Z")])
    x_point = [[known["result"]["xpoints"][0][key]] for key in "RZ"]
    target = Inverse_optimizer(
        isoflux_set=np.array([np.c_[x_point, outline[:, ::4]]]), null_points=x_point
    )
    result = {}
    for mode, constraint in (("direct", None), ("inverse", target)):
        seconds = []
        for _ in range(2):
            trial, shape, solver = build(known["inputs"])
            started = time.perf_counter()
            options = {"l2_reg": 1e-12, "l2_reg_fj": 1e-12} if constraint else {}
            solver.solve(trial, shape, constraint, target_relative_tolerance=1e-6, **options)
            seconds.append(time.perf_counter() - started)
        psi, boundary = trial.psiRZ(*outline), trial.psi_bndry
        slopes = outline[0] * np.hypot(trial.Br(*outline), trial.Bz(*outline))
        result[mode] = {"seconds": min(seconds), "miss": np.abs((psi - boundary) / slopes).max()}
    return result


def stepper(inputs, resistivity, **options):
    state, profile, solver = build(inputs)
    solver.solve(state, profile, target_relative_tolerance=1e-8)
    steps = {"full_timestep": 1e-3, "max_internal_timestep": 1e-3}
    evolver, seconds = timed(
        lambda: nonlinear_solve.nl_solver(
            profile, state, solver, plasma_resistivity=resistivity, **steps, **options
        )
    )
    evolver.initialize_from_ICs(state, profile)
    return evolver, seconds


def evolve(name, **options):
    known = read(f"evolve_{name}")
    inputs, currents, total = known["inputs"], [], 0.0
    evolver, linearising = stepper(inputs["initial"], inputs["plasma_resistivity"], **options)
    for start in known["runs"][0]["t"][:-1]:
        held = [s for s in inputs["voltage_segments"] if s["t_start"] <= start + 1e-9][-1]
        volts = np.array(list(held["voltages"].values()))
        total += timed(lambda volts=volts: evolver.nlstepper(volts))[1]
        currents.append(evolver.currents_vec[-1] * evolver.plasma_norm_factor)
    return {"rate": len(currents) / total, "linearising": linearising, "Ip": currents}


ALL_MODES = {
    "max_mode_frequency": 1e9,
    "mode_removal": False,
    "threshold_dIy_dI": 0,
    "min_dIy_dI": 0,
}


def growth():
    known = read("growth_rate_diverted")
    evolver, _ = stepper(known["inputs"], known["result"]["plasma_resistivity"], **ALL_MODES)
    return np.real(evolver.linearised_sol.growth_rates).tolist()


JOBS = {
    "speed": lambda: statics() | evolve("diverted_vde"),
    "statics": statics,
    "trace": lambda: evolve("limited", **ALL_MODES),
    "growth": growth,
}
print(json.dumps(JOBS[JOB]()))
