"""Free energies against diagonalisation, closed forms and D-Wave's code."""

import functools
import itertools

import dimod
import jax
import numpy as np
import pytest
from dwave.samplers import TreeDecompositionSampler
from scipy.linalg import expm

from magpilot import InputError
from magpilot.boltzmann import Graph, Sampler, ising_to_qubo, qaoa, qubo_to_ising
from magpilot.boltzmann.graphs import all_spins
from magpilot.control.fuzzy import activations, circuit

CELL = Graph.chimera(1, 1)
TRIANGLE = Graph(4, ((0, 1), (2, 1), (0, 2)))  # not bipartite, and with a lone qubit
X, Z = np.array([[0.0, 1], [1, 0]]), np.diag([1.0, -1])


def problem(graph, seed=0, field=0.5, coupling=0.4):
    random = np.random.default_rng(seed)
    return random.normal(0, field, graph.size), random.normal(0, coupling, len(graph.edges))


def on(size, matrix, *qubits):
    return functools.reduce(np.kron, [matrix if q in qubits else np.eye(2) for q in range(size)])


def by_matrix_exponential(graph, fields, couplings, transverse, beta=2.0):
    """F and its slopes, from Pauli matrices and with none of our code."""
    terms = [on(graph.size, Z, *qubits) for qubits in [*zip(range(graph.size)), *graph.edges]]
    flips = sum(on(graph.size, X, qubit) for qubit in range(graph.size))
    density = expm(beta * (np.tensordot(np.r_[fields, couplings], terms, 1) + transverse * flips))
    slopes = [-np.sum(density * term) / density.trace() for term in terms]
    return -np.log(density.trace()) / beta, np.array(slopes)


def differentiated(sampler, graph, fields, couplings):
    both = jax.value_and_grad(functools.partial(sampler.free_energy, graph), (0, 1))
    value, slopes = jax.jit(both)(fields, couplings)
    return float(value), np.concatenate(slopes)


def test_chimera_is_d_wave_s():
    from dwave.graphs import chimera_graph

    graph = Graph.chimera(2, 3)
    assert {*map(frozenset, graph.edges)} == {*map(frozenset, chimera_graph(2, 3).edges)}
    assert all((j in graph.state_side) != (k in graph.state_side) for j, k in graph.edges)


@pytest.mark.parametrize("transverse", [0, 0.5])
@pytest.mark.parametrize("graph", [CELL, Graph.bipartite(5, 2), Graph.restricted(3), TRIANGLE])
def test_exact_back_ends_match_to_rounding(graph, transverse):
    value, slopes = by_matrix_exponential(graph, *problem(graph), transverse)
    with jax.enable_x64():
        found = differentiated(Sampler(transverse_field=transverse), graph, *problem(graph))
    assert found[0] == pytest.approx(value, rel=1e-12)
    assert found[1] == pytest.approx(slopes, abs=1e-12)


@pytest.mark.parametrize(("method", "transverse"), [("sa", 0), ("sqa", 0.5), ("sqa", 2.0)])
def test_annealers_match_to_two_percent(method, transverse):
    sampler = Sampler(
        method=method, transverse_field=transverse, reads=2000, sweeps=120, replicas=32
    )
    for graph, seed in [(CELL, 0), (CELL, 1), (TRIANGLE, 2)]:
        value, slopes = by_matrix_exponential(graph, *problem(graph, seed), transverse)
        found = differentiated(sampler, graph, *problem(graph, seed))
        assert found[0] == pytest.approx(value, rel=0.02)
        assert np.linalg.norm(found[1] - slopes) < 0.02 * np.linalg.norm(slopes)


def test_an_annealer_s_entropy_is_not_capped_by_its_reads():
    graph = Graph.chimera(2, 2)
    found = Sampler(method="sa").averages(graph, np.zeros(32), np.zeros(80))
    assert float(found.free_energy) == pytest.approx(-32 * np.log(2) / 2)


def test_contraction_matches_tree_decomposition_even_when_frustrated():
    graph, random = Graph.chimera(2, 2), np.random.default_rng(0)
    fields = random.normal(size=(12, 32)) * np.geomspace(0.1, 100, 12)[:, None]
    couplings = random.choice([-1.0, 1.0], (12, 80))  # the greatest that learning allows
    found = jax.vmap(functools.partial(Sampler().averages, graph))(fields, couplings)
    for b, w, energy, spins in zip(fields, couplings, *found[:2], strict=True):
        model = dimod.BinaryQuadraticModel.from_numpy_vectors(-b, (*graph.ends, -w), 0, "SPIN")
        theirs = TreeDecompositionSampler().sample(model, beta=2.0).info
        assert float(energy) == pytest.approx(-theirs["log_partition_function"] / 2, rel=1e-5)
        ups = np.array([theirs["variable_marginals"][qubit] for qubit in range(32)])
        assert np.array(spins) == pytest.approx(2 * ups - 1, abs=1e-3)


