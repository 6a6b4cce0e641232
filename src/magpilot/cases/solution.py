"""What `solve` returns."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from magpilot.cases.problem import Problem
from magpilot.cases.slices import Slice
from magpilot.cases.stored import stored
from magpilot.core.errors import ConvergenceError, InputError
from magpilot.core.files import replacing, user_path
from magpilot.formats.equilibrium_files import GEQDSK_SUFFIXES, write_equilibria, written_cocos
from magpilot.formats.imas_files import is_imas
from magpilot.plasma.linearisation import LinearModel, linearise

if TYPE_CHECKING:  # They take a second to import, which most solves need not wait for.
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Fit:
    misfit: float  # the root mean square over the sensors in use, in units of their noise
    loop_offset: float  # Wb, by which all the flux loops read above the model
    dead_sensors: list[str]
    rejected_sensors: list[str]


@dataclass(frozen=True)
class Solution:
    """One slice for a static mode, or one for each time of an evolution."""

    problem: Problem = field(repr=False)
    slices: list[Slice]
    time: Float[np.ndarray, " time"] | None = None  # s
    voltages: Float[np.ndarray, "time supply"] | None = None  # V, found for each time onward
    boundary_error: float | None = None  # m, the root mean square from the request
    plasma_current_error: float | None = None  # A, likewise
    fit: Fit | None = None

    @property
    def r(self) -> Float[np.ndarray, " r"]:
        """In m: with `z`, the grid of each slice's flux."""
        return np.asarray(self.problem.operators.r)

    @property
    def z(self) -> Float[np.ndarray, " z"]:
        return np.asarray(self.problem.operators.z)

    @cached_property
    def linear_model(self) -> LinearModel | None:
        """About the first slice. If there is none, the slices are still an answer."""
        try:
            return self.linearise(0)
        except ConvergenceError as error:
            self.problem.progress.warn(f"{self.problem.source}: there is no growth rate. {error}")
            return None

    @property
    def growth_rate(self) -> float:
        """In 1/s, of the first slice."""
        return self.linear_model.growth_rate if self.linear_model else np.nan

    def linearise(self, index: int = 0) -> LinearModel:
        """The state-space model about one of the slices."""
        problem = self.problem
        with problem.grade.precision():
            state = self.slices[index].state(problem.operators)
            return linearise(problem.machine, problem.operators, state, problem.gap_points)

    def rows(self) -> list[dict[str, Any]]:
        """The values of each slice, with any voltages that were found."""
        rows, names = [piece.values() for piece in self.slices], self.problem.machine.supply_names
        for row, volts in zip(rows, [] if self.voltages is None else self.voltages, strict=False):
            row["voltages"] = dict(zip(names, volts.tolist(), strict=True))
        return rows

    def summary(self) -> dict[str, Any]:
        """The values that are not of one slice."""
        errors = {key: getattr(self, key) for key in ("boundary_error", "plasma_current_error")}
        errors = {key: error for key, error in errors.items() if error is not None}
        return errors | (asdict(self.fit) if self.fit else {}) | {"growth_rate": self.growth_rate}

    def to_json(self) -> dict[str, Any]:
        """Whatever is infinite becomes null."""
        rows = [{key: _plain(value) for key, value in row.items()} for row in self.rows()]
        result = rows[0]
        if self.time is not None:
            result = {"time": self.time.tolist()} | {key: [r[key] for r in rows] for key in result}
        return result | {key: _plain(value) for key, value in self.summary().items()}

    def to_dataset(self) -> "xr.Dataset":
        from magpilot.cases.dataset import dataset

        return dataset(self)

    def save(self, path: str | Path, cocos: int | None = None) -> None:
        """In the format that its name shows: see docs/solve.md. It replaces any file there."""
        path = user_path(path)
        if not is_exchanged(path, cocos):
            with replacing(path) as partial:
                return self.to_dataset().to_netcdf(partial, engine="scipy")
        count = len(self.slices)
        chosen = range(count) if is_imas(path) else [count - 1]
        write_equilibria(path, [stored(self, index) for index in chosen], cocos)

    def plot(self) -> "Figure":
        from magpilot.cases.plot import plot

        return plot(self)


def is_exchanged(path: Path, cocos: int | None) -> bool:
    """Whether this name is that of G-EQDSK or IMAS, rather than of our own netCDF."""
    if path.name.lower().endswith((*GEQDSK_SUFFIXES, ".json", ".imas.nc")):
        return bool(written_cocos(path, cocos))
    if cocos is not None:
        raise InputError(path, "cocos", "is for G-EQDSK and IMAS. Leave it out.")
    return False


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | float):
        return np.where(np.isfinite(value), value, np.array(None)).tolist()
    return value
