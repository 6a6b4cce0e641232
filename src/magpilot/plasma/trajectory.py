"""A sequence of inverse solves, joined by eddy currents and by the plasma's Ohm's law."""

from collections.abc import Iterator

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from magpilot.core import trees
from magpilot.machine.operators import Operators
from magpilot.plasma.circuits import Circuits
from magpilot.plasma.equilibrium import Equilibrium
from magpilot.plasma.inverse import CoilFreedom, InverseGuess, Past, Target, solve_inverse
from magpilot.plasma.profile import Profile


def follow(
    operators: Operators,
    profile: Profile,
    resistivity: float,
    step: float,
    plasma_currents: Float[np.ndarray, " time"],
    targets: Target,
    at_start: CoilFreedom,
    afterwards: CoilFreedom,
) -> Iterator[Equilibrium]:
    """Yield the equilibrium nearest each of the stacked targets. Check that each converged.

    The first has no eddy currents. Coils that are held in it are let go without a jump.
    """
    circuits, freedom = Circuits.build(operators, None, coils_held=True), at_start
    guess, past = InverseGuess.cold(operators, trees.take(targets, 0)), Past.none(operators)
    for index, current in enumerate(plasma_currents):
        target = trees.take(targets, index)
        guess, state = solve_inverse(
            operators, circuits, profile, jnp.asarray(current), target, freedom, past, guess
        )
        yield state
        past = Past(
            state.currents,
            state.flux,
            jnp.asarray(resistivity, state.flux.dtype),
            jnp.asarray(True),
        )
        if index == 0:
            circuits = Circuits.build(operators, step, coils_held=True)
            was_held = at_start.lower == at_start.upper
            rest = np.where(was_held, guess.neutral_rest, afterwards.rest)
            freedom = eqx.tree_at(lambda f: f.rest, afterwards, rest)
