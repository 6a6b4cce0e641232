"""The errors that rewards and scores are made of, in physical units."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from magpilot.core import polygons
from magpilot.core.traces import watch
from magpilot.plasma.target import Target
from magpilot.tasks.tokamak.plant import Signals


class Goal(eqx.Module):
    """All that one step is judged against: the request, and what the plan adds to it."""

    plasma_current: Float[Array, ""]  # A
    target: Target
    extent: Float[Array, " 2"]  # m
    centroid: Float[Array, " 2"]  # m
    limit_point: Float[Array, " 2"]  # m
    strike_points: Float[Array, "2 2"]  # m
    has_strike_points: Bool[Array, ""]
    coil_currents: Float[Array, " coil"]  # A
    coil_limits: Float[Array, "2 coil"]  # A, with the margin
    voltages: Float[Array, " supply"]  # V, planned at the terminals
    voltage_limits: Float[Array, " supply"]  # V, with the margin
    gap_points: Float[Array, "gap 2"]  # m
    gaps: Float[Array, " gap"]  # m, from each of those to the requested boundary
    integrals: dict[str, Float[Array, ""]]  # A, of the current's error. The task fills them in.


# Some errors, and which of them count at this step.
Errors = tuple[Float[Array, " error"], Bool[Array, " error"]]
ERRORS: dict[str, Callable[[Signals, Goal], Errors]] = {}


def _component(measure: Callable[[Signals, Goal], Errors]) -> Callable[[Signals, Goal], Errors]:
    ERRORS[measure.__name__] = measure
    return measure


def _where(counts: Array | bool, errors: Array) -> Errors:
    errors = jnp.atleast_1d(jnp.abs(errors))
    return errors, jnp.broadcast_to(counts, errors.shape)


def _length(vectors: Float[Array, "... 2"]) -> Float[Array, "..."]:
    """With a derivative at zero."""
    return jnp.sqrt(vectors[..., 0] ** 2 + vectors[..., 1] ** 2 + 1e-14)


def mean_square(errors: Errors) -> Float[Array, ""]:
    """NaN if none counts."""
    values, counts = errors
    return jnp.where(counts, values**2, 0).sum() / counts.sum()


@_component
def boundary(signals: Signals, goal: Goal) -> Errors:
    """From each requested point to the last closed flux surface, in m."""
    return _where(True, polygons.distance(signals.boundary, goal.target.boundary, jnp))


@_component
def boundary_flux(signals: Signals, goal: Goal) -> Errors:
    """The same to first order, from the flux at the requested points. It is smooth and cheap."""
    flux, gradient = signals.flux_map.with_gradient(goal.target.boundary)
    least_slope = 0.1 * signals.topology.depth / goal.extent[0]  # It vanishes at an X-point.
    slope = jnp.sqrt(gradient[:, 0] ** 2 + gradient[:, 1] ** 2 + least_slope**2)
    return _where(True, (flux - signals.topology.boundary_flux) / slope)


@_component
def centroid_r(signals: Signals, goal: Goal) -> Errors:
    return _where(True, signals.centroid[0] - goal.centroid[0])


@_component
def centroid_z(signals: Signals, goal: Goal) -> Errors:
    return _where(True, signals.centroid[1] - goal.centroid[1])


@_component
def plasma_current(signals: Signals, goal: Goal) -> Errors:
    return _where(True, signals.plasma_current - goal.plasma_current)


@_component
def plasma_current_integral(signals: Signals, goal: Goal) -> Errors:
    return _where(True, goal.integrals["integral"])


@_component
def plasma_current_average(signals: Signals, goal: Goal) -> Errors:
    return _where(True, goal.integrals["average"])


@_component
def plasma_current_exponential(signals: Signals, goal: Goal) -> Errors:
    return _where(True, goal.integrals["exponential"])


@_component
def gaps(signals: Signals, goal: Goal) -> Errors:
    return _where(True, polygons.distance(signals.boundary, goal.gap_points, jnp) - goal.gaps)


@_component
def elongation(signals: Signals, goal: Goal) -> Errors:
    width, height = jnp.ptp(signals.boundary, axis=0)
    return _where(True, height / width - goal.extent[1] / goal.extent[0])


@_component
def minor_radius(signals: Signals, goal: Goal) -> Errors:
    return _where(True, (jnp.ptp(signals.boundary[:, 0]) - goal.extent[0]) / 2)


@_component
def limit_point(signals: Signals, goal: Goal) -> Errors:
    return _where(True, _length(signals.topology.limit_point - goal.limit_point))


@_component
def x_point(signals: Signals, goal: Goal) -> Errors:
    """In m. If the plasma has none on that side, its limit point stands in."""
    found = signals.topology.x_points_or_limit
    return _where(goal.target.has_x_points, _length(found - goal.target.x_points))


@_component
def x_point_offset(signals: Signals, goal: Goal) -> Errors:
    """The same to first order, from the field at the requested point. It needs no X-point."""
    table = signals.flux_map.derivatives(goal.target.x_points, 2)
    curvature = jnp.sqrt(
        (table[:, 2, 0] ** 2 + table[:, 0, 2] ** 2) / 2 + table[:, 1, 1] ** 2 + 1e-12
    )
    slope = _length(jnp.stack([table[:, 1, 0], table[:, 0, 1]], axis=1))
    return _where(goal.target.has_x_points, slope / curvature)


@_component
def x_point_flux(signals: Signals, goal: Goal) -> Errors:
    """Normalised flux at the requested X-point, less 1."""
    flux = signals.flux_map(goal.target.x_points)
    return _where(goal.target.has_x_points, signals.topology.normalise(flux) - 1)


@_component
def x_point_field(signals: Signals, goal: Goal) -> Errors:
    """The gradient of normalised flux there, in 1/m."""
    gradient = signals.flux_map.with_gradient(goal.target.x_points)[1]
    return _where(goal.target.has_x_points, _length(gradient) / signals.topology.depth)


@_component
def strike_flux(signals: Signals, goal: Goal) -> Errors:
    """Normalised flux at the planned strike points, less 1."""
    flux = signals.flux_map(goal.strike_points)
    return _where(goal.has_strike_points, signals.topology.normalise(flux) - 1)


@_component
def coil_currents(signals: Signals, goal: Goal) -> Errors:
    """Their sizes, in A."""
    return _where(True, signals.coil_currents)


@_component
def coil_drift(signals: Signals, goal: Goal) -> Errors:
    """From the plan, as a share of each coil's range."""
    lower, upper = goal.coil_limits
    return _where(True, (signals.coil_currents - goal.coil_currents) / (upper - lower))


@_component
def coil_limits(signals: Signals, goal: Goal) -> Errors:
    """0 in the middle of each coil's range, and 1 at either limit."""
    lower, upper = goal.coil_limits
    return _where(True, (2 * signals.coil_currents - lower - upper) / (upper - lower))


@_component
def voltages(signals: Signals, goal: Goal) -> Errors:
    """From the plan, as a share of each supply's limit."""
    return _where(True, (signals.voltages - goal.voltages) / goal.voltage_limits)


watch(ERRORS)
