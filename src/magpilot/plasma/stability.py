"""The growth rate of the fastest axisymmetric mode, with the coils at fixed voltage."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from magpilot.core.errors import ConvergenceError
from magpilot.machine.operators import Operators
from magpilot.plasma.circuits import Circuits, Response
from magpilot.plasma.direct import solve_direct
from magpilot.plasma.equilibrium import Equilibrium, rigid_stiffness
from magpilot.plasma.evolution import plasma_resistance
from magpilot.plasma.flux_map import contract
from magpilot.plasma.profile import Profile


def growth_rate(
    operators: Operators, state: Equilibrium, profile: Profile, resistivity: float
) -> float:
    """In 1/s: negative if stable, and infinite if even perfect conductors could not hold it."""
    static = Circuits.build(operators, None, coils_held=True)
    instant = Circuits.build(operators, 0.0, coils_held=False)
    inductance, resistance, stiffness, converged = _linearise(
        operators, static, instant, state, profile, jnp.asarray(resistivity)
    )
    if not (converged and np.isfinite(inductance).all()):
        raise ConvergenceError("The plasma could not be linearised. Change its currents a little.")
    if stiffness.min() <= 0:
        return float("inf")
    return float(np.linalg.eigvals(-np.linalg.solve(inductance, np.diag(resistance))).real.max())


@eqx.filter_jit
def _linearise(
    operators: Operators,
    static: Circuits,
    instant: Circuits,
    state: Equilibrium,
    profile: Profile,
    resistivity: Float[Array, ""],
) -> tuple[Float[Array, "loop loop"], Float[Array, " loop"], Float[Array, " 2"], Bool[Array, ""]]:
    """Inductance and resistance of the circuits and the plasma, as it deforms to keep balance."""
    circuits, iron_flux = slice(0, operators.passives.stop), state.currents.iron_flux(operators)

    def linked_flux(
        currents: Float[Array, " loop"],
    ) -> tuple[Float[Array, " loop"], Bool[Array, ""]]:
        moved = solve_direct(
            operators, static, profile, currents[-1], currents[:-1], state.distribution, iron_flux
        )
        flux = contract("cs,s->c", operators.inductance[circuits], moved.currents.sources)
        flux += moved.currents.plasma_linkage[circuits]
        return jnp.append(flux, (state.distribution * moved.flux).sum()), moved.converged(operators)

    currents = jnp.append(state.currents.sources[circuits], state.plasma_current)
    plasma = plasma_resistance(operators, state.distribution, resistivity)
    ideal = Response.about(operators, instant, state.currents, iron_flux)
    inductance, converged = jax.jacfwd(linked_flux, has_aux=True)(currents)
    return (
        inductance,
        jnp.append(operators.resistance[circuits], plasma),
        rigid_stiffness(operators, state, ideal),
        converged,
    )
