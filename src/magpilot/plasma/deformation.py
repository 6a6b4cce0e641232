"""How the plasma deforms to keep its balance, to first order.

A change of cell current changes the flux, which changes the current again. That operator is
nearly of low rank, so one small Krylov space serves for every source at once.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.machine.operators import Operators
from magpilot.plasma.equilibrium import Equilibrium, assess
from magpilot.plasma.flux_map import Field, contract, plasma_flux

_BLOCK = 32  # vectors
_BLOCKS = 5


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

    def extend(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        space, block = carry
        for _ in range(2):
            block -= contract("ab,bn->an", contract("an,bn->ab", block, space), space)
            block = jnp.linalg.qr(block.T)[0].T
        image = jax.vmap(lambda c: by_flux(plasma_flux(operators, c.reshape(shape)).ravel()))(block)
        return (jax.lax.dynamic_update_slice_in_dim(space, block, index * size, 0), image), image

    start = jnp.tile(zeros, (_BLOCKS * size, 1)), contract("ab,an->bn", leading, weighed)
    (space, _), images = jax.lax.scan(extend, start, jnp.arange(_BLOCKS))
    images = images.reshape(space.shape)
    gain = contract("an,bn->ab", space, images)
    amounts = jnp.linalg.solve(jnp.eye(len(gain)) - gain, contract("an,sn->as", space, first))
    escaped = images[-size:] - contract("ab,an->bn", gain[:, -size:], space)
    error = jnp.linalg.norm(contract("as,an->sn", (amounts * sizes)[-size:], escaped))
    return first + contract("as,an->sn", amounts, images), error / jnp.linalg.norm(amounts * sizes)
