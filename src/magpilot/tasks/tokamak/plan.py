"""The plan: the equilibria nearest the request, solved before training at reference grade.

It gives the feed-forward voltages, the readings that the sensors should show, and the places
from which episodes can start.
"""

import functools
from dataclasses import dataclass

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from magpilot.core import polygons, trees
from magpilot.core.cache import cached
from magpilot.core.errors import InputError
from magpilot.core.files import Arrays
from magpilot.core.progress import Progress
from magpilot.machine.description import Machine
from magpilot.machine.grade import REFERENCE
from magpilot.machine.operators import Operators, build_operators
from magpilot.plasma import surfaces
from magpilot.plasma.equilibrium import Equilibrium
from magpilot.plasma.evolution import plasma_resistance
from magpilot.plasma.flux_map import centroid, contract
from magpilot.plasma.inverse import CoilFreedom
from magpilot.plasma.profile import Profile
from magpilot.plasma.trajectory import follow
from magpilot.tasks.tokamak.requests import Request, interpolate
from magpilot.tasks.tokamak.settings import TokamakSettings

PLAN_STEP = 0.01  # s

_CODE = ("machine/*.py", "plasma/*.py", "core/polygons.py", "tasks/tokamak/plan.py")
_INPUTS = {"plasma", "initial", "limits"}
_HEADROOM = 0.85  # The share of the operating limits that a plan may use. Feedback gets the rest.
_PULL = 4e-3  # m of boundary error that is worth a coil's whole range of current


