"""The machine file: geometry, materials and limits, validated. See docs/machine-file.md."""

from importlib import resources
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from magpilot.core import polygons
from magpilot.core.errors import InputError, unknown
from magpilot.core.files import user_path
from magpilot.core.polygons import Points, Polygon
from magpilot.core.settings import (
    FileSettings,
    NonNegative,
    NonZero,
    Number,
    Point,
    Positive,
    Settings,
    read_toml,
    validate,
)

MAX_COILS = 100
MAX_PARTS = 1_000
MAX_POINTS = 5_000
MAX_SENSORS = 2_000
MAX_EXTENT = 30.0  # m. Past it, the file is most likely in centimetres or millimetres.

_BUILT_IN = Path(str(resources.files("magpilot.machine")))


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


def _in_metres(points: list[Point]) -> list[Point]:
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
    AfterValidator(_in_metres),
]
Outline = Annotated[Polyline, AfterValidator(_simple_polygon)]


class Part(Settings):
    """Something whose values may be marked as assumed rather than published."""

    assumed: list[str] = Field(default_factory=list)
    shapes: ClassVar[tuple[str, ...]] = ()  # Keys of which exactly one must be given.

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        for key in self.assumed:
            if key not in type(self).model_fields:
                raise ValueError("assumed: " + unknown("key", key, type(self).model_fields))
        if self.shapes and sum(getattr(self, key) is not None for key in self.shapes) != 1:
            raise ValueError(f"give exactly one of: {', '.join(self.shapes)}.")
        return self


class Rectangle(Settings):
    centre: tuple[Positive, Number]  # m
    size: tuple[Positive, Positive]  # m, full width and height

    @model_validator(mode="after")
    def _check_extent(self) -> Self:
        if self.size[0] / 2 > self.centre[0]:
            raise ValueError("reaches past R = 0. Check centre and size, both in metres.")
        _in_metres([self.centre, self.size])
        return self

    def corners(self) -> Polygon:
        signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        return np.array(self.centre) + signs * np.array(self.size) / 2


class Winding(Rectangle):
    turns: NonZero  # Negative if wound in the opposite sense.


class Coil(Part):
    """Windings in series, on a supply of their own."""

    name: str
    windings: Annotated[list[Winding], Field(min_length=1, max_length=MAX_PARTS)]
    resistance: NonNegative  # ohm
    current_limits: tuple[Number, Number]  # A per turn
    voltage_limit: Positive  # V
    delay: Annotated[NonNegative, Field(le=0.1)] = 0.0  # s, from request to terminals

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.current_limits[0] >= self.current_limits[1]:
            raise ValueError("current_limits: write [lowest, highest].")
        return self


class Passive(Part):
    """A toroidally continuous conductor: solid, or a thin shell."""

    shapes = ("rectangle", "outline", "shell")
    name: str
    resistivity: Positive  # ohm m
    rectangle: Rectangle | None = None
    outline: Outline | None = None
    shell: Polyline | None = None  # mid-surface
    thickness: Annotated[Number, Field(ge=1e-4)] | None = None  # m, of a shell
    element_size: Annotated[Number, Field(ge=1e-3)] | None = None  # m

    @model_validator(mode="after")
    def _check_thickness(self) -> Self:
        if (self.shell is None) != (self.thickness is None):
            raise ValueError("give a thickness for a shell, and for nothing else.")
        return self


class Iron(Part):
    outlines: Annotated[list[Outline], Field(min_length=1, max_length=50)]
    # B in T against H in A/m. Past its end, B grows as in vacuum.
    bh_curve: Annotated[list[tuple[Positive, Positive]], Field(min_length=2, max_length=MAX_POINTS)]
    plasma_current: Positive  # A, the greatest that the reduced model is fitted for

    @model_validator(mode="after")
    def _check_curve(self) -> Self:
        if (np.diff(self.bh_curve, axis=0) <= 0).any():
            raise ValueError("bh_curve: B and H must both rise from each point to the next.")
        return self


class SensorRow(Part):
    """Equally spaced positions on an arc or a straight line, or one position."""

    shapes = ("arc", "line", "at")
    name: str
    arc: Arc | None = None
    line: tuple[Point, Point] | None = None
    at: Point | None = None
    count: Annotated[int, Field(ge=1, le=MAX_SENSORS)] = 1

    def positions(self) -> Points:
        if self.arc is not None:
            return self.arc.points(self.arc.angles(self.count))
        first, last = np.array(self.line or [self.at, self.at])
        return np.linspace(first, last, self.count)

    def names(self) -> list[str]:
        if self.count == 1:
            return [self.name]
        return [f"{self.name}-{index + 1}" for index in range(self.count)]


class ProbeRow(SensorRow):
    """One probe for each direction, at each position."""

    # Degrees anticlockwise: on an arc from its outward normal, elsewhere from +R.
    directions: Annotated[list[Number], Field(min_length=1, max_length=4)]

    def probes(self) -> np.ndarray:
        """R, Z and the angle in radians from +R of each probe."""
        normals = self.arc.angles(self.count) if self.arc else np.zeros(self.count)
        angles = normals[:, None] + np.radians(self.directions)
        return np.c_[np.repeat(self.positions(), len(self.directions), axis=0), angles.ravel()]

    def names(self) -> list[str]:
        return [f"{name}@{angle:g}" for name in super().names() for angle in self.directions]


