"""What the speed benchmarks share."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import jax
import numpy as np


def median_rate(steps, work):
    jax.block_until_ready(work())
    seconds = []
    while len(seconds) < 3 or sum(seconds) < 3:
        started = time.perf_counter()
        jax.block_until_ready(work())
        seconds.append(time.perf_counter() - started)
    return steps / np.median(seconds)


def run_peer(python, script, *arguments):
    """The line of JSON that it prints."""
    command = [python, Path(__file__).resolve().with_name(script), *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.run(command, check=True, capture_output=True, text=True, cwd=folder)
    return json.loads(next(line for line in output.stdout.splitlines() if line.startswith('{"')))
