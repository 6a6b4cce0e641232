"""Steering through each interface, on a small line and on a ring ten times its size."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import data_file

import magpilot
from benchmarks.timing import gymnasium_rate, median_rate


def command_seconds(folder, *arguments):
    command = [Path(sys.executable).with_name("magpilot"), *arguments]
    variables, started = os.environ | {"MAGPILOT_CACHE": f"{folder}/cache"}, time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, cwd=folder, env=variables)
    return f"{time.perf_counter() - started:.1f}"


def main():
    for task in ("awake", data_file("beamlines/sps_q20_twiss_elements.dat.gz")):
        with tempfile.TemporaryDirectory() as folder:
            cells = [
                command_seconds(folder, "train", task, "--steps=25", f"--out={cache}")
                for cache in ("cold", "warm")
            ]
            cells.append(command_seconds(folder, "report", "warm"))
            controller = magpilot.load(f"{folder}/warm")
        orbit = np.zeros(controller.sizes[0], "f")
        rates = [median_rate(1, lambda c=controller, x=orbit: c(None, x, None))]
        rates += [gymnasium_rate(task, size, 100) for size in (1, 256)]
        print("|", " | ".join([Path(task).name, *cells, *(f"{rate:,.0f}" for rate in rates)]), "|")


if __name__ == "__main__":
    main()
