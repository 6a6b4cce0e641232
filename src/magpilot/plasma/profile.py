"""The current profile, and the cell currents that it gives in a flux map."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.machine.operators import Operators
from magpilot.plasma.flux_map import Field, FluxMap, differences
from magpilot.plasma.topology import Topology, past_x_points


class Profile(eqx.Module):
    """j is proportional to (beta R / r0 + (1 - beta) r0 / R) (1 - psi_n^alpha)^gamma."""

    alpha: Float[Array, ""]
    beta: Float[Array, ""]
    gamma: Float[Array, ""]
    r0: Float[Array, ""]  # m

    def radial_terms(self, r: Float[Array, " r"]) -> tuple[Float[Array, " r"], Float[Array, " r"]]:
        """Those of p' and of FF'."""
        return self.beta * r / self.r0, (1 - self.beta) * self.r0 / r


def plasma_side(operators: Operators, topology: Topology) -> Field:
    """The share of each cell that is inside the wall and short of the X-points."""
    beyond = past_x_points(topology.landmarks, operators.r, operators.z[:, None])
    return jnp.clip(0.5 - beyond / operators.spacing[1], 0, 1) * operators.open_cells


def change_across_cells(flux_map: FluxMap, topology: Topology) -> Field:
    """Of normalised flux."""
    along_r, along_z = differences(flux_map.coefficients)
    return jnp.sqrt(along_r**2 + along_z**2 + 1e-14) / topology.depth


def balanced_distribution(
    operators: Operators, profile: Profile, flux: Field, flux_map: FluxMap, topology: Topology
) -> Field:
    """Each cell's share of the current, if the plasma were in force balance in this flux."""
    # The profile is averaged over each cell. Point values would make the growth rate swing by a
    # quarter as the boundary crosses the nodes. A profile with a steep edge needs twice the cell.
    cells = jnp.clip(6 - 5 * profile.gamma, 1, 2)
    # The average takes in the curvature too, or it would add current at the edge. A spline's
    # coefficients differ from its values by a sixth of the second difference.
    mean_flux = flux + cells**2 / 4 * (flux - flux_map.coefficients[1:-1, 1:-1])
    normalised = jnp.clip(topology.normalise(mean_flux), 1e-6, 4)
    change = cells * change_across_cells(flux_map, topology) / normalised
    powered = _power(normalised, profile.alpha)
    spread = profile.alpha * (profile.alpha - 1) / 24 * jnp.minimum(change, 2) ** 2
    mean = 1 - powered * (1 + spread)
    # In float32 the difference below needs a width that is not tiny.
    width = jnp.sqrt((profile.alpha * powered * change) ** 2 + jnp.finfo(flux.dtype).eps ** 0.5)
    high, low = (_power(mean + side * width, profile.gamma + 1) for side in (0.5, -0.5))
    density = (high - low) / width * sum(profile.radial_terms(operators.r))
    density *= plasma_side(operators, topology)
    return density / jnp.maximum(density.sum(), 1e-6)


def _power(base: Field, exponent: Float[Array, ""]) -> Field:
    """Zero for a negative base. Several times faster than `**`."""
    return jnp.where(base > 1e-7, jnp.exp(exponent * jnp.log(jnp.maximum(base, 1e-7))), 0)
