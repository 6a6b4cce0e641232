"""A first task for any machine. What the defaults assume of WEST is scaled to this one."""

from typing import Any

import numpy as np

from magpilot.cases.solution import Solution
from magpilot.cases.solve import solve
from magpilot.control.estimation import typical_sizes
from magpilot.core import polygons
from magpilot.core.errors import InputError
from magpilot.core.progress import Progress
from magpilot.core.settings import Table
from magpilot.machine.description import Machine
from magpilot.plasma import shapes
from magpilot.tasks.tokamak.plan import PLAN_STEP
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.settings import MAX_DELAY_STEPS

_STEPS = 400
_SHAPE = set(shapes.Shape.model_fields)
_GROWTH_IN_A_STEP = 0.15
_STEP_PER_SIZE = 1e-3  # s/m
_GROWTH_IN_THE_DELAY = 0.5  # past which feedback is unlikely to be in time
_Q95, _CURRENT_DENSITY, _COIL_SHARE = 4.0, 7e5, 0.4  # of an assumed plasma
_RESISTIVITIES = (0.023, 0.115)  # `a` times R Ip over the area, for loop voltages of 0.3 to 1.5 V


def assumed_request(name: str, machine: Machine, progress: Progress) -> Table:
    """A nearly round plasma on the inner wall, with a current that the coils hold easily."""
    wall = machine.wall_polygon
    centre, radius = polygons.widest_circle(wall)
    slack = polygons.reach(wall, centre, np.array([[-1.0, 0]]))[0] - 0.8 * radius
    for shift in np.linspace(slack, 0, 50):  # as far in as it fits
        miller: Table = {"centre": [centre[0] - shift, centre[1]], "minor_radius": 0.8 * radius}
        if not shapes.outside_wall(machine, shapes.Miller(**miller).points()):
            break
    current, shape = _CURRENT_DENSITY * np.pi * (0.8 * radius) ** 2, {"miller": miller}
    plasma: Table = {"r_b_toroidal": 1.0, "profile": {"alpha": 1.6, "beta": 0.625, "gamma": 1.45}}
    # A tenth is within reach of any coils, and shows how much they can hold.
    found = _nearest(name, plasma, current / 10, shape, progress).slices[0]
    amperes, (lower, upper) = np.array([*found.coil_currents.values()]), machine.current_limits
    room = np.maximum(np.where(amperes > 0, upper, -lower), 1e-3 * (upper - lower))
    shares = np.abs(amperes) / room
    current = _rounded(current * min(1, _COIL_SHARE / (10 * shares.max())))
    found = _nearest(name, plasma, current, shape, progress).slices[0]
    boundary = shapes.resample(found.boundary, shapes.BOUNDARY_POINTS).round(4).tolist()
    x_points = [] if found.limited else found.x_points[:1].round(4).tolist()
    return {
        "plasma": {"r_b_toroidal": _rounded(_Q95 / found.q95)},
        "snapshots": [
            {"time": 0.0, "current": current, "boundary": boundary, "x_points": x_points}
        ],
    }


def derived_settings(scenario: Scenario, progress: Progress) -> tuple[Table, float]:
    """With the growth rate that they are for: the fastest of the first and the last snapshot's."""
    settings, machine = scenario.settings, scenario.machine
    profile = settings.plasma.profile.model_dump(exclude_none=True)
    middle = {key: np.mean(profile[key]) for key in ("alpha", "beta", "gamma") if key in profile}
    plasma = {"r_b_toroidal": settings.plasma.r_b_toroidal, "profile": profile | middle}
    ends = settings.snapshots[:: max(len(settings.snapshots) - 1, 1)]
    found = [
        _nearest(settings.machine, plasma, end.current, end.model_dump(include=_SHAPE), progress)
        for end in ends
    ]
    growth = float(np.max([solution.growth_rate for solution in found]))
    if not np.isfinite(growth):
        problem = "not even a perfect wall would hold this plasma. Lower its elongation, or check "
        raise InputError(scenario.source, "snapshots", f"{problem}the machine's passives.")
    step = (
        settings.time_step if "time_step" in settings.model_fields_set else _step(machine, growth)
    )
    if growth * (delay := machine.delays.min() + step) > _GROWTH_IN_THE_DELAY:
        progress.warn(
            f"{scenario.source}: the plasma grows at {growth:.0f} /s, which feedback that is "
            f"{1e3 * delay:.2g} ms late may not hold. Lower its elongation."
        )
    current, piece, size = scenario.typical_current, found[0].slices[0], machine.size
    (field, flux), ranges = typical_sizes(machine, current), np.ptp(machine.current_limits, axis=0)
    length = max(_STEPS * step, 1.25 * settings.snapshots[-1].time)
    table: Table = {
        "plasma": {
            "resistivity": {
                "a": np.multiply(_RESISTIVITIES, piece.area / (piece.centre[0] * current)),
            }
        },
        "sensors": {
            "delay": step / 2,
            "noise": {
                "probes": 6.5e-4 * field,
                "loops": 6.5e-5 * flux,
                "coil_currents": 1e-3 * np.median(ranges),
                "probe_rates": 3.2e-4 * field / step,
                "loop_voltage": 2e-4 * flux / step,
            },
        },
        "variations": {
            "supply_delay": [0, min(1.5 * step, 0.1 / max(growth, 1e-9))],
            "displacement": [0, 0.008 * size],
            "kick": [0, 0.015 * size],
        },
        "reward": {
            "components": {
                "boundary_flux": {"bad": 0.023 * size},
                "x_point_offset": {"bad": 0.023 * size},
                "plasma_current": {"bad": 0.02 * current},
            }
        },
    }
    table = {name: _rounded(value) for name, value in table.items()}
    table["plasma"]["resistivity"]["b"] = [1.005, 1.01]
    duration = round(PLAN_STEP * np.ceil(length / PLAN_STEP - 1e-9), 6)
    return table | {"time_step": step, "duration": float(duration)}, growth


def _step(machine: Machine, growth: float) -> float:
    most = min(_STEP_PER_SIZE * machine.size, _GROWTH_IN_A_STEP / max(growth, 1e-9))
    least = machine.delays.max() / MAX_DELAY_STEPS
    usual = [float(f"{digit}e-{power}") for power in (5, 4, 3) for digit in (1, 2, 5)]
    allowed = [step for step in usual if step >= least]
    return max((step for step in allowed if step <= most), default=allowed[0])


def _nearest(
    name: str, plasma: Table, current: float, shape: Table, progress: Progress
) -> Solution:
    case = {"machine": name, "mode": "inverse", "plasma": plasma | {"current": current}}
    return solve(case | {"target": shape}, progress=progress)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return [*map(_rounded, value)] if np.ndim(value) else float(f"{value:.2g}")
