"""Train for each scenario with the command, and score it. About half an hour on two cores."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

KNEE = ["--set", "initial.coil_currents.A=0"]
SCENARIOS = {
    "xpoint-evolve": ("west-xpoint-evolve", []),
    "xpoint-evolve-knee": ("west-xpoint-evolve", KNEE),
    "xpoint-maintain": ("west-xpoint-maintain", []),
    "limiter-evolve": ("west-limiter-evolve", []),
    "limiter-maintain": ("west-limiter-maintain", []),
}
RUNS = [*((name, "gradient", 0) for name in SCENARIOS), ("xpoint-evolve", "pid", 0)]
COLUMNS = {
    "boundary": 1e3,
    "plasma_current": 1e-3,
    "x_point": 1e3,
    "elongation": 1,
    "minor_radius": 1e3,
}


def magpilot(*arguments):
    program = Path(sys.executable).with_name("magpilot")
    subprocess.run([program, *map(str, arguments)], check=True, stdout=sys.stderr)


def score_cells(path):
    scores = json.loads(path.read_text())
    errors = [(scores[f"{column}_rmse"], factor) for column, factor in COLUMNS.items()]
    failures = "".join(f"; {count} `{cause}`" for cause, count in scores["failures"].items())
    cells = ["" if error is None else f"{factor * error:.2g}" for error, factor in errors]
    return [f"{scores['completed']} of {scores['episodes']}{failures}", *cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default="runs/scores", help="finished runs are kept")
    parser.add_argument("--only", nargs="*", metavar="SCENARIO-AGENT")
    parser.epilog = "Any other options, such as --steps=N or --set=KEY=VALUE, go to train."
    given, options = parser.parse_known_args()
    for name, agent, seed in RUNS:
        (task, overrides), run = SCENARIOS[name], given.out / f"{name}-{agent}-{seed}"
        if given.only and f"{name}-{agent}" not in given.only:
            continue
        if not (run / "report.html").exists():
            overrides = [*overrides, *options, *["--resume"] * run.exists()]
            magpilot("train", task, "--agent", agent, "--seed", seed, "--out", run, *overrides)
            magpilot("report", run, "--maps", "none")
        cells = [name, agent, str(seed), *score_cells(run / "evaluation.json")]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
