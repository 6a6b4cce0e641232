"""What in a request the machine cannot do."""

import numpy as np

from magpilot.core.errors import InputError
from magpilot.machine.description import Machine
from magpilot.plasma import shapes
from magpilot.plasma.requests import requests_at
from magpilot.tasks.tokamak.plan import PLAN_STEP, Plan, coil_freedom, plan_times
from magpilot.tasks.tokamak.settings import TokamakSettings

_SHAPE_TOLERANCE = 0.01  # of the machine's size, for the root mean square of the boundary's miss
_CURRENT_TOLERANCE = 0.01  # of the request
_OFFER = 'Set path = "solved" to follow a solved path between your shapes'


def check_inside(settings: TokamakSettings, machine: Machine, source: object) -> None:
    """Refuse a request that leaves the wall, at a snapshot or on the way between two."""
    shapes.check_inside(settings.snapshots, machine, source)
    if settings.path == "straight":
        times = plan_times(settings)
        boundaries = np.asarray(requests_at(settings.snapshots, times).target.boundary)
        for time, boundary in zip(times, boundaries, strict=True):
            if problem := shapes.outside_wall(machine, boundary):
                raise InputError(source, "snapshots", f"at t = {time:g} s, {problem}. {_OFFER}.")


def plan_misses(settings: TokamakSettings, plan: Plan) -> dict[str, np.ndarray]:
    """The plan's errors at each of its times, in SI units. NaN where nothing is requested."""
    requests = requests_at(settings.snapshots, plan.time)
    is_asked = np.asarray(requests.target.has_x_points)
    squares = ((plan.x_points - requests.target.x_points) ** 2).sum(axis=2)
    counts = np.where(is_asked.any(axis=1), is_asked.sum(axis=1), np.nan)
    return {
        "boundary": requests.boundary_misses(plan.boundary),
        "plasma_current": np.abs(plan.plasma_current - requests.plasma_current),
        "x_point": np.sqrt((squares * is_asked).sum(axis=1) / counts),
    }


def out_of_reach(settings: TokamakSettings, machine: Machine, plan: Plan) -> list[str]:
    """One sentence or two for each thing that even the plan fails to do."""
    problems = []
    if (last := settings.snapshots[-1].time) > settings.duration:
        problems.append(
            f"The last snapshot, at t = {last:g} s, is after the end at {settings.duration:g} s. "
            "Give its time in seconds, or raise duration."
        )
    misses, shortfalls, offsets = plan_misses(settings, plan).values()
    if (is_missed := misses > _SHAPE_TOLERANCE * machine.size).any():
        worst = int(misses.argmax())
        times = np.array([snapshot.time for snapshot in settings.snapshots])
        if plan.time[worst] < times[-1] and plan.at(times, misses).max() < misses.max() / 2:
            remedy = f"{_OFFER}, or give the change more time"
        elif _at_limits(settings, machine, plan, worst):
            remedy = "Ask for less current, a milder shape or a slower change"
        else:
            remedy = "Move the shape: a plasma must touch the wall or have an X-point"
        problems.append(
            f"The requested shape cannot be reached {_span(plan, is_missed)}. The nearest plasma "
            f"is {100 * misses.max():.1f} cm from it at t = {plan.time[worst]:g} s"
            f"{_at_limits(settings, machine, plan, worst)}. {remedy}."
        )
    if (is_off := offsets > 2 * _SHAPE_TOLERANCE * machine.size).any():
        problems.append(
            f"A requested X-point cannot be reached {_span(plan, is_off)}: it is missed by up to "
            f"{100 * np.nanmax(offsets):.1f} cm. Move it, or leave it out of x_points."
        )
    if (is_short := shortfalls > _CURRENT_TOLERANCE * np.abs(plan.plasma_current)).any():
        worst = int(shortfalls.argmax())
        problems.append(
            f"The plasma current cannot be driven {_span(plan, is_short)}: it is off by up to "
            f"{shortfalls[worst] / 1e3:.0f} kA{_at_limits(settings, machine, plan, worst)}. Leave "
            "more flux to use in initial.coil_currents, change the current more slowly, or "
            "shorten the task."
        )
    if (is_low := plan.q95 < settings.limits.q95).any():
        problems.append(
            f"q95 is below its limit of {settings.limits.q95:g} {_span(plan, is_low)}, down to "
            f"{plan.q95.min():.2f}. Lower the current."
        )
    return problems


def _span(plan: Plan, is_at_fault: np.ndarray) -> str:
    first, last = plan.time[np.flatnonzero(is_at_fault)[[0, -1]]]
    return f"at t = {first:g} s" if first == last else f"from t = {first:g} to {last:g} s"


def _at_limits(settings: TokamakSettings, machine: Machine, plan: Plan, index: int) -> str:
    freedom, currents = coil_freedom(settings, machine)[1], plan.coil_currents[index]
    voltages = plan.voltages(plan.time[[index]] - PLAN_STEP, PLAN_STEP)[0]
    room = np.minimum(currents - freedom.lower, freedom.upper - currents)
    bound = {
        "current": np.extract(room < 0.005 * (freedom.upper - freedom.lower), machine.coil_names),
        "voltage": np.extract(
            np.abs(voltages) > 0.99 * freedom.voltage_limits, machine.supply_names
        ),
    }
    parts = [f"no {kind} to spare in {', '.join(at)}" for kind, at in bound.items() if len(at)]
    return f", with {' and '.join(parts)}" if parts else ""