def test_contraction_gives_no_answer_beyond_the_float_s_range():
    assert np.isnan(Sampler().free_energy(TRIANGLE, np.zeros(4), [-50.0, -50, -50]))


def test_qaoa_s_circuit_is_the_textbook_one():
    costs, angles = np.random.default_rng(0).normal(size=32), np.array([[0.3, 0.9], [0.7, 0.2]])
    state, flips = np.full(32, 32**-0.5), sum(on(5, X, qubit) for qubit in range(5))
    for phase, turn in angles.T:
        state = expm(1j * turn * flips) @ (np.exp(-1j * phase * costs) * state)
    assert np.array(jax.jit(qaoa.chances)(costs, angles)) == pytest.approx(
        abs(state) ** 2, abs=1e-6
    )


@pytest.mark.parametrize(
    "options", [{"method": "qaoa"}, {"method": "dimod", "dimod": "toy_annealers:embedded"}]
)
def test_back_ends_that_are_not_thermal_find_the_ground_state(options):
    """32 random reads of 256 states would find one in eight."""
    fields, couplings = map(np.array, zip(*(problem(CELL, n) for n in range(8)), strict=True))
    found = jax.vmap(functools.partial(Sampler(**options).averages, CELL))(fields, couplings)
    energies = CELL.energies(fields[:, None], couplings[:, None], all_spins(8))
    assert np.array(found.free_energy) == pytest.approx(energies.min(axis=1), abs=1e-5)
    assert np.array_equal(found.spins, all_spins(8)[energies.argmin(axis=1)])


@pytest.mark.parametrize(
    ("options", "graph", "words"),
    [
        ({"transverse_field": 0.5}, Graph.chimera(1, 2), "up to 10 qubits. Use fewer, or .* sqa"),
        ({"method": "qaoa"}, Graph.chimera(2, 2), "32 qubits are too many for qaoa"),
        ({}, Graph.chimera(8, 8), "512 qubits are too many for exact"),
        ({"method": "dimod", "dimod": "toy_annealers:embedded"}, Graph.chimera(5, 5), "not 200"),
        ({"method": "dimod", "dimod": "toy_annealers:bare"}, TRIANGLE, "another graph"),
        ({"method": "dimod", "dimod": "os:abort"}, CELL, "no dimod sampler"),
        ({"method": "dimod", "dimod": "nowhere:Mine"}, CELL, "cannot be imported"),
    ],
)
def test_what_a_back_end_cannot_do_is_refused(options, graph, words):
    with pytest.raises(InputError, match=words):
        Sampler(**options).averages(graph, *problem(graph))


def test_the_talk_s_qubo():
    graph, fields, couplings, constant = qubo_to_ising([[-3, 1, 0], [0, 0, -1], [0, 0, 0]])
    table = {"000": 0, "100": -3, "010": 0, "001": 0, "110": -2, "011": -1, "101": -3, "111": -3}
    spins = 2 * np.array([[*map(int, bits)] for bits in table]) - 1
    assert graph.energies(fields, couplings, spins) + constant == pytest.approx([*table.values()])
    # Its three lowest states, 100, 101 and 111, come up equally often.
    cold = Sampler(method="sa", beta=8, reads=5000, sweeps=90).averages(graph, fields, couplings)
    assert (np.array(cold.spins) + 1) / 2 == pytest.approx([1, 1 / 3, 2 / 3], abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_conversions_keep_every_energy(seed):
    matrix, spins = np.random.default_rng(seed).normal(size=(5, 5)), all_spins(5)
    graph, fields, couplings, constant = qubo_to_ising(matrix)
    again, more = ising_to_qubo(graph, fields, couplings)
    bits = (spins + 1) / 2
    values = np.einsum("si,ij,sj->s", bits, matrix, bits)
    assert graph.energies(fields, couplings, spins) + constant == pytest.approx(values)
    assert np.einsum("si,ij,sj->s", bits, again, bits) + more + constant == pytest.approx(values)


@pytest.mark.parametrize("seed", range(3))
def test_the_fuzzy_circuit_gives_the_sum_of_products(seed):
    random = np.random.default_rng(seed)
    first, second = (random.dirichlet(np.ones(n + 1))[:n] for n in (3, 4))  # Each has a remainder.
    rules = {sets: int(random.integers(3)) for sets in itertools.product(range(3), range(4))}
    del rules[1, 2]
    wanted = np.zeros(3)
    for (one, other), output in rules.items():
        wanted[output] += first[one] * second[other]
    outcomes = jax.jit(lambda *shares: circuit(shares, rules, 3))(first, second)
    assert float(outcomes.sum()) == pytest.approx(1, abs=1e-6)
    assert np.array(activations(outcomes)) == pytest.approx(wanted, abs=1e-6)
