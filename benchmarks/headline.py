"""X-point evolve after one minute and after five, and a solve: whole commands, with warm caches."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.robustness import scored
from benchmarks.scores import magpilot

CASE = (Path(__file__).parents[1] / "docs/solve.md").read_text().split("```")[1][4:]


def timed(*arguments):
    began = time.perf_counter()
    magpilot(*arguments)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/headline")
    out = parser.parse_args().out
    with tempfile.TemporaryDirectory() as folder:
        (case := Path(folder, "case.toml")).write_text(CASE)
        print("Solves (s):", np.round([timed("solve", case) for _ in range(6)][1:], 2))
        for is_finer in ("false", "true"):  # The short run's code, and the long one's.
            options = f"--set=agent.finer_current={is_finer}", f"--out={folder}/{is_finer}"
            magpilot("train", "west-xpoint-evolve", "--steps=1", *options)
    for minutes in (0.6, 4.6):  # The rest is for starting.
        run = out / f"{minutes}-minutes"
        seconds = timed("train", "west-xpoint-evolve", "--minutes", minutes, "--out", run)
        print(f"The command took {seconds:.0f} s")
        scored(run, "scores")


if __name__ == "__main__":
    main()
