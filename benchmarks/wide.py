"""Every feature, through each interface, on machines that nothing was tuned to. Linux only.

It begins with an empty cache, so a feature's first use costs what it would a new user who took
them in this order. About half an hour, and as long again with the peers.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import tomlkit
from linked import MAGPILOT, ROOT
from peers import data_file, peer, peer_case, peer_evolution, peer_machine, written

from benchmarks.headline import CASE
from benchmarks.machines import FILES

H6, SPS = "h6-positive-120gev-fm.tfs.gz", "sps_q20_twiss_elements.dat.gz"
AGENTS = dict.fromkeys(("svd", "hybrid", "ddpg", "td3"), H6)
AGENTS |= dict.fromkeys(("ferl", "dqn", "tabular"), "target-1d") | {"fuzzy": "awake"}
# Each line of a job is a command. `{n}` is 1 for the small input and 10 for the large.
JOBS = {
    "list": "list",
    "read an IMAS machine": "convert diii-d.toml --out {new}.toml",
    "read G-EQDSK": "convert g145419.02100 --out {new}.json",
    "read a twiss file": "new {twiss} --out {new}.toml",
    "solve: direct": "solve direct-{n}.toml",
    "solve: inverse": "solve inverse-{n}.toml",
    "solve: evolution": "solve evolution-{n}.toml",
    "solve: inverse evolution": "solve inverse-evolution-{n}.toml",
    "solve: reconstruction": "solve reconstruction.toml",
    "solve: WEST": "solve west.toml",
    "new": "new diii-d.toml --from g145419.02100 --set duration=0.05 --out {new}.toml",
    **{
        f"train: {agent}": f"train task.toml --agent {agent} --steps {{n}}000 --out {{new}}"
        for agent in ("gradient", "pid", "mpo")
    },
    "distil": "distil run --steps {n}000 --out {new}",
    "evaluate": "evaluate run --episodes {n}",
    "report": "report run --episodes {n}",
    "margins": "margins run",
    **{f"export: {to}": f"export run --to {to} --out {{new}}" for to in ("c", "onnx")},
    **{
        f"train: {agent}": f"train {task} --agent {agent} --steps {{n}}0 --out {{new}}"
        for agent, task in AGENTS.items()
    },
    **{
        f"sampler: {method}": f"train target-1d --set agent.critic.method={method} "
        "--steps {n} --out {new}"
        for method in ("sa", "sqa", "qaoa")
    },
}
ENVIRONMENTS = ["task.toml", H6, "target-1d", "gridworld"]


def write_inputs():
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    for name, source in (FILES | {name: f"beamlines/{name}" for name in (H6, SPS)}).items():
        shutil.copyfile(data_file(source), name)
    cases = {}
    for size, name in ((1, "testmachine"), (10, "mastu_like")):
        Path(name).mkdir(exist_ok=True)
        machine = written(peer_machine(name), name)
        cases[f"direct-{size}"] = peer_case(peer("static_limited", name)["inputs"], machine)
    for size, machine, name in (
        (1, "diii-d.toml", "g145419.02100"),
        (10, "sparc.json", "sparc.geqdsk"),
    ):
        origin = {"from": name}
        cases[f"inverse-{size}"] = {"machine": machine, "mode": "inverse"}
        cases[f"inverse-{size}"] |= {"plasma": origin, "target": origin}
    for size in (1, 10):
        case = peer_evolution(peer("evolve_limited"), cases["direct-1"]["machine"])
        case["evolution"] |= {"duration": 0.002 * size, "step": 2e-4}
        cases[f"evolution-{size}"] = case
        case = {key: value for key, value in cases["inverse-1"].items() if key != "target"}
        case |= {"mode": "inverse-evolution", "evolution": {"duration": 0.03 * size}}
        cases[f"inverse-evolution-{size}"] = case | {
            "snapshots": [{"time": 0, "from": "g145419.02100"}]
        }
    for name, case in cases.items():
        Path(f"{name}.toml").write_text(tomlkit.dumps(case))
    Path("west.toml").write_text(CASE)


def write_what_follows(job):
    """The inputs that one job's results give to later ones."""
    if job == "solve: inverse":
        found = json.loads(as_a_process([MAGPILOT, "solve", "inverse-1.toml", "--json"])[2])
        case = {"machine": "diii-d.toml", "mode": "reconstruction"}
        case["plasma"] = {"current": found["plasma_current"], "r_b_toroidal": 3.2}
        case["coil_currents"] = found["coil_currents"]
        case["measurements"] = {key: found[key] for key in ("probes", "flux_loops")}
        Path("reconstruction.toml").write_text(tomlkit.dumps(case))
    if kept := {"new": "task.toml", "train: gradient": "run"}.get(job):
        shutil.rmtree(kept, ignore_errors=True)
        max(Path().glob("new*")).replace(kept)


