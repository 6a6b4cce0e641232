"""The lowest state that a simulated QAOA circuit finds (Farhi, Goldstone and Gutmann, 2014)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, UInt32

from magpilot.boltzmann.graphs import Graph, all_spins

MAX_QUBITS = 16
_DESCENTS = 8
_RATE = 0.15
_BLOCK = 4  # qubits that one matrix turns


def lowest_state(
    graph: Graph,
    layers: int,
    shots: int,
    fields: Float[Array, " qubit"],
    couplings: Float[Array, " edge"],
    key: UInt32[Array, " 2"],
) -> Float[Array, " qubit"]:
    """The angles start as a short anneal, and descend on the mean energy. Then it is measured."""
    spins = jnp.asarray(all_spins(graph.size))
    energies = graph.energies(fields, couplings, spins)
    costs = energies * graph.size**0.5 / (energies.std() + 1e-20)  # about 1 for each qubit
    ramp = (np.arange(layers) + 0.5) / layers
    angles = jnp.asarray([0.8 * ramp, 0.6 * (1 - ramp)], costs.dtype)
    slope = jax.grad(lambda angles: (chances(costs, angles) * costs).sum() / graph.size)
    angles = jax.lax.fori_loop(0, _DESCENTS, lambda _, a: a - _RATE * slope(a), angles)
    seen = jax.random.choice(key, len(spins), (shots,), p=chances(costs, angles))
    return spins[seen[energies[seen].argmin()]]


def chances(costs: Float[Array, " state"], angles: Float[Array, "2 layer"]) -> Array:
    """Of each state, after exp(-i a cost) and exp(i b sum X) for each layer's angles a and b."""
    qubits = len(costs).bit_length() - 1

    def layer(state: Complex[Array, " state"], pair: Array) -> tuple[Array, None]:
        state *= jnp.exp(-1j * pair[0] * costs)
        for done in range(0, qubits, _BLOCK):  # Each turns the first qubits, and puts them last.
            turn = _turn(min(_BLOCK, qubits - done), pair[1])
            state = jnp.matmul(state.reshape(len(turn), -1).T, turn, precision="highest").ravel()
        return state, None

    state = jax.lax.scan(layer, 0j * costs + len(costs) ** -0.5, angles.T)[0]
    return state.real**2 + state.imag**2


def _turn(qubits: int, angle: Array) -> Complex[Array, "state state"]:
    states = np.arange(2**qubits)
    flips = np.bitwise_count(states[:, None] ^ states)
    terms = [
        1j**n * jnp.sin(angle) ** n * jnp.cos(angle) ** (qubits - n) for n in range(qubits + 1)
    ]
    return sum(term * (flips == n) for n, term in enumerate(terms))  # type: ignore[return-value]
