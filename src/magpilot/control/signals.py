"""What goes into a controller: measurements, and the reference that they are compared with."""

from dataclasses import dataclass

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from magpilot.machine.description import Machine
from magpilot.plasma.circuits import Voltages

Measurements = Float[Array, " measurement"]


class Reference(eqx.Module):
    """What is known before the shot about one step of it."""

    time: Float[Array, ""]  # s
    measurements: Measurements  # those of the planned plasma, without noise
    voltages: Voltages  # feed-forward, already advanced by each supply's delay
    features: Float[Array, " feature"]  # of the request and its rate of change, of order 1


@dataclass(frozen=True)
class Layout:
    """The order of the measurements. Each property is the slice that one kind takes."""

    probe_count: int
    loop_count: int
    coil_count: int

    @classmethod
    def of(cls, machine: Machine) -> "Layout":
        return cls(len(machine.probe_table), len(machine.loop_positions), len(machine.coils))

    @property
    def differentiated(self) -> np.ndarray:
        """Half of the probes. Where they come in pairs: one of each, in alternate directions."""
        return np.flatnonzero(np.isin(np.arange(self.probe_count) % 4, (0, 3)))

    @property
    def probes(self) -> slice:
        return slice(0, self.probe_count)

    @property
    def loops(self) -> slice:
        return slice(self.probe_count, self.probe_count + self.loop_count)

    @property
    def coil_currents(self) -> slice:
        return slice(self.loops.stop, self.loops.stop + self.coil_count)

    @property
    def probe_rates(self) -> slice:
        return slice(self.coil_currents.stop, self.coil_currents.stop + len(self.differentiated))

    @property
    def loop_voltage(self) -> slice:
        return slice(self.probe_rates.stop, self.probe_rates.stop + min(self.loop_count, 1))

    @property
    def size(self) -> int:
        return self.loop_voltage.stop

    def spread(self, **by_kind: float | np.ndarray) -> Float[np.ndarray, " measurement"]:
        """One value for each measurement, from values named by kind. The rest are zero."""
        values = np.zeros(self.size)
        for kind, value in by_kind.items():
            values[getattr(self, kind)] = value
        return values


def measurement_names(machine: Machine) -> list[str]:
    """With their units, in order."""
    layout, sensors = Layout.of(machine), machine.sensor_names
    return [
        *(f"{name} [T]" for name in sensors[layout.probes]),
        *(f"{name} [Wb]" for name in sensors[layout.loops]),
        *(f"{name} current [A]" for name in machine.coil_names),
        *(f"{sensors[index]} rate [T/s]" for index in layout.differentiated),
        *(f"{name} voltage [V]" for name in sensors[layout.loops][:1]),
    ]
