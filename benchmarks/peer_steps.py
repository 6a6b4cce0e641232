"""Nonlinear 1 ms steps a second of an open simulator, on the test machine.

`benchmarks.speed` runs this in the peers' environment. Only the steps are timed.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

STEP, STEPS = 1e-3, 10


def freegsnke(machine, inputs):
    """On a 65 by 65 grid, with its defaults. They need an X-point, so the plasma is diverted."""
    from freegsnke import GSstaticsolver, build_machine, equilibrium_update, nonlinear_solve
    from freegsnke.jtor_update import ConstrainBetapIp

    coils = {
        coil["name"]: {
            "R": winding["filament_R"],
            "Z": winding["filament_Z"],
            "dR": winding["filament_dR"],
            "dZ": winding["filament_dZ"],
            "resistivity": coil["resistivity"],
            "polarity": winding["polarity"],
            "multiplier": 1,
        }
        for coil in machine["coils"]
        for winding in coil["windings"]
    }
    wall = [{"R": r, "Z": z} for r, z in zip(*machine["limiter"].values(), strict=True)]
    tokamak = build_machine.tokamak(coils, machine["passives"], wall, wall)
    state = equilibrium_update.Equilibrium(tokamak=tokamak, nx=65, ny=65, **machine["domain"])
    for name, current in inputs["initial"]["coil_currents"].items():
        state.tokamak.set_coil_current(name, current)
    shape = inputs["initial"]["profile"]
    profile = ConstrainBetapIp(
        state,
        betap=shape["beta"],
        Ip=inputs["initial"]["Ip"],
        fvac=shape["fvac"],
        alpha_m=shape["alpha"],
        alpha_n=shape["gamma"],
        Raxis=shape["R0"],
    )
    static = GSstaticsolver.NKGSsolver(state)
    static.solve(state, profile, target_relative_tolerance=1e-8)
    stepper = nonlinear_solve.nl_solver(
        profile,
        state,
        static,
        full_timestep=STEP,
        max_internal_timestep=STEP,
        plasma_resistivity=inputs["plasma_resistivity"],
    )
    stepper.initialize_from_ICs(state, profile)
    voltages = np.array(list(inputs["voltage_segments"][1]["voltages"].values()))

    def step():
        stepper.nlstepper(voltages)
        return stepper.eq1.opt[0][:2]

    return step


def tokamaker(machine, inputs):
    """The limited plasma, on a coarse mesh of 4 cm in the plasma, with loose tolerances."""
    from OpenFUSIONToolkit import OFT_env
    from OpenFUSIONToolkit.TokaMaker import TokaMaker
    from OpenFUSIONToolkit.TokaMaker.meshing import gs_Domain
    from OpenFUSIONToolkit.TokaMaker.util import create_power_flux_fun

    domain = gs_Domain()
    domain.define_region("air", 0.25, "boundary")
    domain.define_region("plasma", 0.04, "plasma")
    domain.add_polygon(np.transpose(list(machine["limiter"].values())), "plasma", "air")
    for part in machine["coils"]:
        domain.define_region(part["name"], 0.1, "coil", nTurns=part["turns"])
    for part in machine["passives"]:
        domain.define_region(part["name"], 0.06, "conductor", eta=part["resistivity"])
    for part in machine["coils"] + machine["passives"]:
        domain.add_rectangle(part["R"], part["Z"], part["dR"], part["dZ"], part["name"], "air")

    initial, solver = inputs["initial"], TokaMaker(OFT_env(nthreads=1))
    shape = initial["profile"]
    solver.settings.maxits, solver.settings.pm = 300, False
    solver.setup_mesh(*domain.build_mesh())
    solver.setup_regions(domain.get_conductors(), domain.get_coils())
    solver.setup(order=2, F0=shape["fvac"])
    solver.set_coil_currents(initial["coil_currents"])
    profile = create_power_flux_fun(40, shape["alpha"], shape["gamma"])
    solver.set_profiles(ffp_prof=profile, pp_prof=profile)
    solver.set_targets(Ip=initial["Ip"], Ip_ratio=1 / shape["beta"] - 1)
    solver.init_psi(1.85, 0, 0.5, 1.1, 0)
    solver.solve()
    solver.setup_td(STEP, 1e-8, 1e-6)
    currents, now = dict(initial["coil_currents"]), 0.0

    def step():
        nonlocal now
        currents["PF2U"] += 10
        now, *_ = solver.step_td(now, STEP, coil_currents=currents)
        return np.array(solver.o_point)

    return step


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    build, case = {"freegsnke": (freegsnke, "diverted_vde"), "tokamaker": (tokamaker, "limited")}[
        name
    ]
    machine, trace = (
        json.loads((folder / f"{n}.json").read_text()) for n in ("machine", f"evolve_{case}")
    )
    step = build(machine, trace["inputs"])
    first = np.array(step())
    started = time.perf_counter()
    last = [step() for _ in range(STEPS)][-1]
    rate = STEPS / (time.perf_counter() - started)
    print(f"{rate:.1f} (the axis moved {1e3 * np.linalg.norm(last - first):.1f} mm)", flush=True)
