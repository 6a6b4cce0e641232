"""The shapes that a machine file is drawn with."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from magpilot.core import polygons
from magpilot.core.polygons import Points, Polygon
from magpilot.core.settings import Number, Point, Positive, Settings

MAX_POINTS = 5_000
MAX_EXTENT = 30.0  # m. Past it, the file is most likely in centimetres or millimetres.


class Arc(Settings):
    centre: tuple[Number, Number]  # m
    radius: Annotated[Positive, Field(le=MAX_EXTENT)]  # m
    degrees: tuple[Number, Number]  # start and end, anticlockwise from +R

    def angles(self, count: int) -> np.ndarray:
        """Equally spaced, in radians. A full circle does not repeat its start."""
        is_circle = abs(self.degrees[1] - self.degrees[0]) == 360
        return np.radians(np.linspace(*self.degrees, count, endpoint=not is_circle))

    def points(self, angles: np.ndarray) -> Points:
        return np.array(self.centre) + self.radius * np.c_[np.cos(angles), np.sin(angles)]


def _expand_arcs(path: Any) -> Any:
    if not isinstance(path, list):
        return path
    points = []
    for item in path:
        if isinstance(item, dict):
            arc = Arc.model_validate(item)
            step = np.sqrt(8 * 1e-4 / arc.radius)  # Chords stray 0.1 mm from the arc.
            start, end = np.radians(arc.degrees)
            count = min(int(abs(end - start) / step) + 2, MAX_POINTS)
            points += arc.points(np.linspace(start, end, count)).tolist()
        else:
            points.append(item)
    return points


def in_metres(points: list[Point]) -> list[Point]:
    if np.abs(points).max() > MAX_EXTENT:
        raise ValueError(f"reaches past {MAX_EXTENT:g} m. Give lengths in metres.")
    return points


def _simple_polygon(points: list[Point]) -> list[Point]:
    polygon = polygons.without_repeats(np.array(points))
    if len(polygon) < 3 or polygons.crosses_itself(polygon) or abs(polygons.area(polygon)) < 1e-9:
        raise ValueError("crosses itself or encloses nothing. List its points in order round it.")
    return [(r, z) for r, z in polygon.tolist()]


Polyline = Annotated[
    list[Point],
    Field(min_length=2, max_length=MAX_POINTS),
    BeforeValidator(_expand_arcs),
    AfterValidator(in_metres),
]
Outline = Annotated[Polyline, AfterValidator(_simple_polygon)]


class Rectangle(Settings):
    centre: tuple[Positive, Number]  # m
    size: tuple[Positive, Positive]  # m, full width and height

    @model_validator(mode="after")
    def _check_extent(self) -> Self:
        if self.size[0] / 2 > self.centre[0]:
            raise ValueError("reaches past R = 0. Check centre and size, both in metres.")
        in_metres([self.centre, self.size])
        return self

    def corners(self) -> Polygon:
        return corners(self.centre, self.size)


def corners(centre: Any, size: Any) -> Polygon:
    return np.array(centre) + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * np.array(size) / 2
