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
    taps: Float[Array, "age reading"]
    rate_taps: Float[Array, "age 1"]  # 1/s
    noise: Measurements

    @classmethod
    def build(cls, layout: Layout, settings: SensorSettings, time_step: float) -> "Sensors":
        delays = layout.spread(probes=settings.delay, loops=settings.delay) / time_step
        # A difference of two steps is half a step late already.
        late = delay_taps(np.array([max(settings.delay / time_step - 0.5, 0)]))
        taps = delay_taps(delays[: layout.coil_currents.stop], least=len(late) + 1)
        rate_taps = np.diff(np.pad(late, ((1, len(taps) - len(late)), (0, 0))), axis=0) / time_step
        noise = layout.spread(**settings.noise.model_dump())
        return cls(layout, *map(jnp.asarray, (taps, rate_taps, noise)))

    def exact(self, readings: Line) -> Measurements:
        layout = self.layout
        rates = tap(self.rate_taps, readings - readings[0])  # Differences round less.
        probe_rates = rates[np.asarray(layout.differentiated)]
        return jnp.concatenate([tap(self.taps, readings), probe_rates, -rates[layout.loops][:1]])

    def measure(self, readings: Line, key: Key) -> Measurements:
        # Drawn in float32 at both grades, so that a seed means the same episode in each.
        draws = jax.random.normal(key, self.noise.shape, jnp.float32)
        return self.exact(readings) + self.noise * draws
