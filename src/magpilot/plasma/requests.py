"""The reference generator: what the snapshots ask of the plasma at each time."""

from typing import Annotated, Any

import equinox as eqx
import numpy as np
import scipy
from jaxtyping import Array, Float
from pydantic import Field

from magpilot.core import polygons
from magpilot.core.errors import InputError
from magpilot.core.settings import NonNegative, NonZero, Settings, Table, validate
from magpilot.plasma.shapes import BOUNDARY_POINTS, MAX_SNAPSHOTS, Snapshot, Snapshots, resample
from magpilot.plasma.target import Target


class Request(eqx.Module):
    plasma_current: Float[Array, ""]  # A
    target: Target
    # Of the whole curve: the 32 points miss its extremes, an X-point most of all.
    extent: Float[Array, " 2"]  # m, its width and height

    def boundary_misses(self, boundaries: Float[np.ndarray, "time point 2"]) -> np.ndarray:
        """For stacked requests: the boundary error at each time, in m."""
        return np.array([*map(polygons.rms_distance, boundaries, np.asarray(self.target.boundary))])


class _Waveform(Settings):
    current: Annotated[
        list[tuple[NonNegative, NonZero]], Field(min_length=1, max_length=MAX_SNAPSHOTS)
    ]
    snapshots: Snapshots


def interpolate(times: np.ndarray, known_times: np.ndarray, values: Any) -> Any:
    """Linearly along the first axis, holding both ends."""
    values = np.asarray(values, float)
    if len(values) == 1:
        return np.repeat(values, len(times), axis=0)
    line = scipy.interpolate.make_interp_spline(known_times, values, k=1)
    return line(np.clip(times, known_times[0], known_times[-1]))


def with_current(table: Table, source: object) -> Table:
    """A waveform under `current` sets that of every snapshot, and adds one at each of its times."""
    if "current" not in table:
        return table
    table = dict(table)
    rows = table.get("snapshots")
    if isinstance(rows, list):
        rows = [row | {"current": 1.0} if isinstance(row, dict) else row for row in rows]
    given = validate(_Waveform, {"current": table.pop("current"), "snapshots": rows}, source)
    (times, amperes), snapshots = np.transpose(given.current), given.snapshots
    if (np.diff(times) <= 0).any():
        raise InputError(source, "current", "list it by rising time.")
    own = {snapshot.time: snapshot.model_dump(exclude_none=True) for snapshot in snapshots}
    every, known = np.union1d(times, [*own]), np.array([*own])
    curves = [resample(snapshot.curve(), 8 * BOUNDARY_POINTS) for snapshot in snapshots]
    targets, table["snapshots"] = requests_at(snapshots, every).target, []
    for index, time in enumerate(every.tolist()):
        between = {
            "boundary": interpolate(every[[index]], known, curves)[0].round(5).tolist(),
            "x_points": targets.x_points[index][targets.has_x_points[index]].tolist(),
        }
        shape = own.get(np.clip(time, known[0], known[-1]), between)
        table["snapshots"].append(
            shape | {"time": time, "current": np.interp(time, times, amperes)}
        )
    return table


def gaps_at(
    snapshots: list[Snapshot], times: Float[np.ndarray, " time"], points: polygons.Points
) -> Float[np.ndarray, "time point"]:
    """From each of the points to the requested boundary."""
    known = np.array([snapshot.time for snapshot in snapshots])
    curves = [resample(snapshot.curve(), 8 * BOUNDARY_POINTS) for snapshot in snapshots]
    return np.array([polygons.distance(c, points) for c in interpolate(times, known, curves)])


def requests_at(snapshots: list[Snapshot], times: Float[np.ndarray, " time"]) -> Request:
    """Stacked along time."""
    known = np.array([snapshot.time for snapshot in snapshots])
    curves = [snapshot.curve() for snapshot in snapshots]
    x_points, has_x_points = map(
        np.array, zip(*(s.x_point_slots() for s in snapshots), strict=True)
    )
    target = Target(
        boundary=interpolate(times, known, [resample(curve, BOUNDARY_POINTS) for curve in curves]),
        x_points=interpolate(times, known, x_points),
        # Only where the snapshots on both sides have one.
        has_x_points=interpolate(times, known, has_x_points) > 1 - 1e-9,
    )
    return Request(
        plasma_current=interpolate(times, known, [snapshot.current for snapshot in snapshots]),
        target=target,
        extent=interpolate(times, known, [np.ptp(curve, axis=0) for curve in curves]),
    )
