"""The machine file: geometry, materials and limits, validated. See docs/machine-file.md."""

from collections import Counter
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from magpilot.core import polygons
from magpilot.core.errors import InputError, unknown
from magpilot.core.polygons import Points, Polygon
from magpilot.core.settings import (
    FileSettings,
    NonNegative,
    NonZero,
    Number,
    Point,
    Positive,
    Settings,
)
from magpilot.machine.geometry import (
    MAX_POINTS,
    Arc,
    Outline,
    Polyline,
    Rectangle,
    corners,
    in_metres,
)

MAX_COILS = 100
MAX_PARTS = 2_000
MAX_SENSORS = 2_000

Delay = Annotated[NonNegative, Field(le=0.1)]  # s, from a request to the terminals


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


class Winding(Settings):
    centre: tuple[Positive, Number] | None = None  # m
    size: tuple[Positive, Positive] | None = None  # m, full width and height
    outline: Outline | None = None
    turns: NonZero  # Negative if wound in the opposite sense.

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if not (self.centre is None) == (self.size is None) != (self.outline is None):
            raise ValueError("give either centre and size, or outline.")
        if self.corners()[:, 0].min() < 0:
            raise ValueError("reaches past R = 0. Check centre and size, both in metres.")
        in_metres(self.corners().tolist())
        return self

    def corners(self) -> Polygon:
        return np.array(self.outline) if self.outline else corners(self.centre, self.size)


class Supply(Part):
    name: str
    coils: Annotated[dict[str, NonZero], Field(min_length=1)]  # the volts that each sees, per volt
    voltage_limit: Positive | None = None  # V
    delay: Delay = 0.0


class Coil(Part):
    """Windings in series. It has a supply of its own if it has a limit for one, or no other."""

    name: str
    windings: Annotated[list[Winding], Field(min_length=1, max_length=MAX_PARTS)]
    resistance: NonNegative  # ohm
    current_limits: tuple[Number, Number] | None = None  # A per turn
    voltage_limit: Positive | None = None  # V
    delay: Delay = 0.0

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.current_limits and self.current_limits[0] >= self.current_limits[1]:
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

    def solid(self) -> Polygon:
        """The outline of one that is not a shell."""
        return self.rectangle.corners() if self.rectangle else np.array(self.outline)


class Iron(Part):
    outlines: Annotated[list[Outline], Field(min_length=1, max_length=50)]
    # B in T against H in A/m. Past its end, B grows as in vacuum.
    bh_curve: Annotated[list[tuple[Positive, Positive]], Field(min_length=2, max_length=MAX_POINTS)]
    plasma_current: Positive | None = None  # A, the greatest that the reduced model is fitted for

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
        if len(self.directions) == 1:
            return super().names()
        return [f"{name}@{angle:g}" for name in super().names() for angle in self.directions]


class Wall(Part):
    outline: Outline


class Machine(FileSettings):
    name: str
    credit: str = ""
    wall: Wall
    coils: Annotated[list[Coil], Field(min_length=1, max_length=MAX_COILS)]
    supplies: Annotated[list[Supply], Field(max_length=MAX_COILS)] = Field(default_factory=list)
    passives: Annotated[list[Passive], Field(max_length=MAX_PARTS)] = Field(default_factory=list)
    iron: Iron | None = None
    probes: list[ProbeRow] = Field(default_factory=list)
    flux_loops: list[SensorRow] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if sum(row.count for row in [*self.probes, *self.flux_loops]) > MAX_SENSORS:
            raise ValueError(f"has over {MAX_SENSORS} sensor positions. Keep those in use.")
        kinds = {
            "coils": self.coil_names,
            "supplies": self.supply_names,
            "sensors": self.sensor_names,
        }
        for kind, names in kinds.items():
            for name, count in Counter(map(str.lower, names)).items():
                if count > 1:
                    raise ValueError(
                        f"{kind}: two are named '{name}', in any letter case. Rename one."
                    )
        for name in {name.lower() for supply in self.supplies for name in supply.coils}:
            if name not in map(str.lower, self.coil_names):
                raise ValueError("supplies: " + unknown("coil", name, self.coil_names))
        for coil in self.coils:
            if coil.delay and not self._has_own_supply(coil):
                raise ValueError(f"coils: '{coil.name}' has no supply of its own. Move its delay.")
            if self.iron and not coil.current_limits:
                raise ValueError(f"coils: the iron's model needs current_limits for '{coil.name}'.")
            centres = np.array([winding.corners().mean(axis=0) for winding in coil.windings])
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
        """Lowest and highest, for each coil. Like the voltages', infinite if not given."""
        return np.array([coil.current_limits or (-np.inf, np.inf) for coil in self.coils]).T

    @property
    def all_supplies(self) -> list[Supply]:
        """The coils' own, then those that are listed."""
        own = [
            Supply(name=c.name, coils={c.name: 1}, voltage_limit=c.voltage_limit, delay=c.delay)
            for c in self.coils
            if self._has_own_supply(c)
        ]
        return own + self.supplies

    def _has_own_supply(self, coil: Coil) -> bool:
        driven = (name.lower() for supply in self.supplies for name in supply.coils)
        return bool(coil.voltage_limit) or coil.name.lower() not in driven

    @property
    def turns(self) -> np.ndarray:
        """Of each coil, in either sense."""
        return np.array([sum(abs(part.turns) for part in coil.windings) for coil in self.coils])

    @property
    def supply_names(self) -> list[str]:
        return [supply.name for supply in self.all_supplies]

    @property
    def wiring(self) -> np.ndarray:
        """The volts at each coil, per volt of each supply."""
        return np.transpose([self.by_name("coil", s.coils, "", "")[0] for s in self.all_supplies])

    @property
    def voltage_limits(self) -> np.ndarray:
        return np.array([supply.voltage_limit or np.inf for supply in self.all_supplies])

    @property
    def delays(self) -> np.ndarray:
        return np.array([supply.delay for supply in self.all_supplies])

    def operating_limits(self, margin: float) -> np.ndarray:
        """Each current limit, moved inward by what `margin` takes off its size."""
        limits = self.current_limits
        return limits * (1 + (1 - margin) * np.sign(limits) * [[1], [-1]])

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

    def by_name(
        self, kind: str, values: dict[str, float], source: object, field: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values by coil, supply or sensor as an array, zero if not given, and which were given."""
        names = getattr(self, f"{kind}_names")
        places = {name.lower(): index for index, name in enumerate(names)}
        array, given = np.zeros(len(names)), np.zeros(len(names), bool)
        for name, value in values.items():
            if (index := places.get(name.lower())) is None:
                raise InputError(source, field, unknown(kind, name, names))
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
        parts: list[Part | None] = [
            self.wall,
            *self.coils,
            *self.supplies,
            *self.passives,
            self.iron,
        ]
        parts += [*self.probes, *self.flux_loops]
        return [
            f"{getattr(part, 'name', type(part).__name__.lower())}: {', '.join(part.assumed)}"
            for part in parts
            if part is not None and part.assumed
        ]
