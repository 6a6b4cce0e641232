"""The plan: inverse evolution of the request, solved before training at reference grade.

It gives the feed-forward voltages, the readings that the sensors should show, and the places
from which episodes can start.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from magpilot.core import trees
from magpilot.core.cache import cached
from magpilot.core.errors import InputError
from magpilot.core.files import Arrays
from magpilot.core.progress import Progress
from magpilot.machine.description import Machine
from magpilot.machine.grade import REFERENCE
from magpilot.machine.operators import Operators, build_operators
from magpilot.plasma import surfaces
from magpilot.plasma.equilibrium import Equilibrium
from magpilot.plasma.flux_map import centroid, contract
from magpilot.plasma.freedom import Freedom
from magpilot.plasma.requests import Request, interpolate
from magpilot.plasma.strike_points import strike_points
from magpilot.plasma.trajectory import LostError, Trajectory
from magpilot.tasks.tokamak.settings import TokamakSettings

PLAN_STEP = 0.01  # s

PLAN_CODE = ("machine/*.py", "plasma/*.py", "core/polygons.py", "tasks/tokamak/plan.py")
_INPUTS = {"plasma", "initial", "limits"}
_HEADROOM = 0.85  # The share of the operating limits that a plan may use. Feedback gets the rest.
_UNSPARING = 0.1  # the thrift of the best plan


@dataclass(frozen=True)
class Plan:
    time: Float[np.ndarray, " time"]  # s
    coil_currents: Float[np.ndarray, "time coil"]  # A
    passive_currents: Float[np.ndarray, "time element"]  # A
    plasma_current: Float[np.ndarray, " time"]  # A
    volt_seconds: Float[np.ndarray, "time supply"]  # since the start
    sensors: Float[np.ndarray, "time sensor"]
    centroid: Float[np.ndarray, "time 2"]  # m, of the current
    boundary: Float[np.ndarray, "time point 2"]  # from the limit point
    limited: Bool[np.ndarray, " time"]
    x_points: Float[np.ndarray, "time 2 2"]  # lower, upper; the limit point where there is none
    strike_points: Float[np.ndarray, "time 2 2"]  # if not limited
    q95: Float[np.ndarray, " time"]

    def at(self, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        return interpolate(times, self.time, values)

    def voltages(self, starts: np.ndarray, length: float) -> Float[np.ndarray, "time supply"]:
        """The mean over each of these intervals."""
        starts = np.clip(starts, 0, self.time[-1] - length)
        first, last = (self.at(times, self.volt_seconds) for times in (starts, starts + length))
        return (last - first) / length

    def feed_forward(
        self, settings: TokamakSettings, machine: Machine, times: np.ndarray
    ) -> Float[np.ndarray, "time supply"]:
        """What to request at these times, allowing for the delays that the machine file gives."""
        early = [
            self.voltages(times + delay, settings.time_step)[:, supply]
            for supply, delay in enumerate(machine.delays)
        ]
        return np.stack(early, axis=1)


class Departure(NamedTuple):
    """The currents, in A, of another plan at the moment when this one takes over."""

    coils: Float[np.ndarray, " coil"]
    passives: Float[np.ndarray, " element"]


def plan_times(settings: TokamakSettings) -> Float[np.ndarray, " time"]:
    return PLAN_STEP * np.arange(np.ceil(settings.duration / PLAN_STEP - 1e-9) + 1)


def coil_freedom(
    settings: TokamakSettings, machine: Machine, is_best: bool = False
) -> tuple[Freedom, Freedom]:
    """At the start, where the coils that the task names are held, and afterwards."""
    share, thrift = (1, _UNSPARING) if is_best else (_HEADROOM, 1)
    free = Freedom.of(
        machine, settings.snapshots[0].current, share * settings.limits.margin, thrift
    )
    held = free.holding(*machine.by_name("coil", settings.initial.coil_currents, "", ""))
    return held, free.including(held)


def make_plan(
    settings: TokamakSettings,
    machine: Machine,
    requests: Request,
    source: object,
    progress: Progress,
    is_best: bool = False,
    departure: Departure | None = None,
) -> Plan:
    """`requests` are those at `plan_times`. The best plan leaves nothing for feedback."""
    inputs = f"{settings.model_dump_json(include=_INPUTS)}{machine.model_dump_json()}{is_best}"
    inputs += b"".join(
        array.tobytes() for array in trees.to_arrays((requests, departure)).values()
    ).hex()
    solve = functools.partial(_solve, settings, machine, requests, progress, is_best, departure)
    try:
        return Plan(**cached("plan", inputs, PLAN_CODE, solve))
    except LostError as error:
        remedy = "or leave more flux to use in initial.coil_currents"
        raise InputError(source, "snapshots", f"{error}, {remedy}.") from None


def _solve(
    settings: TokamakSettings,
    machine: Machine,
    requests: Request,
    progress: Progress,
    is_best: bool,
    departure: Departure | None,
) -> Arrays:
    times, (at_start, afterwards) = plan_times(settings), coil_freedom(settings, machine, is_best)
    with REFERENCE.precision():
        operators, field = build_operators(machine, REFERENCE), settings.plasma.r_b_toroidal
        profile, physics = settings.plasma.middle(machine)
        each_step, passives = [physics] * (len(times) - 1), None
        if departure:
            at_start = replace(at_start, rest=departure.coils)
            passives = operators.passive_projection @ departure.passives
        rows, voltages = Trajectory(
            operators, profile, each_step, PLAN_STEP, requests, at_start, afterwards, passives
        ).follow(lambda state: describe(operators, state.equilibrium, jnp.asarray(field)), progress)
    volt_seconds = PLAN_STEP * np.cumsum(np.pad(voltages, ((1, 0), (0, 0))), axis=0)
    return {"time": times, "volt_seconds": volt_seconds, **trees.stack(rows)}


@eqx.filter_jit
def describe(operators: Operators, state: Equilibrium, field: Array) -> dict[str, Any]:
    sources, topology = state.currents.sources, state.topology
    strikes = strike_points(operators, state)[(topology.limit_point[1] > topology.axis[1]) * 1]
    return {
        "coil_currents": sources[operators.coils],
        "passive_currents": contract(
            "ep,p->e", operators.passive_patterns, sources[operators.passives]
        ),
        "plasma_current": state.plasma_current,
        "sensors": state.sensors(operators),
        "centroid": centroid(operators, state.distribution),
        "boundary": surfaces.boundary(operators, state),
        "limited": topology.limited,
        "x_points": topology.x_points_or_limit,
        "strike_points": jnp.where(jnp.isnan(strikes), topology.limit_point, strikes),
        "q95": surfaces.safety_factor(operators, state, field),
    }