@dataclass(frozen=True)
class Plan:
    time: Float[np.ndarray, " time"]  # s
    coil_currents: Float[np.ndarray, "time coil"]  # A
    passive_currents: Float[np.ndarray, "time element"]  # A
    coil_flux: Float[np.ndarray, "time coil"]  # Wb
    sensors: Float[np.ndarray, "time sensor"]
    centroid: Float[np.ndarray, "time 2"]  # m, of the current
    boundary: Float[np.ndarray, "time point 2"]  # from the limit point
    limited: Bool[np.ndarray, " time"]
    x_points: Float[np.ndarray, "time 2 2"]  # lower, upper; the limit point where there is none
    strike_points: Float[np.ndarray, "time 2 2"]  # if not limited
    q95: Float[np.ndarray, " time"]
    flux_shortfall: Float[np.ndarray, " time"]  # Wb in a step, that the coils could not supply

    def at(self, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        return interpolate(times, self.time, values)

    def voltages(self, machine: Machine, starts: np.ndarray, length: float) -> np.ndarray:
        """The mean at the terminals over each of these intervals."""
        starts = np.clip(starts, 0, self.time[-1] - length)
        swing = self.at(starts + length, self.coil_flux) - self.at(starts, self.coil_flux)
        resistances = [coil.resistance for coil in machine.coils]
        return swing / length + resistances * self.at(starts + length, self.coil_currents)

    def feed_forward(
        self, settings: TokamakSettings, machine: Machine, times: np.ndarray
    ) -> Float[np.ndarray, "time coil"]:
        """What to request at these times, allowing for the delays that the machine file gives."""
        early = [
            self.voltages(machine, times + delay, settings.time_step)[:, coil]
            for coil, delay in enumerate(machine.delays)
        ]
        limits = settings.limits.voltages(machine)
        return np.clip(np.stack(early, axis=1), -limits, limits)


def plan_times(settings: TokamakSettings) -> Float[np.ndarray, " time"]:
    return PLAN_STEP * np.arange(np.ceil(settings.duration / PLAN_STEP - 1e-9) + 1)


def profile_ranges(settings: TokamakSettings, machine: Machine) -> Float[np.ndarray, "2 5"]:
    """The lowest and highest alpha, beta, gamma, r0 and resistivity."""
    profile = settings.plasma.profile
    r0 = profile.r0 or polygons.centroid(machine.wall_polygon)[0]
    ranges = [profile.alpha, profile.beta, profile.gamma, (r0, r0), settings.plasma.resistivity]
    return np.array(ranges).T


def coil_freedom(settings: TokamakSettings, machine: Machine, holding: bool) -> CoilFreedom:
    """`holding` keeps the coils that the task names at their starting currents."""
    limits = machine.current_limits
    given, is_given = machine.by_coil(settings.initial.coil_currents, "", "")
    lower, upper = machine.operating_limits(_HEADROOM * settings.limits.margin)
    lower, upper = np.where(
        is_given, [np.minimum(lower, given), np.maximum(upper, given)], [lower, upper]
    )
    lower, upper = np.where(is_given & holding, given, [lower, upper])
    voltages = _HEADROOM * settings.limits.voltages(machine)
    return CoilFreedom(lower, upper, np.zeros_like(lower), _PULL / np.ptp(limits, axis=0), voltages)


def make_plan(
    settings: TokamakSettings,
    machine: Machine,
    requests: Request,
    source: object,
    progress: Progress,
) -> Plan:
    """`requests` are those at `plan_times`."""
    inputs = settings.model_dump_json(include=_INPUTS) + machine.model_dump_json()
    inputs += b"".join(array.tobytes() for array in trees.to_arrays(requests).values()).hex()
    solve = functools.partial(_solve, settings, machine, requests, source, progress)
    return Plan(**cached("plan", inputs, _CODE, solve))


def _solve(
    settings: TokamakSettings,
    machine: Machine,
    requests: Request,
    source: object,
    progress: Progress,
) -> Arrays:
    times = plan_times(settings)
    *shape, resistivity = profile_ranges(settings, machine).mean(axis=0)
    rows: list[dict[str, Array]] = []
    with REFERENCE.precision():
        operators = build_operators(machine, REFERENCE)
        states = follow(
            operators,
            Profile(*map(jnp.asarray, shape)),
            resistivity,
            PLAN_STEP,
            np.asarray(requests.plasma_current),
            requests.target,
            coil_freedom(settings, machine, holding=True),
            coil_freedom(settings, machine, holding=False),
        )
        before, constants = None, jnp.array([resistivity, settings.plasma.r_b_toroidal])
        for time, state in zip(times, states, strict=True):
            if not state.converged(operators):
                raise InputError(
                    source,
                    "snapshots",
                    f"no equilibrium near the request at t = {time:g} s was found within the "
                    "coils' limits. Ask for less current, a milder shape or a slower change, or "
                    "leave more flux to use in initial.coil_currents.",
                )
            rows.append(_describe(operators, state, before or state, *constants))
            before = state
            progress.advance(len(rows) / len(times), {})
    arrays = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    arrays["flux_shortfall"][0] = 0
    return {"time": times, **arrays}


@eqx.filter_jit
def _describe(
    operators: Operators, state: Equilibrium, before: Equilibrium, resistivity: Array, field: Array
) -> dict[str, Array]:
    sources, coils = state.currents.sources, operators.coils
    linked = contract("cs,s->c", operators.inductance[coils], sources)
    drop = plasma_resistance(operators, state.distribution, resistivity) * state.plasma_current
    return {
        "coil_currents": sources[coils],
        "passive_currents": contract(
            "ep,p->e", operators.passive_patterns, sources[operators.passives]
        ),
        "coil_flux": linked + state.currents.plasma_linkage[coils],
        "sensors": state.sensors(operators),
        "centroid": centroid(operators, state.distribution),
        "boundary": surfaces.boundary(operators, state),
        "limited": state.topology.limited,
        "x_points": state.topology.x_points_or_limit,
        "strike_points": surfaces.strike_points(operators, state),
        "q95": surfaces.safety_factor(operators, state, field),
        "flux_shortfall": (state.distribution * (state.flux - before.flux)).sum()
        + PLAN_STEP * drop,
    }
