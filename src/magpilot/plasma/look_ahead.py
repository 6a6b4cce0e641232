"""Better voltages for a whole trajectory, from the linear models of its steps.

A step that serves only its own request starts too late when the supplies are at their limits,
and is abrupt elsewhere. One quadratic programme over a window of steps finds the misses to aim for.
"""

import daqp
import jax
import numpy as np
from jaxtyping import Float

from magpilot.machine.operators import Operators
from magpilot.plasma.freedom import Freedom
from magpilot.plasma.inverse_step import StepModel

_UNKNOWNS = 500  # in a window, about


class LookAhead:
    """Add the steps in order. Only a window of them is kept, whose first half is then settled."""

    def __init__(self, operators: Operators, step: float, freedom: Freedom) -> None:
        self._operators, self._step, self._freedom = operators, step, freedom
        self._length = int(np.clip(_UNKNOWNS // len(freedom.voltage_cost), 10, 60))
        self._window: list[StepModel] = []
        self._aims: list[np.ndarray] = []
        self._linked = np.zeros(len(operators.resistance) + 1)  # Wb, changed by the settled steps

    def add(self, model: StepModel) -> None:
        if len(self._window) == self._length:
            self._settle(self._length // 2)
        self._window.append(jax.device_get(model))

    def finish(self) -> Float[np.ndarray, "step miss"]:
        self._settle(len(self._window))
        return np.array(self._aims)

    def _settle(self, count: int) -> None:
        free, steps = self._freedom, len(self._window)
        misses, coil_currents, linked = self._responses()
        rows, limited = np.concatenate(misses), np.concatenate(coil_currents * free.pull[:, None])
        inputs = [np.pad(model.voltages * free.voltage_cost, (0, 2)) for model in self._window]
        present = np.append(inputs, limited[:, 0])
        most = np.tile(np.append(free.voltage_limits * free.voltage_cost, 2 * [np.inf]), steps)
        lower = np.append(-most, np.tile(free.lower * free.pull, steps)) - present
        upper = np.append(most, np.tile(free.upper * free.pull, steps)) - present
        unit = free.voltage_cost.max()  # The solver's tolerances are absolute.
        gram = rows.T @ rows[:, 1:]
        arrays = gram[1:], gram[0] / unit, limited[:, 1:].copy(), upper / unit, lower / unit
        change, _, status, _ = daqp.solve(*arrays)
        choice = np.append(1, unit * change * (status > 0))
        self._aims += list(misses[:count, :-2] @ choice)
        self._linked, self._window = linked[count - 1] @ choice, self._window[count:]

    def _responses(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """For each step: its misses, coil currents and change of linked flux.

        The first column is for the present voltages, and the rest are per unit of each input.
        """
        operators, costs = self._operators, self._freedom.voltage_cost
        iron, inputs = operators.iron, len(costs) + 2
        inductance = np.pad(operators.inductance, (0, 1))
        wiring = self._step * np.pad(operators.wiring, ((0, 1), (0, 0))) / costs
        flux = np.pad(self._linked[:, None], ((0, 0), (0, inputs * len(self._window))))
        misses, coil_currents, linked = [], [], []
        for index, model in enumerate(self._window):
            columns = slice(1 + index * inputs, 1 + (index + 1) * inputs)
            inductance[-1] = inductance[:, -1] = model.plasma_inductance
            resistance = np.append(operators.resistance, model.plasma_resistance)
            system, shifted = inductance + self._step * np.diag(resistance), np.zeros_like(flux)
            system[iron] = np.eye(len(system))[iron] - model.iron_slope @ inductance[iron]
            shifted[:, columns][:, -2:], flux[:, columns][:, :-2] = model.shift_flux, wiring
            drive = flux - shifted
            drive[iron] = model.iron_slope @ shifted[iron]
            currents = np.linalg.solve(system, drive)
            flux = inductance @ currents + shifted
            rows = np.asarray(model.by_current) @ currents
            rows[:-2, 0] += model.misses
            rows[:, columns] += model.by_input
            currents[operators.coils, 0] += model.coil_currents
            misses.append(rows)
            coil_currents.append(currents[operators.coils])
            linked.append(flux.copy())
        return np.array(misses), np.array(coil_currents), linked
