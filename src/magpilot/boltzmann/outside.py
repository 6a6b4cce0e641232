"""The lowest state that any dimod sampler finds. This is the way to D-Wave's annealers."""

import functools
import pkgutil
from typing import Any

import dimod
import numpy as np

from magpilot.boltzmann.graphs import Graph
from magpilot.core.errors import InputError


@functools.cache
def named_sampler(name: str) -> Any:
    """Nothing but a sampler's own class is ever called, because a run's files can name it."""
    remedy = "Give module:name, for a dimod sampler or its class."
    try:
        found: Any = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError("", "", f"'{name}' cannot be imported: {error}. {remedy}") from None
    if isinstance(found, type) and issubclass(found, dimod.Sampler):
        try:
            return found()
        except (TypeError, ValueError) as error:
            problem = f"'{name}' cannot be made: {error}. Make it in a module, and name that."
            raise InputError("", "", problem) from None
    if not isinstance(found, dimod.Sampler):
        raise InputError("", "", f"'{name}' is no dimod sampler. {remedy}")
    return found


def check_fits(name: str, graph: Graph) -> None:
    """Without sampling, which may cost money."""
    inner = sampler = named_sampler(name)
    while isinstance(inner, dimod.Composite):
        inner = inner.children[0]
    if isinstance(inner, dimod.Structured):
        if graph.size > len(inner.nodelist):
            problem = f"'{name}' has {len(inner.nodelist)} qubits, not {graph.size}. Use fewer."
            raise InputError("", "", problem)
        model = _model(graph, np.ones(graph.size), np.ones(len(graph.edges)))
        if inner is sampler and not inner.valid_bqm_graph(model):
            problem = f"'{name}' has another graph. Put it in a LazyFixedEmbeddingComposite."
            raise InputError("", "", problem)
    if isinstance(inner, dimod.ExactSolver) and graph.size > 20:
        raise InputError("", "", f"'{name}' lists every state. Use at most 20 qubits.")


def lowest_state(
    graph: Graph, name: str, reads: int, fields: np.ndarray, couplings: np.ndarray, seed: np.ndarray
) -> np.ndarray:
    sampler = named_sampler(name)
    offered = {"num_reads": reads, "seed": int(seed[-1]) // 2}
    options = {key: value for key, value in offered.items() if key in sampler.parameters}
    best = sampler.sample(_model(graph, fields, couplings), **options).first.sample
    return np.array([best[qubit] for qubit in range(graph.size)], float)


def _model(graph: Graph, fields: np.ndarray, couplings: np.ndarray) -> Any:
    """dimod's energy has the opposite signs."""
    quadratic = (*graph.ends, -couplings)
    return dimod.BinaryQuadraticModel.from_numpy_vectors(-fields, quadratic, 0.0, dimod.SPIN)