def arguments(job, size):
    twiss = H6 if size == 1 else SPS
    return JOBS[job].format(n=size, twiss=twiss, new=f"new{time.time_ns()}").split()


def as_a_process(command):
    """Its seconds, its peak memory in GB, and what it printed last."""
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        printed = output.read()
    if status:
        raise ChildProcessError(printed)
    return time.perf_counter() - began, usage.ru_maxrss / 1e6, printed.splitlines()[-1]


def in_python(job):
    """The second call in one process, for each size. It is of the function behind the command."""
    from magpilot.cli.main import app

    seconds = []
    for size in (1, 1, 10, 10)[: 4 if "{n}" in JOBS[job] or "{twiss}" in JOBS[job] else 2]:
        began = time.perf_counter()
        app(arguments(job, size), standalone_mode=False)
        seconds.append(time.perf_counter() - began)
    print(" | ".join(f"{second:.3g}" for second in [*seconds[1::2]]) + " |" * (len(seconds) == 2))


def in_gymnasium(task):
    import gymnasium as gym

    from benchmarks.timing import gymnasium_rate

    began = time.perf_counter()
    first = gym.make("magpilot/Task-v0", task=task)
    first.reset(seed=0)
    first.step(first.action_space.sample())
    cells = [f"{time.perf_counter() - began:.1f}"]
    print(" | ".join(cells + [f"{gymnasium_rate(task, size):,.0f}" for size in (1, 6, 64)]))


def by_itself(function, argument):
    code = f"from benchmarks import wide; wide.{function.__name__}({argument!r})"
    return as_a_process([sys.executable, "-c", code])


def feature_cells(job):
    first, later = (as_a_process([MAGPILOT, *arguments(job, 1)]) for _ in range(2))
    write_what_follows(job)
    inside = by_itself(in_python, job)
    peak = max(run[1] for run in (first, later, inside))
    return f"{first[0]:.1f} | {later[0]:.1f} | {inside[2]} | {peak:.1f}"


def environment_cells(task):
    _, peak, cells = by_itself(in_gymnasium, task)
    return f"{cells} | {peak:.1f}"


def table(columns, names, cells_of, only):
    print(f"| | {columns} | Peak (GB) |")
    for name in (name for name in names if not only or name.startswith(tuple(only))):
        try:
            print(f"| {name} | {cells_of(name)} |", flush=True)
        except ChildProcessError as error:
            print(f"| {name} | FAILED |\n{error}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="with FreeGSNKE and TokaMaker")
    parser.add_argument("--deprl", metavar="PYTHON")
    parser.add_argument("--openjij", metavar="PYTHON")
    parser.add_argument("--only", nargs="*", metavar="START", help="of the rows' names")
    parser.add_argument("--out", type=Path, help="keeps the cache, and what later rows need")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(given.out or temporary).resolve()).mkdir(exist_ok=True)
        paths = os.pathsep.join([str(ROOT), *sys.path])
        os.environ |= {"MAGPILOT_CACHE": f"{folder}/cache", "PYTHONPATH": paths}
        with chdir(folder):
            write_inputs()
            table("First command (s) | Next | Python | Large", JOBS, feature_cells, given.only)
            columns = "First step (s) | Steps a second | In a batch of 6 | Of 64"
            table(columns, ENVIRONMENTS, environment_cells, given.only)
        beside = {"speed": given.peers, "updates": given.deprl, "annealers": given.openjij}
        for name, python in beside.items():
            if python:
                command = [sys.executable, "-m", f"benchmarks.{name}", "--peer", python]
                subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
