"""Drawing one scenario from the ranges of `[any_shape]`, and finding whether it is within reach."""

import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import ValidationError

from magpilot.core import polygons
from magpilot.core.cache import cached
from magpilot.core.errors import InputError
from magpilot.core.files import Arrays
from magpilot.core.progress import Progress
from magpilot.machine.grade import REFERENCE
from magpilot.machine.operators import build_operators
from magpilot.plasma import shapes
from magpilot.plasma.circuits import Circuits
from magpilot.plasma.inverse import solve_inverse
from magpilot.plasma.shapes import BOUNDARY_POINTS, Shape, Snapshot
from magpilot.tasks.tokamak.any_shape import AnyShapeSettings
from magpilot.tasks.tokamak.plan import PLAN_CODE, PLAN_STEP, coil_freedom, describe
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.settings import Initial

_MODULES = "drawing", "any_shape", "solved_path", "reach"
_CODE = (*PLAN_CODE, *(f"tasks/tokamak/{name}.py" for name in _MODULES))
_INPUTS = {"plasma", "initial", "limits", "duration"}
_CHANGE = ((0.0, 0.2), (0.7, 0.9))  # shares of the duration, between which it begins and ends
_NEAR = 0.02  # of the machine's size: how far an equilibrium may be from the shape that was drawn
_Q95_ROOM = 1.1  # The plan is for the middle plasma, and others have a lower q95.


class _UnreachableError(Exception):
    pass


def drawn_scenario(base: Scenario, ranges: AnyShapeSettings, seeds: list[int]) -> Scenario | str:
    """`base` with a request of its own, or else the cause of its rejection."""

    def build() -> Arrays:
        try:
            settings = _attempt(base, ranges, np.random.default_rng(seeds)).settings
        except _UnreachableError as error:
            return {"cause": np.array(str(error))}
        return {"request": np.array(settings.model_dump_json(include={"initial", "snapshots"}))}

    inputs = f"{seeds}{base.settings.model_dump_json(include=_INPUTS)}"
    inputs += f"{ranges.model_dump_json(exclude={'scenarios'})}{base.machine.model_dump_json()}"
    arrays = cached("drawn", inputs, _CODE, build)
    if "cause" in arrays:
        return str(arrays["cause"])
    request = json.loads(str(arrays["request"]))
    snapshots = [Snapshot(**row) for row in request["snapshots"]]
    return base.with_settings(initial=Initial(**request["initial"]), snapshots=snapshots)


def _attempt(base: Scenario, ranges: AnyShapeSettings, random: np.random.Generator) -> Scenario:
    settings, steps = base.settings, base.settings.duration / PLAN_STEP
    begins, ends = (PLAN_STEP * round(random.uniform(*shares) * steps) for shares in _CHANGE)
    ends = max(ends, begins + PLAN_STEP)
    first, most = random.uniform(*ranges.current), ranges.ramp * (ends - begins)
    last = random.uniform(*np.clip([first - most, first + most], *ranges.current))
    held = {name: round(random.uniform(*span)) for name, span in ranges.coil_currents.items()}
    base = base.with_settings(initial=Initial(coil_currents=settings.initial.coil_currents | held))
    snapshots = [
        Snapshot(
            time=round(time, 6), current=round(amperes), **_shape(base, ranges, random, amperes)
        )
        for time, amperes in ((begins, first), (ends, last))
    ]
    path = "solved" if len({len(snapshot.x_points) for snapshot in snapshots}) > 1 else "straight"
    try:
        scenario = base.with_settings(snapshots=snapshots, path=path).with_path(Progress())
        if scenario.plan.q95.min() < _Q95_ROOM * settings.limits.q95:
            raise _UnreachableError("q95")
    except InputError:
        raise _UnreachableError("path") from None
    if scenario.out_of_reach():
        raise _UnreachableError("path")
    return scenario


def _shape(
    base: Scenario, ranges: AnyShapeSettings, random: np.random.Generator, current: float
) -> dict[str, Any]:
    """That of the equilibrium which is nearest a drawn one, if it is near enough."""
    machine = base.machine
    try:
        shape = ranges.shape(random, machine.wall_polygon)
    except ValidationError:  # It crosses itself, or the axis.
        raise _UnreachableError("shape") from None
    if shapes.outside_wall(machine, shape.points()):
        raise _UnreachableError("wall")
    found, is_limited = _nearest(base, shape, current), not shape.x_points
    boundary, asked = found["boundary"], shapes.resample(shape.curve(), BOUNDARY_POINTS)
    is_near = polygons.rms_distance(boundary, asked) < _NEAR * machine.size
    if not (is_near and found["limited"] == is_limited and ranges.spans(boundary)):
        raise _UnreachableError("shape")
    if found["q95"] < _Q95_ROOM * base.settings.limits.q95:
        raise _UnreachableError("q95")
    return {
        "boundary": shapes.resample(boundary, BOUNDARY_POINTS).round(4).tolist(),
        "x_points": [] if is_limited else boundary[:1].round(4).tolist(),
    }


def _nearest(base: Scenario, shape: Shape, current: float) -> dict[str, Any]:
    machine, plasma = base.machine, base.settings.plasma
    with REFERENCE.precision():
        operators = build_operators(machine, REFERENCE)
        _, state = solve_inverse(
            operators,
            Circuits.build(operators, None, coils_held=True),
            plasma.middle(machine)[0],
            jnp.asarray(current),
            shape.target(BOUNDARY_POINTS),
            coil_freedom(base.settings, machine)[0],
        )
        if not state.converged(operators):
            raise _UnreachableError("shape")
        return jax.device_get(describe(operators, state, jnp.asarray(plasma.r_b_toroidal)))
