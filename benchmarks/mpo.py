"""Train MPO in each way with the command, and score it. About two hours on two cores.

Each run has one core to itself. Linux only. Finished runs are kept, so it can be run in parts.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock, Timeout

from benchmarks.scores import score_cells

EVOLVE, OTHERS = "xpoint-evolve", ("xpoint-maintain", "limiter-evolve", "limiter-maintain")
WAYS = {
    "chunks": [],
    "plain": ["chunks=0"],
    "both": ["curriculum=thesis"],
    "curriculum": ["curriculum=thesis", "chunks=0"],
    "no-integral": ["integral=none"],
    "progressive": ["curriculum=thesis", "progressive=true"],
    "recurrent": ["preset=recurrent"],
}
NOMINAL = "--set=variations.preset=none"
SCORED = "chunks", "recurrent"  # The other ways are only compared, on fewer episodes.
RUNS = [
    *((EVOLVE, "chunks", seed) for seed in range(3)),
    *((name, "chunks", 0) for name in OTHERS),
    *((EVOLVE, way, seed) for seed in range(3) for way in [*WAYS][1:]),
]


def magpilot(core, *arguments):
    command = ["taskset", "-c", core, Path(sys.executable).with_name("magpilot"), *arguments]
    return subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE).stdout


def folder(out, name, way, seed):
    return out / f"{name}-{way}-{seed}"


def work(out, runs, core):
    for name, way, seed in runs:
        run = folder(out, name, way, seed)
        settings = [NOMINAL, *(f"--set=agent.{key}" for key in WAYS[way])]
        try:
            with FileLock(f"{run}.lock", blocking=False):
                if not (run / "report.html").exists():
                    budget = f"--minutes={10 if way == 'recurrent' else 5}"
                    options = "--agent=mpo", f"--seed={seed}", f"--out={run}", budget, *settings
                    magpilot(core, "train", f"west-{name}", *options, *["--resume"] * run.exists())
                    magpilot(
                        core, "report", run, "--maps=none", "--episodes", 20 if way in SCORED else 5
                    )
        except Timeout:
            continue  # Another core has it.


def distil(out, cores):
    run, names = out / "distilled", [EVOLVE, *OTHERS]
    if not run.exists():
        experts = [folder(out, name, "chunks", 0) for name in names]
        magpilot(cores, "distil", *experts, "--out", run)
    for name in names:
        if not (path := run / f"{name}.json").exists():
            options = f"--task=west-{name}", NOMINAL, "--json"
            path.write_bytes(magpilot(cores, "evaluate", run, *options))
        print("|", " | ".join([name, "distilled", "0", *score_cells(path)]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/mpo")
    parser.add_argument("--cores", type=int, nargs="+", default=[*os.sched_getaffinity(0)])
    parser.add_argument("parts", nargs="*", default=[*WAYS, "distilled"], help="Default: all")
    parser.add_argument("--first", type=int, metavar="N", help="Stop after this many runs.")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    runs = [run for run in RUNS if run[1] in given.parts][: given.first]
    with ThreadPoolExecutor(len(given.cores)) as threads:
        list(threads.map(lambda core: work(given.out, runs, core), given.cores))
    for name, way, seed in sorted(runs, key=lambda run: [*WAYS].index(run[1])):
        if (path := folder(given.out, name, way, seed) / "evaluation.json").exists():
            scores = json.loads(path.read_text())
            training, seconds = scores["training"], scores["training"]["time_to_threshold"]
            cells = [name, way, str(seed), *score_cells(path), f"{scores['mean_return']:.1f}"]
            cells += [f"{training['jumpstart']:.1f}", f"{seconds:.0f}" if seconds else "never"]
            print("|", " | ".join(cells), "|", flush=True)
    if "distilled" in given.parts:
        distil(given.out, ",".join(map(str, given.cores)))


if __name__ == "__main__":
    main()
