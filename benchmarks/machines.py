"""Machines that nothing was tuned to, from their own files. About half an hour on two cores."""

import argparse
import shutil
import time
from pathlib import Path

from peers import data_file, peer

import magpilot
from benchmarks.robustness import scored
from magpilot.core import polygons
from magpilot.formats.equilibrium_files import read_equilibrium

STEPS = 120_000
FILES = {
    "d3d_imas.json": "machines/d3d_imas.json",
    "sparc.json": "machines/sparc_like_imas.json",
    "machine_imas.json": "peers/testmachine/machine_imas.json",
    "g145419.02100": "geqdsk/d3d_efit_g145419.02100",
    "sparc.geqdsk": "geqdsk/sparc_dn_freegs.geqdsk",
}


def inverse(folder):
    for machine, name in (("diii-d.toml", "g145419.02100"), ("sparc.json", "sparc.geqdsk")):
        origin, known = {"from": str(folder / name)}, read_equilibrium(folder / name)
        case = {"machine": str(folder / machine), "mode": "inverse"}
        (found,) = magpilot.solve(case | {"plasma": origin, "target": origin}).slices
        misses = 1e3 * polygons.distance(found.boundary, known.boundary)
        cells = (misses**2).mean() ** 0.5, misses.max(), found.q95, known.q95
        print(f"| {machine} |", " | ".join(f"{cell:.4g}" for cell in cells), "|", flush=True)


def held(folder, machine, plasma, agent):
    task, run = folder / f"{machine}-task.toml", folder / f"{machine}-{agent}"
    if not task.exists():
        magpilot.new(folder / f"{machine}.toml", task, start_from=folder / plasma)
    if not run.exists():
        began = time.process_time()
        magpilot.train(task, agent=agent, steps=STEPS, out=run)
        print(f"{(time.process_time() - began) / 60:.1f} minutes of processor time")
    scored(run, "kicked", overrides={"variations.kick": 0.02})


def diii_d(folder, agent):
    held(folder, "diii-d", "g145419.02100", agent)


def testmachine(folder, agent):
    given = peer("static_diverted")["inputs"]
    profile = {key: given["profile"][key] for key in ("alpha", "beta", "gamma", "R0")}
    plasma = {"current": given["Ip"], "r_b_toroidal": given["profile"]["fvac"], "profile": profile}
    case = {"machine": str(folder / "testmachine.toml"), "mode": "direct", "plasma": plasma}
    if not (path := folder / "diverted.geqdsk").exists():
        magpilot.solve(case | {"coil_currents": given["coil_currents"]}).save(path)
    held(folder, "testmachine", path.name, agent)


def steering(folder):
    h6, sps = "h6-positive-120gev-fm.tfs.gz", "sps_q20_twiss_elements.dat.gz"
    families = {"correctors": "MDH*", "monitors": "BPH*"}
    for name, agent, overrides in ((h6, "svd", {}), (h6, "hybrid", {}), (sps, "svd", families)):
        if not (run := folder / f"{name[:2]}-{agent}").exists():
            magpilot.train(
                data_file(f"beamlines/{name}"), agent=agent, out=run, overrides=overrides
            )
        scores = magpilot.evaluate(run).to_json()
        keys = "success_rate", "one_step_success_rate", "failures"
        print(name, agent, {key: scores[key] for key in keys}, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/machines", help="finished runs are kept")
    parser.add_argument("--agents", nargs="*", default=["gradient", "pid"])
    parser.add_argument(
        "--parts", nargs="*", default=["inverse", "diii_d", "testmachine", "steering"]
    )
    given = parser.parse_args()
    shutil.copytree(Path(__file__).parents[1] / "examples", given.out, dirs_exist_ok=True)
    for name, source in FILES.items():
        shutil.copyfile(data_file(source), given.out / name)
    for job in (inverse, steering):
        if job.__name__ in given.parts:
            job(given.out)
    for agent in given.agents:
        for job in (job for job in (testmachine, diii_d) if job.__name__ in given.parts):
            job(given.out, agent)


if __name__ == "__main__":
    main()
