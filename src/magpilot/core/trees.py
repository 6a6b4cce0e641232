"""Pytrees as named arrays, for files, and a few operations on batches of them."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from magpilot.core.files import Arrays

Tree = TypeVar("Tree")


def to_arrays(tree: Any) -> Arrays:
    """Each leaf, named by its path, such as `network/layers/0`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_arrays(like: Tree, arrays: Arrays) -> Tree:
    """What is on the host in `like` stays there."""
    leaves, form = jax.tree.flatten(like)
    values = [
        jnp.asarray(arrays[name]) if isinstance(leaf, jax.Array) else arrays[name]
        for name, leaf in zip(to_arrays(like), leaves, strict=True)
    ]
    return jax.tree.unflatten(form, values)


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays of one branch, named from there."""
    start = f"{prefix}/"
    return {name.removeprefix(start): a for name, a in arrays.items() if name.startswith(start)}


def take(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stack(trees: list[Tree]) -> Tree:
    """On the host, where it needs no compiling."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Likewise."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def is_finite(tree: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def between(first: Tree, last: Tree, share: Any) -> Tree:
    return jax.tree.map(lambda a, b: a + share * (b - a), first, last)


def choose(condition: Any, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
