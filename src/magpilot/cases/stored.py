"""A solution's slices, as other codes take them."""

from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from magpilot.cases.slices import profiles
from magpilot.formats.equilibria import StoredEquilibrium

if TYPE_CHECKING:
    from magpilot.cases.solution import Solution

_LEVELS, _Q_RAYS = 129, 256


def stored(solution: "Solution", index: int) -> StoredEquilibrium:
    problem, piece = solution.problem, solution.slices[index]
    field = problem.case.plasma.r_b_toroidal
    with problem.grade.precision():
        state = piece.state(problem.operators).equilibrium
        found = eqx.filter_jit(profiles)(
            problem.operators, state, jnp.asarray(field), _LEVELS, _Q_RAYS
        )
        r0 = float(state.profile.r0)
    return StoredEquilibrium(
        r=solution.r,
        z=solution.z,
        flux=piece.flux,
        axis=piece.axis,
        axis_flux=piece.axis_flux,
        boundary_flux=piece.boundary_flux,
        plasma_current=piece.plasma_current,
        r0=r0,
        psi_n=np.linspace(0, 1, _LEVELS),
        boundary=piece.boundary,
        wall=problem.machine.wall_polygon,
        time=0.0 if solution.time is None else float(solution.time[index]),
        **jax.device_get(found),
    ).resampled(_LEVELS)
