"""Free energies beside D-Wave's tree decomposition and OpenJij, and training with QAOA.

On one core: taskset -c 0 python -m benchmarks.annealers --peer PYTHON, which has openjij.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dimod
import jax
import numpy as np
from dwave.samplers import TreeDecompositionSampler
from dwave.samplers.tree.utilities import min_fill_heuristic

import magpilot
from benchmarks.timing import median_rate, run_peer
from magpilot.boltzmann import Graph, Sampler

GRAPH, BETA, BATCH = Graph.chimera(2, 2), 2.0, 256
QUANTUM = {"beta": BETA, "transverse_field": 0.5, "replicas": 25}
# Sweeps for each read, reads, and whether each read anneals afresh or goes on with one chain.
PEER_WAYS = [(100, 1500, True), (300, 500, True), (1000, 300, True), (30, 5000, False)]
PEER_WAYS += [(100, 3000, False), (300, 1500, False)]


def problem(seed, graph=GRAPH):
    random = np.random.default_rng(seed)
    return random.normal(0, 0.5, graph.size), random.normal(0, 0.3, len(graph.edges))


def slopes(averages):
    return np.r_[averages.spins, averages.pairs]


def error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def exact():
    fields, couplings = map(np.float32, zip(*map(problem, range(BATCH)), strict=True))
    one = jax.jit(functools.partial(Sampler(beta=BETA).averages, GRAPH))
    batched = jax.jit(jax.vmap(one))
    quadratic = (*GRAPH.ends, -couplings[0])
    model = dimod.BinaryQuadraticModel.from_numpy_vectors(-fields[0], quadratic, 0, "SPIN")
    order, sampler = min_fill_heuristic(model)[1], TreeDecompositionSampler()
    peer = functools.partial(sampler.sample, model, beta=BETA, elimination_order=order)
    log_z = -BETA * one(fields[0], couplings[0]).free_energy
    assert abs(peer().info["log_partition_function"] / log_z - 1) < 1e-6
    theirs = 1 / median_rate(1, lambda: peer().info)
    shared = jax.jit(jax.vmap(one, (0, None)))
    ours = {
        "One at a time": 1 / median_rate(1, lambda: one(fields[0], couplings[0])),
        f"In a batch of {BATCH}": 1 / median_rate(BATCH, lambda: batched(fields, couplings)),
        "With one machine's couplings": 1
        / median_rate(BATCH, lambda: shared(fields, couplings[0])),
    }
    for name, seconds in ours.items():
        print(
            f"| {name} | {1e6 * seconds:.1f} us | {1e6 * theirs:.0f} us | {theirs / seconds:.0f} |"
        )


def quantum(python, seed):
    """Each side's best way. Times are scaled to equal errors, which fall as their root."""
    fields, couplings = problem(seed)
    long = Sampler(method="sqa", reads=8192, sweeps=600, **QUANTUM)
    truth, ours = slopes(long.averages(GRAPH, fields, couplings)), []
    for sweeps, reads in [(60, 128), (120, 64), (240, 32), (240, 128)]:
        sampler = Sampler(method="sqa", reads=reads, sweeps=sweeps, **QUANTUM)
        call = functools.partial(sampler.averages, GRAPH, fields, couplings)
        errors = [error(slopes(call(jax.random.PRNGKey(key))), truth) for key in range(1, 9)]
        ours.append((np.sqrt(np.mean(np.square(errors))), 1 / median_rate(1, call)))
    given = {
        "edges": GRAPH.edges,
        "fields": [*fields],
        "couplings": [*couplings],
        "ways": PEER_WAYS,
    }
    ways = run_peer(python, "peer_openjij.py", json.dumps(given | QUANTUM))["ways"]
    theirs = [(error(np.array(found), truth), seconds) for found, seconds in ways]
    best = [min(ways, key=lambda way: way[0] ** 2 * way[1]) for ways in (ours, theirs)]
    needed = [seconds * miss**2 for miss, seconds in best]
    cells = [f"{miss:.1%} in {1e3 * seconds:.3g} ms" for miss, seconds in best]
    print(f"| {seed} | {cells[0]} | {cells[1]} | {needed[1] / needed[0]:.0f} |", flush=True)


def accuracy():
    """The worst of 20 machines of eight qubits, against diagonalisation in float64."""
    graph = Graph.chimera(1, 1)
    for method, field in [("sa", 0.0), ("sqa", 0.5)]:
        sampler = Sampler(
            method=method, reads=4096, sweeps=150, **QUANTUM | {"transverse_field": field}
        )
        misses = []
        for seed in range(20):
            with jax.enable_x64():
                truth = Sampler(transverse_field=field or 1e-12).averages(
                    graph, *problem(seed, graph)
                )
                truth = jax.device_get(truth)
            found = sampler.averages(graph, *problem(seed, graph))
            misses.append([abs(found[0] / truth[0] - 1), error(slopes(found), slopes(truth))])
        print(f"| {method} |", " | ".join(f"{miss:.2%}" for miss in np.max(misses, axis=0)), "|")
    found, lowest = Sampler(method="qaoa"), Sampler(method="dimod", dimod="dimod:ExactSolver")
    energies = [
        [s.averages(graph, *problem(n, graph))[0] for s in (found, lowest)] for n in range(200)
    ]
    print("QAOA finds the ground state of", np.isclose(*np.array(energies).T).sum(), "of 200")


def qaoa():
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("magpilot"), "train", "target-1d", "--steps=100"]
        started = time.perf_counter()
        subprocess.run([*command, "--set=agent.critic.method=qaoa", f"--out={folder}"], check=True)
        seconds = time.perf_counter() - started
        score = magpilot.evaluate(folder, episodes=20).to_json()["optimality"]
    print(
        f"100 interactions with QAOA: {seconds:.0f} s, as a whole command. Optimality {score:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, metavar="PYTHON")
    python = parser.parse_args().peer
    exact()
    for seed in range(3):
        quantum(python, seed)
    accuracy()
    qaoa()


if __name__ == "__main__":
    main()
