"""The policy's neural network. The names of its parameters say what form it has.

- "0", "1" and so on are the hidden layers, and "output" is the last. Biases are last rows.
- Without "norm", layers are tanh and the output also sees the inputs, which makes linear feedback
  easy to learn. With it the network is the thesis's: layer normalisation and tanh, then ELU.
- "earlier0.", "earlier1." and so on begin the names of a progressive network's frozen columns.
  A layer takes in theirs through its adapter: its name and ".scale", ".down" and ".up".
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.control.controller import Parameters

Vector = Float[Array, " unit"]


def affine(matrix: Float[Array, "row+1 column"], values: Vector) -> Vector:
    return jnp.matmul(values, matrix[:-1], precision="highest") + matrix[-1]


def depth(layers: Parameters) -> int:
    return sum(name.isdecimal() for name in layers)


def network(layers: Parameters, inputs: Vector) -> Vector:
    count = sum(name.endswith(".output") for name in layers)
    widths = [layers[str(index)].shape[1] for index in range(depth(layers))]
    beside = [jnp.zeros((count, width), inputs.dtype) for width in widths]
    for index in range(count):
        prefix = f"earlier{index}."
        column = {n.removeprefix(prefix): m for n, m in layers.items() if n.startswith(prefix)}
        hidden = _column(column, inputs, beside)[:-1]
        beside = [rows.at[index].set(row) for rows, row in zip(beside, hidden, strict=True)]
    return _column(layers, inputs, beside)[-1]


def _column(layers: Parameters, inputs: Vector, beside: list[Array]) -> list[Vector]:
    """Each layer's activations. `beside` has the earlier columns' hidden ones."""
    is_normalised, values = "norm" in layers, [inputs]
    for index, name in enumerate([*map(str, range(depth(layers))), "output"]):
        has_bypass = name == "output" and not is_normalised
        total = affine(layers[name], jnp.append(inputs, values[-1]) if has_bypass else values[-1])
        if f"{name}.up" in layers:
            earlier = layers[f"{name}.scale"][0] * beside[index - 1].ravel()
            total += affine(layers[f"{name}.up"], jnp.tanh(affine(layers[f"{name}.down"], earlier)))
        if is_normalised and index == 0:
            total = jax.nn.standardize(total) * layers["norm"][0] + layers["norm"][1]
        activation = jax.nn.elu if is_normalised and index > 0 else jnp.tanh
        values.append(total if name == "output" else activation(total))
    return values[1:]


def random_layer(random: np.random.Generator, rows: int, columns: int) -> Array:
    return jnp.asarray(random.normal(0, (rows + 1) ** -0.5, (rows + 1, columns)), jnp.float32)


def new_column(
    random: np.random.Generator, sizes: list[int], is_normalised: bool = False, earlier: int = 0
) -> Parameters:
    """For these inputs, hidden widths and outputs, with adapters for `earlier` columns.

    Its output is zero, which leaves any feed-forward alone.
    """
    inputs, *hidden, outputs = sizes
    layers = {
        str(index): random_layer(random, *shape)
        for index, shape in enumerate(itertools.pairwise(sizes[:-1]))
    }
    layers["output"] = jnp.zeros((hidden[-1] + inputs * (not is_normalised) + 1, outputs), "f")
    if is_normalised:
        layers["norm"] = jnp.asarray(np.outer([1, 0], np.ones(hidden[0])), jnp.float32)
    names = [*map(str, range(1, len(hidden))), "output"]
    for name, width in zip(names, hidden, strict=True) if earlier else []:
        layers[f"{name}.scale"] = jnp.ones((1, 1), jnp.float32)
        layers[f"{name}.down"] = random_layer(random, earlier * width, width)
        layers[f"{name}.up"] = jnp.zeros((width + 1, layers[name].shape[1]), jnp.float32)
    return layers


def as_earlier(index: int, column: Parameters) -> Parameters:
    return {f"earlier{index}.{name}": matrix for name, matrix in column.items()}
