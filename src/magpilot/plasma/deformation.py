"""How the plasma deforms to keep its balance, to first order.

A change of cell current changes the flux, which changes the current again. That operator is
nearly of low rank, so one small Krylov space serves for every source at once.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.machine.operators import Operators
from magpilot.plasma.equilibrium import Equilibrium, assess
from magpilot.plasma.flux_map import Field, contract, plasma_flux

_BLOCK = 32  # vectors
_MOST_BLOCKS = 5
_ENOUGH = 1e-4  # relative error


class _Krylov(NamedTuple):
    """Rows past those filled are zero."""

    filled: Array
    space: Float[Array, "vector cell"]
    images: Float[Array, "vector cell"]
    gain: Float[Array, "vector vector"]
    wanted: Float[Array, "vector source+loop"]
    amounts: Float[Array, "vector source+loop"]
    escaped: Float[Array, "block cell"]  # the part of the last images that is outside the space
    error: Float[Array, ""]


def moved(operators: Operators, state: Equilibrium, flux_change: Field) -> Equilibrium:
    """The surfaces of a nearly equal flux map. The distribution is the one that they ask for."""
    no_sources = replace(state.currents, sources=0 * state.currents.sources)
    changed, imbalance = assess(
        operators,
        state.profile,
        state.plasma_current,
        state.distribution,
        (state.flux + flux_change) / state.plasma_current,
        no_sources,
        landmarks=state.topology.landmarks,
    )
    return replace(changed, distribution=state.distribution + imbalance, currents=state.currents)


def cell_responses(
    operators: Operators, state: Equilibrium
) -> tuple[Float[Array, "source+loop cell"], Float[Array, ""]]:
    """The change of each cell's current, per ampere in each source and each of the plasma's loops.

    Also the relative error that is left in them.
    """
    shape, current = state.flux.shape, state.plasma_current
    zeros = jnp.zeros(state.flux.size, state.flux.dtype)
    _, by_flux = jax.linearize(
        lambda flux: current * moved(operators, state, flux.reshape(shape)).distribution.ravel(),
        zeros,
    )

    def by_loops(changes: Float[Array, " loop"]) -> Float[Array, " cell"]:
        profile = state.profile.corrected(state.profile.corrections + changes[1:] / current)
        total = current + changes[0]
        return total * profile.balanced(operators, total, state.levels(operators))[1].ravel()

    loops = jax.jacfwd(by_loops)(zeros[: len(state.profile.corrections) + 1]).T
    first = jnp.vstack([jax.vmap(by_flux)(operators.source_flux), loops])
    # Each is weighed by the energy that it takes, as a fast mode would weigh them.
    energies = jnp.abs(jnp.diag(operators.inductance))
    sizes = jnp.append(energies**-0.5, jnp.full(len(loops), energies.min() ** -0.5))
    weighed = sizes[:, None] * first
    size = min(_BLOCK, len(first))
    leading = jnp.linalg.eigh(contract("an,bn->ab", weighed, weighed))[1][:, -size:]

    def extend(old: _Krylov) -> _Krylov:
        def with_block(array: Array, rows: Array, axis: int = 0) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(array, rows, old.filled, axis)

        block = jnp.linalg.qr(old.escaped.T)[0].T
        block -= contract("ab,bn->an", contract("an,bn->ab", block, old.space), old.space)
        block = jnp.linalg.qr(block.T)[0].T
        image = jax.vmap(lambda c: by_flux(plasma_flux(operators, c.reshape(shape)).ravel()))(block)
        space, images = with_block(old.space, block), with_block(old.images, image)
        inside = contract("an,bn->ab", image, space)
        gain = with_block(with_block(old.gain, contract("an,bn->ab", block, images)), inside.T, 1)
        wanted = with_block(old.wanted, contract("an,sn->as", block, first))
        amounts = jnp.linalg.solve(jnp.eye(len(gain)) - gain, wanted)
        escaped = image - contract("ab,bn->an", inside, space)
        last = jax.lax.dynamic_slice_in_dim(amounts * sizes, old.filled, size)
        squared = contract("as,ab,bs->", last, contract("an,bn->ab", escaped, escaped), last)
        error = jnp.sqrt(jnp.abs(squared)) / jnp.linalg.norm(amounts * sizes)
        return _Krylov(old.filled + size, space, images, gain, wanted, amounts, escaped, error)

    most = _MOST_BLOCKS * size
    widths = len(zeros), len(zeros), most, len(first), len(first)
    empty = (jnp.zeros((most, width), zeros.dtype) for width in widths)
    start = _Krylov._make(
        [jnp.array(0), *empty, contract("sa,sn->an", leading, weighed), zeros[0] + 1]
    )
    found = jax.lax.while_loop(lambda k: (k.filled < most) & (k.error > _ENOUGH), extend, start)
    return first + contract("as,an->sn", found.amounts, found.images), found.error
