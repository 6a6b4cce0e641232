"""Requested shapes: as users write them, and as the solver takes them."""

import itertools
from typing import Annotated, Self

import jax.numpy as jnp
import numpy as np
import scipy
from pydantic import AfterValidator, Field, model_validator

from magpilot.core import polygons
from magpilot.core.errors import InputError
from magpilot.core.polygons import Points, Polygon
from magpilot.core.settings import NonNegative, NonZero, Number, Point, Positive, Settings
from magpilot.machine.description import Machine
from magpilot.machine.geometry import Outline
from magpilot.plasma.target import Target

# A shape that is meant to touch the wall may cross it by this much, in m.
WALL_ALLOWANCE = 0.005

BOUNDARY_POINTS = 32  # at which a request is judged
MAX_SNAPSHOTS = 1_000

_DENSE = 2048


class Miller(Settings):
    """R = R0 + a cos(t + arcsin(triangularity) sin t), and Z = Z0 + elongation a sin t."""

    centre: Point  # m
    minor_radius: Positive  # m
    elongation: Positive = 1.0
    triangularity: Annotated[Number, Field(gt=-1, lt=1)] = 0.0

    def points(self) -> Polygon:
        angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
        r = np.cos(angles + np.arcsin(self.triangularity) * np.sin(angles))
        return self.centre + self.minor_radius * np.c_[r, self.elongation * np.sin(angles)]


class Shape(Settings):
    boundary: Outline | None = None
    miller: Miller | None = None
    x_points: Annotated[list[Point], Field(max_length=2)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.boundary is None) == (self.miller is None):
            raise ValueError("give either boundary or miller.")
        if self.x_point_slots()[1].sum() < len(self.x_points):
            raise ValueError("x_points: give at most one below the plasma's centre and one above.")
        return self

    def points(self) -> Polygon:
        """As given, but anticlockwise."""
        points = self.miller.points() if self.miller else np.array(self.boundary)
        return points if polygons.area(points) > 0 else points[::-1]

    def x_point_slots(self) -> tuple[Points, np.ndarray]:
        """The lower and the upper X-point, and whether each is requested."""
        centre = polygons.centroid(self.points())
        slots, requested = np.array([centre, centre]), np.zeros(2, bool)
        for point in self.x_points:
            slot = int(point[1] > centre[1])
            slots[slot], requested[slot] = point, True
        return slots, requested

    def curve(self) -> Polygon:
        """A dense, smooth curve through the points, with a corner at each X-point on it."""
        points = self.points()
        for x_point in np.reshape(self.x_points, (-1, 2)):
            points = _with_vertex(points, x_point)
        at_x_point = np.linalg.norm(points[:, None] - np.reshape(self.x_points, (-1, 2)), axis=2)
        return _smooth(points, _is_sharp(points) | (at_x_point == 0).any(axis=1))

    def target(self, count: int) -> Target:
        arrays = (resample(self.curve(), count), *self.x_point_slots())
        return Target(*map(jnp.asarray, arrays))

    def check_inside(self, machine: Machine, source: object, field: str) -> None:
        key = "miller" if self.miller else "boundary"
        for name, points in ((key, self.points()), ("x_points", np.array(self.x_points))):
            if len(points) and (problem := outside_wall(machine, points)):
                remedy = "Move or shrink the shape; lengths are in metres."
                raise InputError(source, f"{field}.{name}", f"{problem}. {remedy}")


class Snapshot(Shape):
    time: NonNegative  # s
    current: NonZero  # A


def _in_order(snapshots: list[Snapshot]) -> list[Snapshot]:
    for index, (before, after) in enumerate(itertools.pairwise(snapshots), start=1):
        if after.time <= before.time:
            raise ValueError(f"snapshots[{index}].time is not later. List them by rising time.")
        if after.current * before.current < 0:
            raise ValueError(f"snapshots[{index}].current has the other sign. Give all the same.")
    return snapshots


Snapshots = Annotated[
    list[Snapshot], Field(min_length=1, max_length=MAX_SNAPSHOTS), AfterValidator(_in_order)
]


def check_inside(snapshots: list[Snapshot], machine: Machine, source: object) -> None:
    for index, snapshot in enumerate(snapshots):
        snapshot.check_inside(machine, source, f"snapshots[{index}]")


def outside_wall(machine: Machine, points: Points) -> str | None:
    """Name the point farthest outside the wall, if any is."""
    outside = polygons.distance_outside(machine.wall_polygon, points)
    if outside.max() <= WALL_ALLOWANCE:
        return None
    r, z = points[outside.argmax()]
    return f"({r:.3f}, {z:.3f}) is {100 * outside.max():.1f} cm outside the wall of {machine.name}"


def resample(curve: Polygon, count: int) -> Polygon:
    """Points equally spaced in arc length along an anticlockwise curve, from its outer midplane."""
    height = curve[:, 1] - polygons.centroid(curve)[1]
    rises = (height <= 0) & (np.roll(height, -1) > 0)
    curve = np.roll(curve, -np.where(rises, curve[:, 0], -np.inf).argmax(), axis=0)
    below, above = curve[:2]
    start = below + (above - below) * (polygons.centroid(curve)[1] - below[1]) / (above - below)[1]
    return polygons.along_path(
        np.vstack([start, curve[1:], below, start]), np.arange(count) / count
    )


def _with_vertex(points: Polygon, x_point: np.ndarray) -> Polygon:
    """Put an X-point in the polygon, unless it is a secondary one that lies away from it."""
    gaps = np.linalg.norm(points - x_point, axis=1)
    lengths = np.linalg.norm(polygons.edges(points), axis=1)
    detours = gaps + np.roll(gaps, -1) - lengths
    edge = (detours / lengths).argmin()
    if gaps.min() < 0.1 * np.median(lengths):
        return np.where((gaps == gaps.min())[:, None], x_point, points)
    is_on_boundary = detours[edge] < 0.7 * lengths[edge]  # A right-angled corner gives 0.41.
    return np.insert(points, edge + 1, x_point, axis=0) if is_on_boundary else points


def _is_sharp(points: Polygon) -> np.ndarray:
    after = polygons.edges(points)
    before = np.roll(after, 1, axis=0)
    turns = np.abs(np.arctan2(polygons.cross(before, after), (before * after).sum(axis=1)))
    return (turns > np.radians(35)) & (turns > 1.5 * (np.roll(turns, 1) + np.roll(turns, -1)))


def _smooth(points: Polygon, is_corner: np.ndarray) -> Polygon:
    first = int(is_corner.argmax())
    path = points[np.arange(first, first + len(points) + 1) % len(points)]
    breaks = np.unique(np.r_[0, np.flatnonzero(np.roll(is_corner, -first)), len(points)])
    lengths = np.r_[0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))]
    ends = "not-a-knot" if is_corner.any() else "periodic"
    pieces = []
    for start, stop in itertools.pairwise(breaks):
        spline = scipy.interpolate.CubicSpline(
            lengths[start : stop + 1], path[start : stop + 1], bc_type=ends
        )
        count = int(np.ceil(_DENSE * (lengths[stop] - lengths[start]) / lengths[-1]))
        pieces.append(spline(np.linspace(lengths[start], lengths[stop], count, endpoint=False)))
    return np.concatenate(pieces)
