"""OpenJij's simulated quantum annealing, for benchmarks.annealers. Run it in OpenJij's environment.

It reads a problem as JSON, and prints the averages and the seconds for each way of sampling.
"""

import json
import sys

import numpy as np
import openjij

problem = json.loads(sys.argv[1])
edges, results = [*map(tuple, problem["edges"])], []
fields = {qubit: -field for qubit, field in enumerate(problem["fields"])}
couplings = {edge: -value for edge, value in zip(edges, problem["couplings"], strict=True)}
first, second = np.array(edges).T
for sweeps, reads, is_restarted in problem["ways"]:
    # Its Hamiltonian is s H + (1 - s) gamma X, which is half of ours at s = 1/2.
    schedule = [[s, 1] for s in np.linspace(0.02, 0.5, sweeps)] if is_restarted else [[0.5, sweeps]]
    response = openjij.SQASampler().sample_ising(
        fields,
        couplings,
        beta=2 * problem["beta"],
        gamma=problem["transverse_field"],
        trotter=problem["replicas"],
        schedule=schedule,
        num_reads=reads,
        reinitialize_state=is_restarted,
    )
    spins = np.array([read["trotter_state"] for read in response.info["system"]], float)
    spins = spins[..., np.argsort(list(response.variables))]
    averages = np.r_[spins.mean((0, 1)), (spins[..., first] * spins[..., second]).mean((0, 1))]
    # Only its compiled loop is timed, and none of its Python.
    results.append([averages.tolist(), response.info["list_exec_times"].sum() / 1e6])
print(json.dumps({"ways": results}))