class Wall(Part):
    outline: Outline


class Machine(FileSettings):
    name: str
    credit: str = ""
    wall: Wall
    coils: Annotated[list[Coil], Field(min_length=1, max_length=MAX_COILS)]
    passives: Annotated[list[Passive], Field(max_length=MAX_PARTS)] = Field(default_factory=list)
    iron: Iron | None = None
    probes: list[ProbeRow] = Field(default_factory=list)
    flux_loops: list[SensorRow] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if sum(row.count for row in [*self.probes, *self.flux_loops]) > MAX_SENSORS:
            raise ValueError(f"has over {MAX_SENSORS} sensor positions. Keep those in use.")
        names = [name.lower() for name in self.coil_names]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"coils: two are named '{name}', letter case apart. Rename one.")
        for coil in self.coils:
            centres = np.array([winding.centre for winding in coil.windings])
            if polygons.contains(self.wall_polygon, centres).any():
                raise ValueError(
                    f"coils: '{coil.name}' is inside the wall. Draw the wall in front of it."
                )
        if self.wall_polygon[:, 0].min() <= 0:
            raise ValueError("wall: touches R = 0. Keep it at a positive radius.")
        return self

    @property
    def wall_polygon(self) -> Polygon:
        return np.array(self.wall.outline)

    @property
    def size(self) -> float:
        """The side of a square with the wall's area, in m. Resolutions scale with it."""
        return float(np.sqrt(abs(polygons.area(self.wall_polygon))))

    @property
    def coil_names(self) -> list[str]:
        return [coil.name for coil in self.coils]

    @property
    def current_limits(self) -> np.ndarray:
        """Lowest and highest, for each coil."""
        return np.array([coil.current_limits for coil in self.coils]).T

    @property
    def voltage_limits(self) -> np.ndarray:
        return np.array([coil.voltage_limit for coil in self.coils])

    @property
    def delays(self) -> np.ndarray:
        return np.array([coil.delay for coil in self.coils])

    def operating_limits(self, margin: float) -> np.ndarray:
        """Each current limit, moved inward by what `margin` takes off its size."""
        return self.current_limits + (1 - margin) * np.abs(self.current_limits) * [[1], [-1]]

    @property
    def probe_table(self) -> np.ndarray:
        """R, Z and angle, for each probe."""
        return np.concatenate([np.zeros((0, 3)), *(row.probes() for row in self.probes)])

    @property
    def loop_positions(self) -> Points:
        return np.concatenate([np.zeros((0, 2)), *(row.positions() for row in self.flux_loops)])

    @property
    def sensor_names(self) -> list[str]:
        """The probes, then the flux loops."""
        return [name for row in [*self.probes, *self.flux_loops] for name in row.names()]

    def by_coil(
        self, values: dict[str, float], source: object, field: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values named by coil as an array, zero where not given, and which were given."""
        names = [name.lower() for name in self.coil_names]
        array, given = np.zeros(len(names)), np.zeros(len(names), bool)
        for name, value in values.items():
            if name.lower() not in names:
                raise InputError(source, field, unknown("coil", name, self.coil_names))
            index = names.index(name.lower())
            array[index], given[index] = value, True
        return array, given

    def check_currents(
        self, currents: np.ndarray, is_given: np.ndarray, margin: float, source: object, field: str
    ) -> None:
        """Refuse a given current that is outside this fraction of its coil's limits."""
        low, high = self.operating_limits(margin)
        for index in np.flatnonzero(is_given & ((currents < low) | (currents > high))):
            raise InputError(
                source,
                f"{field}.{self.coil_names[index]}",
                f"{currents[index]:g} A is past the coil's limits. Choose from {low[index]:g} to "
                f"{high[index]:g} A.",
            )

    def assumptions(self) -> list[str]:
        """Each value that the file marks as assumed."""
        parts = [self.wall, *self.coils, *self.passives, self.iron, *self.probes, *self.flux_loops]
        return [
            f"{getattr(part, 'name', type(part).__name__.lower())}: {', '.join(part.assumed)}"
            for part in parts
            if part is not None and part.assumed
        ]


def built_in_machines() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def machine_path(name: str, named_in: Path | None = None) -> Path:
    """A built-in machine's file, or a path relative to the file that names it."""
    if name.lower() in built_in_machines():
        return _BUILT_IN / f"{name.lower()}.toml"
    path = (named_in.parent if named_in else Path()) / user_path(name)
    if not path.is_file():
        raise InputError(
            named_in,
            "machine",
            f"there is no file {path}. Give the path of a machine file, or one of: "
            f"{', '.join(built_in_machines())}.",
        )
    return path


def load_machine(name: str | Path, named_in: Path | None = None) -> Machine:
    path = machine_path(str(name), named_in)
    return validate(Machine, read_toml(path), path)
