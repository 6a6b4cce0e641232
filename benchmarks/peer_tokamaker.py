"""TokaMaker's nonlinear 1 ms steps a second, on the test machine.

It runs in the peers' environment: python peer_tokamaker.py FOLDER prints one line of JSON last.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

STEP, STEPS = 1e-3, 10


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


machine, trace = (
    json.loads((Path(sys.argv[1]) / f"{name}.json").read_text())
    for name in ("machine", "evolve_limited")
)
step = tokamaker(machine, trace["inputs"])
first = step()
started = time.perf_counter()
last = [step() for _ in range(STEPS)][-1]
rate = STEPS / (time.perf_counter() - started)
print(json.dumps({"rate": rate, "axis_moved": np.linalg.norm(last - first)}), flush=True)
