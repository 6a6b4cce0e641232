"""The `[any_shape]` table: the ranges from which scenarios are drawn."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from magpilot.core import polygons
from magpilot.core.polygons import Polygon
from magpilot.core.settings import NonNegative, NonZero, Number, Positive, Range, Settings
from magpilot.plasma.shapes import Miller, Shape

_WAIST = 0.54  # of a diverted shape's height, from its X-point to where it is widest
_OUTER_FULLNESS, _INNER_FULLNESS = 0.7, 0.42  # of its sides, from there to the X-point


class Diverted(Settings):
    share: Annotated[NonNegative, Field(le=1)] = 0.5
    major_radius: Range[Positive]  # m
    x_point_r: Range[Positive]  # m
    x_point_z: Range[Number]


class AnyShapeSettings(Settings):
    scenarios: Annotated[int, Field(ge=1, le=1000)] = 64  # to train on
    current: Range[NonZero]  # A
    ramp: NonNegative = 0.0  # A/s, at most
    minor_radius: Range[Positive]  # m
    elongation: Range[Positive]
    triangularity: Range[Annotated[Number, Field(gt=-1, lt=1)]] = (0.0, 0.0)
    height: Range[Number] = (0.0, 0.0)  # m, of a limited plasma's centre
    coil_currents: dict[str, Range[Number]] = Field(default_factory=dict)  # A, at the start
    diverted: Diverted | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.current[0] * self.current[1] < 0:
            raise ValueError("current: give both ends the same sign.")
        return self

    def shape(self, random: np.random.Generator, wall: Polygon) -> Shape:
        """It may leave the wall, and the coils may be unable to make it."""
        names = "minor_radius", "elongation", "triangularity"
        sizes = {name: random.uniform(*getattr(self, name)) for name in names}
        if self.diverted and random.uniform() < self.diverted.share:
            ranges = self.diverted.major_radius, self.diverted.x_point_r, self.diverted.x_point_z
            radius, *x_point = (random.uniform(*ends) for ends in ranges)
            return _diverted(Miller(centre=(radius, 0), **sizes), np.array(x_point), wall)
        centre = polygons.centroid(wall)[0], random.uniform(*self.height)
        points, inward = Miller(centre=centre, **sizes).points(), np.array([[-1.0, 0.0]])
        gap = min(polygons.reach(wall, point, inward)[0] for point in points)
        return Shape(boundary=(points + inward * min(gap, points[:, 0].min())).tolist())

    def spans(self, boundary: Polygon) -> bool:
        """Whether this one is within the ranges of size."""
        width, height = np.ptp(boundary, axis=0)
        sizes = (width / 2, self.minor_radius), (height / width, self.elongation)
        # A range that is one value still needs room.
        return all(
            abs(size - np.mean(ends)) <= max(np.ptp(ends) / 2, 0.02 * size) for size, ends in sizes
        )


def _diverted(miller: Miller, x_point: np.ndarray, wall: Polygon) -> Shape:
    """Miller's shape on the far side, and two parabolas that meet at the X-point."""
    away = np.sign(polygons.centroid(wall)[1] - x_point[1]) or 1.0
    waist = x_point[1] + away * _WAIST * 2 * miller.elongation * miller.minor_radius
    points = miller.points()
    far = points[: len(points) // 2 + 1 : 2] * [1, away * 2 * (1 - _WAIST)] + [0, waist]
    along, sides = np.linspace(0, 1, 16)[1:-1, None], []
    for end, fullness in ((far[-1], _INNER_FULLNESS), (far[0], _OUTER_FULLNESS)):
        control = end + np.array([0, fullness * (x_point[1] - waist)])
        sides.append(
            (1 - along) ** 2 * end + 2 * along * (1 - along) * control + along**2 * x_point
        )
    boundary = np.vstack([far, sides[0], x_point, sides[1][::-1]])
    return Shape(boundary=boundary.tolist(), x_points=[x_point.tolist()])
