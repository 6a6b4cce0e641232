"""Our own plant: the free-boundary solver, with the machine's supplies and sensors."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from magpilot.control.signals import Layout
from magpilot.machine.description import Machine
from magpilot.machine.grade import Grade
from magpilot.machine.operators import Operators, build_operators
from magpilot.plasma import surfaces
from magpilot.plasma.circuits import Circuits, Voltages
from magpilot.plasma.equilibrium import Equilibrium
from magpilot.plasma.evolution import advance
from magpilot.plasma.flux_map import centroid
from magpilot.plasma.freedom import Freedom
from magpilot.plasma.inverse import solve_inverse
from magpilot.plasma.profile import Profile
from magpilot.plasma.state import Physics, PlasmaState
from magpilot.plasma.target import Target
from magpilot.tasks.task import Key
from magpilot.tasks.tokamak.delays import Line, delay_taps, push, tap
from magpilot.tasks.tokamak.plan import Plan, coil_freedom
from magpilot.tasks.tokamak.plant import Signals
from magpilot.tasks.tokamak.sensors import Sensors
from magpilot.tasks.tokamak.settings import TokamakSettings


class TwinState(eqx.Module):
    plasma: PlasmaState
    requests: Line  # V
    readings: Line
    key: Key  # of this step's noise
    solved: Bool[Array, ""]  # so far


class Twin(eqx.Module):
    operators: Operators
    circuits: Circuits
    sensors: Sensors
    supply_taps: Float[Array, "age supply"]
    voltage_limits: Voltages
    r_b_toroidal: Float[Array, ""]  # T m
    # What is needed to start an episode:
    ranges: list[tuple[Profile, Physics]]  # the lowest values, then the highest
    static: Circuits
    freedom: Freedom
    planned_currents: Float[Array, "step circuit"]  # of the coils, then the passive modes
    requests_before: Float[Array, "step+age supply"]  # the feed-forward, from before the start

    @classmethod
    def build(cls, settings: TokamakSettings, machine: Machine, plan: Plan, grade: Grade) -> "Twin":
        operators, step = build_operators(machine, grade), settings.time_step
        taps = delay_taps((machine.delays + settings.supplies.extra_delay) / step)
        times = step * np.arange(-len(taps), settings.steps)
        passives = plan.passive_currents @ np.asarray(operators.passive_projection).T
        arrays = {
            "supply_taps": taps,
            "voltage_limits": settings.limits.voltages(machine),
            "r_b_toroidal": np.asarray(settings.plasma.r_b_toroidal),
            "ranges": [settings.plasma.at_end(machine, end) for end in (0, 1)],
            "freedom": coil_freedom(settings, machine)[0],
            "planned_currents": plan.at(times[len(taps) :], np.c_[plan.coil_currents, passives]),
            "requests_before": plan.feed_forward(settings, machine, times),
        }
        return cls(
            operators=operators,
            circuits=Circuits.build(operators, step, coils_held=False),
            sensors=Sensors.build(Layout.of(machine), settings.sensors, step),
            static=Circuits.build(operators, None, coils_held=True),
            **jax.tree.map(jnp.asarray, arrays),
        )

    def reset(
        self, key: Key, step: Int[Array, ""], plasma_current: Float[Array, ""], target: Target
    ) -> TwinState:
        operators, (key, draw_key) = self.operators, jax.random.split(key)
        (low, unflatten), (high, _) = map(ravel_pytree, self.ranges)
        shares = jax.random.uniform(draw_key, low.shape, jnp.float32)
        profile, physics = unflatten(low + shares * (high - low))

        planned, free = self.planned_currents[step], self.freedom
        coils = planned[operators.coils]
        lower, upper = jnp.where(
            free.lower == free.upper, coils, jnp.stack([free.lower, free.upper])
        )
        _, equilibrium = solve_inverse(
            operators,
            self.static,
            profile,
            plasma_current,
            target,
            replace(free, lower=lower, upper=upper, rest=coils),
            planned[operators.passives],
        )
        requests = jax.lax.dynamic_slice_in_dim(self.requests_before, step, len(self.supply_taps))
        return TwinState(
            plasma=PlasmaState.at_rest(operators, equilibrium, physics),
            requests=requests[::-1],
            readings=jnp.broadcast_to(self._read(equilibrium), self.sensors.taps.shape),
            key=key,
            solved=equilibrium.converged(operators),
        )

    def step(self, state: TwinState, request: Voltages) -> TwinState:
        request = jnp.clip(request, -self.voltage_limits, self.voltage_limits)
        requests = push(state.requests, request)
        plasma = advance(
            self.operators, self.circuits, state.plasma, tap(self.supply_taps, requests)
        )
        return TwinState(
            plasma=plasma,
            requests=requests,
            readings=push(state.readings, self._read(plasma.equilibrium)),
            key=state.key + jnp.array([0, 1], jnp.uint32),  # Threefry needs only distinct keys.
            solved=state.solved & ~plasma.failed(self.operators),
        )

    def signals(self, state: TwinState) -> Signals:
        operators, equilibrium = self.operators, state.plasma.equilibrium
        q95 = surfaces.safety_factor if operators.grade.passes is None else surfaces.quick_q95
        return Signals(
            measurements=self.sensors.measure(state.readings, state.key),
            solved=state.solved,
            plasma_current=equilibrium.plasma_current,
            coil_currents=equilibrium.coil_currents(operators),
            voltages=tap(self.supply_taps, state.requests),
            centroid=centroid(operators, equilibrium.distribution),
            q95=q95(operators, equilibrium, self.r_b_toroidal),
            boundary=surfaces.boundary(operators, equilibrium),
            flux_map=equilibrium.flux_map,
            topology=equilibrium.topology,
        )

    def _read(self, equilibrium: Equilibrium) -> Float[Array, " reading"]:
        operators = self.operators
        return jnp.append(equilibrium.sensors(operators), equilibrium.coil_currents(operators))
