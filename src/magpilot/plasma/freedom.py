"""What an inverse solve may do with the coils and the supplies, and what that costs it."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np

from magpilot.machine.description import Machine

# Each is the boundary error, over the machine's size, that costs as much as:
_CURRENT_COST = 3e-3  # a coil's whole range of current
_VOLTAGE_COST = 3e-4  # a supply's whole voltage
_TYPICAL_RAMP = 0.1  # s


class Freedom(eqx.Module):
    """A coil is held by making its bounds equal. Without a limit, a bound is infinite."""

    lower: Any  # A, for each coil
    upper: Any
    rest: Any  # A: the currents are drawn towards these
    pull: Any  # m/A: the boundary error that costs as much as an ampere away from rest
    voltage_limits: Any  # V, for each supply
    voltage_cost: Any  # m/V

    @classmethod
    def of(cls, machine: Machine, plasma_current: float, margin: float, thrift: float) -> "Freedom":
        """Use this share of the limits. `thrift` scales the costs of current and voltage."""
        # A coil with no limits is costed as if it could carry the plasma's current, either way.
        turns, ranges = machine.turns, np.ptp(machine.current_limits, axis=0)
        ranges = np.where(np.isfinite(ranges), ranges, 4 * abs(plasma_current) / turns)
        ramps = 4e-6 * machine.size * turns**2 * ranges / _TYPICAL_RAMP
        limits = machine.voltage_limits
        voltages = np.where(np.isfinite(limits), limits, (machine.wiring.T != 0) @ ramps)
        lower, upper = machine.operating_limits(margin)
        return cls(
            lower=lower,
            upper=upper,
            rest=np.zeros_like(lower),
            pull=thrift * _CURRENT_COST * machine.size / ranges,
            voltage_limits=margin * limits,
            voltage_cost=thrift * _VOLTAGE_COST * machine.size / voltages,
        )

    def holding(self, currents: np.ndarray, is_held: np.ndarray) -> "Freedom":
        lower, upper = np.where(is_held, currents, np.array([self.lower, self.upper]))
        return replace(self, lower=lower, upper=upper)

    def including(self, held: "Freedom") -> "Freedom":
        """With bounds wide enough for these too."""
        lower, upper = np.minimum(self.lower, held.lower), np.maximum(self.upper, held.upper)
        return replace(self, lower=lower, upper=upper)
