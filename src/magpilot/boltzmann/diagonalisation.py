"""The exact free energy with a transverse field, from every level of the Hamiltonian."""

import numpy as np
from scipy.special import logsumexp, softmax

from magpilot.boltzmann.graphs import Graph, all_spins

MAX_QUBITS = 10


def diagonalised(
    graph: Graph, beta: float, transverse: float, fields: np.ndarray, couplings: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    spins = all_spins(graph.size)
    hamiltonian = np.diag(graph.energies(fields, couplings, spins))
    states = np.arange(len(spins))[:, None]
    hamiltonian[states, states ^ 1 << np.arange(graph.size)] = -transverse
    levels, vectors = np.linalg.eigh(hamiltonian)
    chances = vectors**2 @ softmax(-beta * levels)
    return -logsumexp(-beta * levels) / beta, chances @ spins, chances @ graph.terms(spins)
