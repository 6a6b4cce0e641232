"""What in a request the machine cannot do."""

import numpy as np

from magpilot.core import polygons
from magpilot.core.errors import InputError
from magpilot.machine.description import Machine
from magpilot.plasma.shapes import outside_wall
from magpilot.tasks.tokamak.plan import PLAN_STEP, Plan, coil_freedom, plan_times
from magpilot.tasks.tokamak.requests import requests_at
from magpilot.tasks.tokamak.settings import TokamakSettings

_SHAPE_TOLERANCE = 0.01  # of the machine's size, for the root mean square of the boundary's miss
_VOLTAGE_TOLERANCE = 0.2  # V round the plasma
_OFFER = 'Set path = "solved" to follow a solved path between your shapes'


def check_inside(settings: TokamakSettings, machine: Machine, source: object) -> None:
    """Refuse a request that leaves the wall, at a snapshot or on the way between two."""
    for index, snapshot in enumerate(settings.snapshots):
        snapshot.check_inside(machine, source, f"snapshots[{index}]")
    if settings.path == "straight":
        times = plan_times(settings)
        boundaries = np.asarray(requests_at(settings.snapshots, times).target.boundary)
        for time, boundary in zip(times, boundaries, strict=True):
            if problem := outside_wall(machine, boundary):
                raise InputError(source, "snapshots", f"at t = {time:g} s, {problem}. {_OFFER}.")


def boundary_misses(settings: TokamakSettings, plan: Plan) -> np.ndarray:
    """The plan's boundary error at each of its times, in m."""
    requested = np.asarray(requests_at(settings.snapshots, plan.time).target.boundary)
    distances = np.array(list(map(polygons.distance, plan.boundary, requested)))
    return np.sqrt((distances**2).mean(axis=1))


def out_of_reach(settings: TokamakSettings, machine: Machine, plan: Plan) -> list[str]:
    """One sentence or two for each thing that even the plan fails to do."""
    problems = []
    if (last := settings.snapshots[-1].time) > settings.duration:
        problems.append(
            f"The last snapshot, at t = {last:g} s, is after the end at {settings.duration:g} s. "
            "Give its time in seconds, or raise duration."
        )
    misses = boundary_misses(settings, plan)
    if (is_missed := misses > _SHAPE_TOLERANCE * machine.size).any():
        worst = int(misses.argmax())
        times = np.array([snapshot.time for snapshot in settings.snapshots])
        if plan.time[worst] < times[-1] and plan.at(times, misses).max() < misses.max() / 2:
            remedy = _OFFER
        elif _at_limits(settings, machine, plan, worst):
            remedy = "Ask for less current, a milder shape or a slower change"
        else:
            remedy = "Move the shape: a plasma must touch the wall or have an X-point"
        problems.append(
            f"The requested shape cannot be reached {_span(plan, is_missed)}. The nearest plasma "
            f"is {100 * misses.max():.1f} cm from it at t = {plan.time[worst]:g} s"
            f"{_at_limits(settings, machine, plan, worst)}. {remedy}."
        )
    target = requests_at(settings.snapshots, plan.time).target
    offsets = (np.linalg.norm(plan.x_points - target.x_points, axis=2) * target.has_x_points).max(1)
    if (is_off := offsets > 2 * _SHAPE_TOLERANCE * machine.size).any():
        problems.append(
            f"A requested X-point cannot be reached {_span(plan, is_off)}: it is missed by up to "
            f"{100 * offsets.max():.1f} cm. Move it, or leave it out of x_points."
        )
    shortfalls = np.abs(plan.flux_shortfall) / PLAN_STEP
    if (is_short := shortfalls > _VOLTAGE_TOLERANCE).any():
        worst = int(shortfalls.argmax())
        problems.append(
            f"The plasma current cannot be driven {_span(plan, is_short)}: {shortfalls[worst]:.1f} "
            f"V is missing{_at_limits(settings, machine, plan, worst)}. Leave more flux to use in "
            "initial.coil_currents, change the current more slowly, or shorten the task."
        )
    needed = np.abs(plan.voltages(machine, plan.time[:-1], PLAN_STEP))
    allowed = settings.limits.voltages(machine)
    if (is_over := needed > allowed).any():
        coil = int((needed / allowed).max(axis=0).argmax())
        problems.append(
            f"The supplies cannot keep up {_span(plan, is_over.any(axis=1))}: coil "
            f"{machine.coil_names[coil]} needs {needed[:, coil].max():.0f} V and has "
            f"{allowed[coil]:.0f} V. Give the change more time."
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
    freedom, currents = coil_freedom(settings, machine, holding=False), plan.coil_currents[index]
    voltages = plan.voltages(machine, plan.time[[index]] - PLAN_STEP, PLAN_STEP)[0]
    bound = {
        "current": np.isclose(currents, freedom.lower) | np.isclose(currents, freedom.upper),
        "voltage": (np.abs(voltages) >= freedom.voltage_limits) & (index > 0),
    }
    names = np.array(machine.coil_names)
    parts = [
        f"no {kind} to spare in {', '.join(names[at])}" for kind, at in bound.items() if at.any()
    ]
    return f", with {' and '.join(parts)}" if parts else ""
