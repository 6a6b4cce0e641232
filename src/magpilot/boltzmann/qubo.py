"""Between a QUBO's x Q x, with x of 0 or 1, and the energy of spins z = 2 x - 1."""

import numpy as np
from jaxtyping import Float

from magpilot.boltzmann.graphs import Graph
from magpilot.core.errors import InputError

Fields = Float[np.ndarray, " qubit"]
Couplings = Float[np.ndarray, " edge"]


def qubo_to_ising(
    matrix: Float[np.ndarray, "qubit qubit"],
) -> tuple[Graph, Fields, Couplings, float]:
    """The last result is the constant that is added to the spins' energy."""
    matrix = np.asarray(matrix, float)
    if matrix.ndim != 2 or len(matrix) != len(matrix.T) or not np.isfinite(matrix).all():
        raise InputError("qubo_to_ising", "matrix", "give a square one, of finite numbers.")
    both = matrix + matrix.T
    first, second = np.nonzero(np.triu(both, 1))
    graph = Graph(len(matrix), tuple(zip(first, second, strict=True)))
    constant = float(matrix.sum() + matrix.trace()) / 4
    return graph, -both.sum(axis=1) / 4, -both[first, second] / 4, constant


def ising_to_qubo(
    graph: Graph, fields: Fields, couplings: Couplings
) -> tuple[Float[np.ndarray, "qubit qubit"], float]:
    """An upper triangular Q, and the constant that is added to x Q x."""
    pairs = np.zeros((graph.size, graph.size))
    pairs[tuple(np.sort(graph.ends, axis=0))] = couplings
    diagonal = 2 * (pairs.sum(axis=0) + pairs.sum(axis=1) - fields)
    return np.diag(diagonal) - 4 * pairs, float(np.sum(fields) - np.sum(couplings))
