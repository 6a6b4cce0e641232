"""Fuzzy rules, evaluated by a simulated quantum circuit (Acampora, Schiattarella and Vitiello)."""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.boltzmann.graphs import all_spins
from magpilot.control.network import Vector
from magpilot.control.scaled import ScaledController, key_from

Rules = Mapping[tuple[int, ...], int]  # from one set of each input, to an output set
_POINTS_IN_A_SET = 16  # for the centroid


def circuit(
    memberships: Sequence[Float[Array, " set"]], rules: Rules, outputs: int
) -> Float[Array, " outcome"]:
    """The chance of each reading of the output qubits, of which there is one for each set."""
    registers = []
    for shares in memberships:
        spare = jnp.zeros(2 ** len(shares).bit_length() - len(shares)).at[0].set(1 - shares.sum())
        registers.append(jnp.sqrt(jnp.append(shares, spare).clip(0)))
    registers += [jnp.array([1.0, 0.0])] * outputs
    state = functools.reduce(lambda state, register: state[..., None] * register, registers)
    # A multi-controlled X only swaps basis states, so all the gates make one permutation.
    order = np.arange(state.size).reshape(state.shape)
    for sets, output in rules.items():
        order[sets] = np.flip(order[sets], output).copy()
    return (state.ravel()[order.reshape(-1, 2**outputs)] ** 2).sum(axis=0)


def activations(outcomes: Float[Array, " outcome"]) -> Float[Array, " set"]:
    """How often each output qubit reads 1."""
    is_set = all_spins(len(outcomes).bit_length() - 1) < 0
    return (outcomes[:, None] * is_set).sum(axis=0)


def triangles(values: Array, peaks: Float[Array, " set"]) -> Float[Array, "... set"]:
    return (1 - jnp.abs(values[..., None] - peaks) / (peaks[1] - peaks[0])).clip(0)


def centroid(levels: Float[Array, " set"], peaks: Float[Array, " set"]) -> Float[Array, ""]:
    """Of the output sets, each clipped at its level, and joined by their maximum."""
    points = (2 * peaks[-1] - peaks[-2]) * np.linspace(-1, 1, _POINTS_IN_A_SET * len(peaks) + 1)
    heights = jnp.minimum(triangles(points, peaks), levels).max(axis=1)
    return (heights * points).sum() / heights.sum()


class FuzzyController(ScaledController):
    """Each corrector in turn opposes its own monitors, as they will read after earlier ones."""

    def choose(self, inputs: Vector) -> Vector:
        peaks, shots = self.parameters["peaks"][0], self.parameters.get("shots")
        rules: Rules = {(index,): len(peaks) - 1 - index for index in range(len(peaks))}

        def correct(orbit: Vector, rows: tuple[Vector, Vector]) -> tuple[Vector, Array]:
            reader, response = rows
            offset = (reader * orbit).sum().clip(-1, 1)  # in the corrector's own range
            outcomes = circuit([triangles(offset, peaks)], rules, len(peaks))
            if shots is not None:
                counts = jax.random.multinomial(key_from(orbit), shots[0, 0], outcomes)
                outcomes = counts / shots[0, 0]
            action = centroid(activations(outcomes), peaks).clip(-1, 1)
            return orbit + action * response, action

        rows = self.parameters["readers"], self.parameters["responses"]
        return jax.lax.scan(correct, inputs, rows)[1]
