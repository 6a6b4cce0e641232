"""How the machine of each episode differs from its file, and what disturbs its plasma."""

from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from pydantic import Field, model_validator

from magpilot.control.estimation import typical_sizes
from magpilot.control.signals import Layout
from magpilot.core.settings import NonNegative, Number, Range, Settings, preset_named
from magpilot.machine.description import Machine
from magpilot.machine.operators import Operators
from magpilot.plasma import disturbances
from magpilot.plasma.circuits import Response, Voltages
from magpilot.plasma.state import PlasmaState
from magpilot.tasks.task import Key
from magpilot.tasks.tokamak.delays import Delay

Share = Annotated[NonNegative, Field(le=0.5)]
Length = Annotated[NonNegative, Field(le=0.2)]  # m
Readings = Float[Array, " reading"]

_JOLTS = ("kick", "pressure_jump", "li_jump")
_JOLT_STEPS = 4  # over which each is spread. Training grade cannot follow a greater leap.


class VariationSettings(Settings):
    """Each episode draws a level from each range. See docs/robustness.md."""

    wall_resistance: Range[Annotated[Number, Field(ge=0.05, le=20)]] = (0.5, 2.0)
    supply_delay: Range[Delay] = (0.0, 0.0015)
    supply_offset: Range[Share] = (0.0, 0.01)
    sensor_gain: Range[Share] = (0.0, 0.003)
    sensor_offset: Range[Share] = (0.0, 0.002)
    dead_probes: Range[Annotated[NonNegative, Field(le=1)]] = (0.0, 0.15)
    displacement: Range[Length] = (0.0, 0.01)
    kick: Range[Length] = (0.0, 0.01)
    pressure_jump: Range[Share] = (0.0, 0.1)
    li_jump: Range[Share] = (0.0, 0.05)

    @model_validator(mode="wrap")
    @classmethod
    def _start_from_preset(cls, table: Any, check: Any) -> Any:
        if isinstance(table, cls):
            return table
        if not isinstance(table, dict):
            raise ValueError('give a table. To vary nothing, write preset = "none" in it.')
        presets = {"default": {}, "none": NEUTRAL}
        given = {key: value for key, value in table.items() if key != "preset"}
        return check(presets[preset_named(table, presets, "default")] | given)

    @property
    def is_none(self) -> bool:
        return all(ends == (NEUTRAL[name], NEUTRAL[name]) for name, ends in self)


NEUTRAL = dict.fromkeys(VariationSettings.model_fields, 0.0) | {"wall_resistance": 1.0}


class Variation(eqx.Module):
    """What one episode drew."""

    levels: dict[str, Float[Array, ""]]
    gains: Readings
    offsets: Readings
    supply_offsets: Voltages
    displacement: Float[Array, " 2"]  # m
    jolts: Float[Array, " 3"]  # the levels of `_JOLTS`, each with a sign
    waits: Int[Array, " 3"]  # steps until each

    def jolted(self, operators: Operators, response: Response, plasma: PlasmaState) -> PlasmaState:
        is_due = (self.waits <= 0) & (self.waits > -_JOLT_STEPS)
        height, pressure, li = jax.lax.stop_gradient(self.jolts * is_due / _JOLT_STEPS)
        plasma = disturbances.peaked(operators, disturbances.pressed(plasma, pressure), li)
        return disturbances.kicked(operators, response, plasma, height)


class Variations(eqx.Module):
    ranges: dict[str, Float[Array, " 2"]]
    typical_readings: Readings
    voltage_limits: Voltages
    probe_count: int = eqx.field(static=True)

    @classmethod
    def build(cls, settings: VariationSettings, machine: Machine, current: float) -> "Variations":
        layout, (field, flux) = Layout.of(machine), typical_sizes(machine, current)
        ranges = np.ptp(machine.current_limits, axis=0)
        typical = layout.spread(probes=field, loops=flux, coil_currents=ranges)
        arrays = (
            {name: np.array(ends, float) for name, ends in settings},
            typical[: layout.coil_currents.stop],
            machine.voltage_limits,
        )
        return cls(*jax.tree.map(jnp.asarray, arrays), probe_count=layout.probe_count)  # type: ignore[misc]

    def draw(self, key: Key, steps_left: Int[Array, ""]) -> Variation:
        """In float32 at both grades, so that a seed means the same episode in each."""
        typical, limits, (even, normal) = (
            self.typical_readings,
            self.voltage_limits,
            jax.random.split(key),
        )
        counts = np.cumsum([len(NEUTRAL), 1, 3, 3, self.probe_count])
        draws = jax.random.uniform(even, (counts[-1],), jnp.float32).astype(typical.dtype)
        shares, turn, sides, moments, ranks = jnp.split(draws, counts[:-1])
        draws = jax.random.normal(normal, (2 * len(typical) + len(limits),), jnp.float32)
        gains, offsets, volts = jnp.split(draws, [len(typical), 2 * len(typical)])

        levels = {}
        for name, share in zip(NEUTRAL, shares, strict=True):
            low, high = self.ranges[name]
            is_factor = NEUTRAL[name] == 1  # Half is as likely as double.
            levels[name] = low * (high / low) ** share if is_factor else low + share * (high - low)
        is_dead = ranks.argsort().argsort() < jnp.rint(levels["dead_probes"] * self.probe_count)
        is_dead = jnp.pad(is_dead, (0, len(typical) - self.probe_count))
        angle = 2 * jnp.pi * turn
        return Variation(
            levels=levels,
            gains=jnp.where(is_dead, 0, 1 + levels["sensor_gain"] * gains),
            offsets=levels["sensor_offset"] * typical * offsets,
            supply_offsets=levels["supply_offset"] * limits * volts,
            displacement=levels["displacement"] * jnp.append(jnp.cos(angle), jnp.sin(angle)),
            jolts=jnp.stack([levels[name] for name in _JOLTS]) * jnp.where(sides < 0.5, -1, 1),
            waits=(moments * steps_left).astype(jnp.int32),
        )
