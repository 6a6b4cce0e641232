"""The exact free energy with no transverse field, by summing out one group of spins at a time."""

import functools
import itertools
from collections import defaultdict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.boltzmann.graphs import Graph, all_spins

MAX_WIDTH = 20  # spins whose states are all held at once
_LEAST_SUM = 1e8  # times the least number that is not rounded to zero


class Plan(NamedTuple):
    groups: list[np.ndarray]
    links: dict[tuple[int, int], np.ndarray]  # rows of: the edge, and its place in either group
    order: list[int]


@functools.cache
def plan(graph: Graph) -> Plan | None:
    """The group with the fewest neighbours goes first. None if that gets too wide."""
    groups = graph.groups or tuple((qubit,) for qubit in range(graph.size))
    homes = {qubit: (g, n) for g, group in enumerate(groups) for n, qubit in enumerate(group)}
    links, scopes = defaultdict(list), {g: {g} for g in range(len(groups))}
    for index, edge in enumerate(graph.edges):
        (g, m), (h, n) = sorted(homes[qubit] for qubit in edge)
        links[g, h].append((index, m, n))
        scopes[g].add(h)
        scopes[h].add(g)
    order = []
    while scopes:
        width, g = min((sum(len(groups[h]) for h in scope), g) for g, scope in scopes.items())
        if width > MAX_WIDTH:
            return None
        order.append(g)
        joined = scopes.pop(g) - {g}
        scopes |= {h: (scopes[h] | joined) - {g} for h in joined}
    indices = functools.partial(np.array, dtype=np.int32)  # the same type at either precision
    return Plan([*map(indices, groups)], {k: indices(v).T for k, v in links.items()}, order)


def log_partition(
    graph: Graph, fields: Float[Array, " qubit"], couplings: Float[Array, " edge"]
) -> Float[Array, ""]:
    """ln Z, of fields and couplings that are times beta. NaN if it is beyond the float's range."""
    if not graph.edges:
        return jnp.logaddexp(fields, -fields).sum()
    groups, links, order = plan(graph)  # type: ignore[misc]
    spins = [all_spins(len(group)) for group in groups]
    exponents: dict[tuple[int, ...], Array]
    exponents = {(g,): _product(spins[g], fields[group]) for g, group in enumerate(groups)}
    for (g, h), (edges, here, there) in links.items():
        exponents[g, h] = _product(spins[g][:, here] * couplings[edges], spins[h][:, there].T)
    tops = {scope: jax.lax.stop_gradient(values).max() for scope, values in exponents.items()}
    factors = [(scope, jnp.exp(values - tops[scope])) for scope, values in exponents.items()]
    total = sum(tops.values())
    for g in order:
        touching = [factor for factor in factors if g in factor[0]]
        factors = [factor for factor in factors if g not in factor[0]]
        scope = sorted({h for named, _ in touching for h in named} - {g})
        operands = itertools.chain(*((values, named) for named, values in touching))
        summed = jnp.einsum(*operands, scope, precision="highest")
        top = jax.lax.stop_gradient(summed).max() if scope else summed
        total += jnp.log(jnp.where(top > _LEAST_SUM * jnp.finfo(top.dtype).tiny, top, jnp.nan))
        factors.append((tuple(scope), summed / top))
    return jnp.asarray(total)


_product = functools.partial(jnp.matmul, precision="highest")
