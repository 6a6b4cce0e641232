"""Steps a second on one core, beside the open simulators. Linux only; use a quiet machine.

The peers need an environment of their own: pip install freegsnke openfusiontoolkit
"""

import os

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # Before JAX counts the cores.

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import tomlkit
from peers import data_file, peer, peer_machine

from magpilot.core import trees
from magpilot.machine.grade import REFERENCE, TRAINING
from magpilot.tasks.catalogue import load_scenario
from magpilot.tasks.environment import TaskEnvironment, start
from magpilot.tasks.task import training_key

STEPS = 40


@eqx.filter_jit
def run(task, states, voltages):
    """Every outcome is returned, so that the compiler can drop nothing."""
    return jax.lax.scan(jax.vmap(lambda state, volts: task.step(state, volts)), states, voltages)[1]


def median_rate(steps, work):
    jax.block_until_ready(work())
    seconds = []
    while len(seconds) < 3 or sum(seconds) < 3:
        started = time.perf_counter()
        jax.block_until_ready(work())
        seconds.append(time.perf_counter() - started)
    return steps / np.median(seconds)


def compiled_rate(scenario, grade, size):
    with grade.precision():
        task = scenario.task(grade)
        starts = (
            start(task, training_key(0), np.asarray(n), np.asarray(False)) for n in range(size)
        )
        states = jax.device_put(trees.stack([state for state, _ in starts]))
        noise = np.random.default_rng(0).normal(size=(STEPS, size, len(scenario.voltage_limits)))
        voltages = task.schedule.voltages[:STEPS, None] + 0.05 * scenario.voltage_limits * noise
        assert not run(task, states, voltages).failed.any()
        return median_rate(STEPS * size, lambda: run(task, states, voltages))


def environment_rate(scenario, size):
    """A Python call for each step, over whole episodes, with their restarts."""
    task = scenario.task(TRAINING)
    environment = TaskEnvironment(task, size, training_key(0))

    def episode():
        seen = environment.reset()
        for _ in range(task.steps):
            seen, _ = environment.step(seen.reference.voltages)
        return seen

    return median_rate(task.steps * size, episode)


def peer_scenario(folder):
    """The limited plasma that the peers evolve, as a whole task."""
    known = peer("static_limited")
    task = {
        "machine": "machine.toml",
        "duration": 0.1,
        "plasma": {"r_b_toroidal": known["inputs"]["profile"]["fvac"]},
        "snapshots": [
            {
                "time": 0,
                "current": known["inputs"]["Ip"],
                "boundary": np.c_[known["result"]["lcfs_R"], known["result"]["lcfs_Z"]].tolist(),
            }
        ],
    }
    (folder / "machine.toml").write_text(tomlkit.dumps(peer_machine()))
    (folder / "task.toml").write_text(tomlkit.dumps(task))
    return load_scenario(folder / "task.toml")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="the Python that has the peers")
    peers = parser.parse_args().peers
    west = load_scenario("west-xpoint-evolve")
    for grade, size in (
        (TRAINING, 64),
        (TRAINING, 16),
        (TRAINING, 1),
        (REFERENCE, 10),
        (REFERENCE, 1),
    ):
        print(
            f"WEST, {grade.name}, batch {size}: {compiled_rate(west, grade, size):,.0f}", flush=True
        )
    for size in (64, 1):
        print(f"WEST, environment, batch {size}: {environment_rate(west, size):,.0f}", flush=True)
    if peers:
        with tempfile.TemporaryDirectory() as folder:
            scenario = peer_scenario(Path(folder))
            for grade, size in ((TRAINING, 64), (TRAINING, 1), (REFERENCE, 1)):
                rate = compiled_rate(scenario, grade, size)
                print(f"Test machine, {grade.name}, batch {size}: {rate:,.0f}", flush=True)
            for name in ("freegsnke", "tokamaker"):
                script = Path(__file__).resolve().with_name("peer_steps.py")
                arguments = [peers, script, name, data_file("peers/testmachine")]
                result = subprocess.run(
                    arguments, check=True, capture_output=True, text=True, cwd=folder
                )
                line = next(line for line in result.stdout.splitlines() if "axis moved" in line)
                print(f"Test machine, {name}: {line}", flush=True)


if __name__ == "__main__":
    main()
