"""Snapshots that the machine can really make, between the user's own."""

from typing import Any

import numpy as np

from magpilot.core import polygons, trees
from magpilot.core.progress import Progress
from magpilot.machine.description import Machine
from magpilot.plasma.requests import Request, interpolate, requests_at
from magpilot.plasma.shapes import BOUNDARY_POINTS, MAX_SNAPSHOTS, Snapshot, resample
from magpilot.plasma.target import Target
from magpilot.tasks.tokamak.plan import PLAN_STEP, Plan, make_plan, plan_times
from magpilot.tasks.tokamak.settings import TokamakSettings

_MOST_ADDED = 15  # between two of the user's snapshots
_TOLERANCE = 1e-4  # of the machine's size, for the straight lines between those added


def solved_snapshots(
    settings: TokamakSettings, machine: Machine, source: object, progress: Progress
) -> list[Snapshot]:
    """Keep the user's snapshots, and add the nearest plasmas to the straight line between them."""
    times, given = plan_times(settings), settings.snapshots
    plan = make_plan(settings, machine, _fading_x_points(given, times), source, progress)
    outlines = np.array([resample(outline, BOUNDARY_POINTS) for outline in plan.boundary])
    requests = requests_at(given, times)

    path = given[:1]
    for last in given[1:]:
        ends = requests_at([path[-1], last], np.array([path[-1].time, last.time])).target.boundary
        between = np.flatnonzero(
            (times > path[-1].time + PLAN_STEP / 2) & (times < last.time - PLAN_STEP / 2)
        )
        line_times = np.r_[path[-1].time, times[between], last.time]
        line = np.concatenate([ends[:1], outlines[between], ends[1:]])
        most = min(_MOST_ADDED, MAX_SNAPSHOTS // len(given) - 1)
        for index in between[_corners(line_times, line, most, _TOLERANCE * machine.size) - 1]:
            path.append(_snapshot(plan, index, trees.take(requests, index), outlines[index]))
        path.append(last)
    return path


def _fading_x_points(snapshots: list[Snapshot], times: np.ndarray) -> Request:
    """Ask for each X-point more and more as its snapshot nears, so that the coils need not jump."""
    request, known = requests_at(snapshots, times), np.array([s.time for s in snapshots])
    slots, is_asked = map(np.array, zip(*(s.x_point_slots() for s in snapshots), strict=True))
    shares = interpolate(times, known, is_asked)
    weighted = interpolate(times, known, slots * is_asked[..., None])
    x_points: Any = np.where(
        shares[..., None] > 0,
        weighted / np.maximum(shares, 1e-12)[..., None],
        request.target.x_points,
    )
    target = Target(request.target.boundary, x_points, shares**8)
    return Request(request.plasma_current, target, request.extent)


def _corners(times: np.ndarray, outlines: np.ndarray, most: int, tolerance: float) -> np.ndarray:
    """The inner outlines that straight lines most need to pass through, to follow them all."""
    kept = [0, len(times) - 1]
    for _ in range(most):
        straight = interpolate(times, times[kept], outlines[kept])
        errors = np.array(list(map(polygons.distance, straight, outlines))) ** 2
        if errors.mean(axis=1).max() < tolerance**2:
            break
        kept = sorted([*kept, int(errors.mean(axis=1).argmax())])
    return np.array(kept[1:-1], int)


def _snapshot(plan: Plan, index: int, request: Request, outline: np.ndarray) -> Snapshot:
    """It has the active X-point, and any other that the user's snapshots ask for."""
    is_active = (plan.x_points[index] == plan.boundary[index, 0]).all(axis=1) & ~plan.limited[index]
    is_active &= (plan.x_points[index, :, 1] > plan.centroid[index, 1]) == [False, True]
    x_points = np.where(is_active[:, None], plan.x_points[index], request.target.x_points)
    return Snapshot(
        time=round(plan.time[index], 6),
        current=round(float(request.plasma_current), 1),
        boundary=outline.round(4).tolist(),
        x_points=x_points[is_active | request.target.has_x_points].round(4).tolist(),
    )
