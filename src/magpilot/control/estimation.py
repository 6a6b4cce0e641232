"""Linear estimates of the plasma from the magnetic sensors and the coil currents."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.constants import mu_0

from magpilot.control.signals import Layout
from magpilot.core import polygons
from magpilot.core.polygons import Polygon
from magpilot.machine.description import Machine
from magpilot.machine.grid import node_positions
from magpilot.machine.operators import Operators

_DEGREE = 5


def typical_sizes(machine: Machine, current: float) -> tuple[float, float]:
    """The plasma's field at the wall, in T, and its flux, in Wb."""
    radius = machine.wall_polygon[:, 0].mean()
    return mu_0 * current / (np.pi * machine.size), mu_0 * current * radius


@dataclass(frozen=True)
class Prior:
    """The causes of a change in the readings: smooth patterns of cell current, then each source.

    They are taken as independent and Gaussian.
    """

    cells: Float[np.ndarray, "pattern cell"]  # A
    sizes: Float[np.ndarray, " source"]
    trust: Float[np.ndarray, " reading"]  # each one's error
    readings: Float[np.ndarray, "cause reading"]  # over that

    @classmethod
    def near(
        cls, machine: Machine, operators: Operators, outline: Polygon, current: float
    ) -> "Prior":
        layout, (field, flux) = Layout.of(machine), typical_sizes(machine, current)
        nodes = node_positions(np.asarray(operators.r, float), np.asarray(operators.z, float))
        x, y = ((nodes - polygons.centroid(outline)) / (np.ptp(outline, axis=0) / 2)).T
        bump = np.maximum(-polygons.distance_outside(outline, nodes), 0) ** 0.5
        bump *= 0.2 * current / bump.sum()
        cells = np.array([bump * x**i * y**j for i in range(_DEGREE) for j in range(_DEGREE - i)])
        # Each other source may move the flux by a tenth of the plasma's; an eddy current, by less.
        sizes = 0.1 * flux / np.abs(np.asarray(operators.source_flux, float)).max(axis=1)
        sizes[operators.passives] /= 10
        ranges = np.ptp(machine.current_limits, axis=0)
        sizes[operators.coils] = 0.1 * ranges

        by_cells = np.c_[
            cells @ np.asarray(operators.cell_sensors).T, np.zeros((len(cells), len(ranges)))
        ]
        by_sources = np.c_[operators.source_sensors, np.eye(len(sizes), len(ranges))]
        trust = layout.spread(probes=1e-3 * field, loops=2e-4 * flux, coil_currents=5e-3 * ranges)
        trust = trust[: layout.coil_currents.stop]
        return cls(cells, sizes, trust, np.r_[by_cells, sizes[:, None] * by_sources] / trust)


@dataclass(frozen=True)
class Estimator:
    """The likeliest changes of current behind a change in the measurements."""

    cell_currents: Float[np.ndarray, "cell measurement"]
    sources: Float[np.ndarray, "source measurement"]

    @classmethod
    def near(
        cls, machine: Machine, operators: Operators, outline: Polygon, current: float
    ) -> "Estimator":
        """For a plasma of about this outline and current. Rates are not used."""
        prior = Prior.near(machine, operators, outline, current)
        seen, count = prior.readings, len(prior.cells)
        causes = np.linalg.solve(seen @ seen.T + np.eye(len(seen)), seen / prior.trust)
        causes = np.pad(causes, ((0, 0), (0, Layout.of(machine).size - len(prior.trust))))
        return cls(prior.cells.T @ causes[:count], prior.sizes[:, None] * causes[count:])

    @property
    def plasma_current(self) -> Float[np.ndarray, " measurement"]:
        return self.cell_currents.sum(axis=0)
