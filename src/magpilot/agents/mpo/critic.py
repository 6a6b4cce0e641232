"""The critic: ELU layers on the inputs and the action, and on an LSTM's output if it has one.

The action has matrices of its own, so that many actions at one state share the rest of the work.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from magpilot.control.controller import Parameters
from magpilot.control.network import affine, depth, random_layer

Memory = Float[Array, "*state 2 unit"]  # the LSTM's cells, then its output


def new_critic(
    random: np.random.Generator, inputs: int, actions: int, hidden: list[int], memory: int
) -> Parameters:
    shapes = dict(enumerate(itertools.pairwise([inputs, *hidden])))
    layers = {str(index): random_layer(random, *shape) for index, shape in shapes.items()}
    layers["0.action"] = random_layer(random, actions, hidden[0])[:-1]
    layers["output"] = jnp.zeros((hidden[-1] + 1, 1), jnp.float32)
    if memory:
        # The gate that forgets starts open.
        layers["gates"] = random_layer(random, inputs, 4 * memory).at[-1, :memory].add(1)
        layers["gates.action"] = random_layer(random, actions, 4 * memory)[:-1]
        layers["gates.memory"] = random_layer(random, memory, 4 * memory)[:-1]
        layers["0.memory"] = random_layer(random, memory, hidden[0])[:-1]
    return layers


def value(
    layers: Parameters,
    memory: Memory | None,
    inputs: Float[Array, "*state input"],
    actions: Float[Array, "... action"],
) -> Float[Array, "..."]:
    """The actions may have one more axis in front. `memory` is from before this step."""
    actions = _squashed(actions)
    total = affine(layers["0"], inputs) + actions @ layers["0.action"]
    if memory is not None:
        after = _stepped(layers, memory, _gate_inputs(layers, inputs, actions))
        total += after[..., 1, :] @ layers["0.memory"]
    for name in [*map(str, range(1, depth(layers))), "output"]:
        total = affine(layers[name], _elu(total))
    return total[..., 0]


def memories(
    layers: Parameters,
    burn_in: int,
    inputs: Float[Array, "time sequence input"],
    actions: Float[Array, "time sequence action"],
    goes_on: Bool[Array, "time sequence"],
) -> Float[Array, "time sequence 2 unit"]:
    """Before each step. It is empty at first, and wherever an episode has not gone on."""

    def step(memory: Memory, row: tuple[Array, Array, Array]) -> tuple[Memory, Memory]:
        drive, goes_on, is_trained = row
        memory = jnp.where(is_trained, memory, jax.lax.stop_gradient(memory))
        return goes_on[:, None, None] * _stepped(layers, memory, drive), memory

    empty = jnp.zeros((inputs.shape[1], 2, len(layers["0.memory"])), inputs.dtype)
    drives = _gate_inputs(layers, inputs, _squashed(actions))
    return jax.lax.scan(step, empty, (drives, goes_on, jnp.arange(len(inputs)) > burn_in))[1]


def _squashed(actions: Array) -> Array:
    return jnp.tanh(jnp.clip(actions, -1, 1))


def _elu(total: Array) -> Array:
    """`jax.nn.elu` has `expm1`, which is several times slower on a CPU."""
    return jnp.where(total > 0, total, jnp.exp(jnp.minimum(total, 0)) - 1)


def _gate_inputs(layers: Parameters, inputs: Array, actions: Array) -> Array:
    return affine(layers["gates"], inputs) + actions @ layers["gates.action"]


def _stepped(layers: Parameters, memory: Memory, drive: Array) -> Memory:
    gates = drive + memory[..., 1, :] @ layers["gates.memory"]
    forget, admit, offer, show = jnp.split(gates, 4, axis=-1)
    cells = jax.nn.sigmoid(forget) * memory[..., 0, :] + jax.nn.sigmoid(admit) * jnp.tanh(offer)
    return jnp.stack([cells, jax.nn.sigmoid(show) * jnp.tanh(cells)], axis=-2)
