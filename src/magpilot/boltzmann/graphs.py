"""Which hidden qubits are coupled."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from magpilot.core.errors import InputError

MAX_QUBITS = 2048
_SIDE = 4  # qubits on each side of a Chimera cell

Qubits = tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    size: int
    edges: tuple[tuple[int, int], ...]
    groups: tuple[Qubits, ...] = ()  # that the contraction sums over at once. Default: each alone
    state_side: Qubits = ()  # No edge joins two of these, or two of the others.

    def __post_init__(self) -> None:
        _check_size(self.size)
        pairs = {frozenset(edge) for edge in self.edges}
        if len(pairs) < len(self.edges) or any(
            len(pair) != 2 or not 0 <= min(pair) <= max(pair) < self.size for pair in pairs
        ):
            problem = f"give each pair once, of two qubits from 0 to {self.size - 1}."
            raise InputError("Graph", "edges", problem)
        object.__setattr__(self, "edges", tuple((int(j), int(k)) for j, k in self.edges))

    @classmethod
    def chimera(cls, rows: int, columns: int) -> "Graph":
        """A cell's first four qubits link along the column, and its last four along the row."""
        _check_size(2 * _SIDE * rows * columns)
        qubits = np.arange(2 * _SIDE * rows * columns).reshape(rows, columns, 2, _SIDE)
        edges = [pair for cell in qubits.reshape(-1, 2, _SIDE) for pair in itertools.product(*cell)]
        edges += zip(qubits[:, :-1, 1].flat, qubits[:, 1:, 1].flat, strict=True)
        edges += zip(qubits[:-1, :, 0].flat, qubits[1:, :, 0].flat, strict=True)
        is_state_side = np.indices(qubits.shape)[:3].sum(axis=0) % 2 == 0
        groups = tuple(map(tuple, qubits.reshape(-1, _SIDE).tolist()))
        return cls(qubits.size, tuple(edges), groups, tuple(qubits[is_state_side].tolist()))

    @classmethod
    def bipartite(cls, first: int, second: int) -> "Graph":
        """Each qubit of one layer is coupled to all of the other."""
        _check_size(first + second)
        layers = range(first), range(first, first + second)
        smaller, larger = sorted(layers, key=len)
        groups = tuple(smaller), *((qubit,) for qubit in larger)
        return cls(first + second, tuple(itertools.product(*layers)), groups, tuple(layers[0]))

    @classmethod
    def restricted(cls, size: int) -> "Graph":
        """No couplings: the hidden layer of a restricted Boltzmann machine."""
        return cls(size, ())

    @cached_property
    def ends(self) -> Int[np.ndarray, "2 edge"]:
        return np.array(self.edges, np.int32).reshape(-1, 2).T

    def terms(self, spins: Float[Any, "state qubit"]) -> Float[Any, "state edge"]:
        """Z_j Z_k for each edge."""
        return spins[..., self.ends[0]] * spins[..., self.ends[1]]

    def energies(self, fields: Any, couplings: Any, spins: Any) -> Float[Any, " state"]:
        return -(spins * fields).sum(axis=-1) - (self.terms(spins) * couplings).sum(axis=-1)


def all_spins(size: int) -> Float[np.ndarray, "state qubit"]:
    """In the order of a state vector: the first qubit changes most slowly, from +1 to -1."""
    bits = np.arange(2**size)[:, None] >> np.arange(size)[::-1] & 1
    return (1 - 2 * bits).astype(np.float32)


def _check_size(size: int) -> None:
    if not 1 <= size <= MAX_QUBITS:
        raise InputError("", "", f"{size:,} qubits were asked for. Use from 1 to {MAX_QUBITS:,}.")
