"""The diagnostics: from true readings to what the control system gets."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.control.signals import Layout, Measurements
from magpilot.tasks.task import Key
from magpilot.tasks.tokamak.delays import Line, delay_taps, tap
from magpilot.tasks.tokamak.settings import SensorSettings


class Sensors(eqx.Module):
    """Their input is a line of *readings*: the true probes, flux loops and coil currents."""

    layout: Layout = eqx.field(static=True)
    time_step: float = eqx.field(static=True)  # s
    taps: Float[Array, "age reading"]
    noise: Measurements

    @classmethod
    def build(cls, layout: Layout, settings: SensorSettings, time_step: float) -> "Sensors":
        delays = layout.spread(probes=settings.delay, loops=settings.delay) / time_step
        taps = delay_taps(delays[: layout.coil_currents.stop], least=2)
        noise = layout.spread(**settings.noise.model_dump())
        return cls(layout, time_step, jnp.asarray(taps), jnp.asarray(noise))

    def exact(self, readings: Line) -> Measurements:
        layout = self.layout
        rates = (readings[0] - readings[1]) / self.time_step
        probe_rates = rates[np.asarray(layout.differentiated)]
        return jnp.concatenate([tap(self.taps, readings), probe_rates, -rates[layout.loops][:1]])

    def measure(self, readings: Line, key: Key) -> Measurements:
        # Drawn in float32 at both grades, so that a seed means the same episode in each.
        draws = jax.random.normal(key, self.noise.shape, jnp.float32)
        return self.exact(readings) + self.noise * draws
