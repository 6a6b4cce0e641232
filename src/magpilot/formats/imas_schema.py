"""The parts of the IMAS data dictionary, versions 3 and 4, that describe a machine."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic
from pydantic import Field, model_validator

from magpilot.core import polygons
from magpilot.core.settings import Table
from magpilot.machine.description import MAX_COILS, MAX_PARTS
from magpilot.machine.geometry import MAX_POINTS

_ARC_POINTS = 16


class Node(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, allow_inf_nan=False, defer_build=True, coerce_numbers_to_str=True
    )
    # IMAS's marks of a value that is not set.
    empty: ClassVar[list[Any]] = [-9e40, -999_999_999, None, "", [], {}]

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {
            key: value for key, value in table.items() if value == value and value not in cls.empty
        }


class Named(Node):
    name: str = ""
    identifier: str = ""

    def label(self, fallback: str) -> str:
        return (self.name or self.identifier or fallback).strip()


class Position(Node):
    r: float
    z: float


class Outline(Node):
    r: list[float] = Field(max_length=MAX_POINTS)
    z: list[float]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.r) != len(self.z):
            raise ValueError("give r and z the same number of values.")
        return self

    def points(self) -> list[list[float]]:
        return np.c_[self.r, self.z].tolist()


class Rectangle(Position):
    width: float
    height: float


class Oblique(Position):
    length_alpha: float
    length_beta: float
    alpha: float
    beta: float


class Arcs(Outline):
    curvature_radii: list[float]

    @model_validator(mode="after")
    def _check_radii(self) -> Self:
        if len(self.curvature_radii) != len(self.r):
            raise ValueError("give a curvature radius for each point.")
        chords = np.linalg.norm(polygons.edges(np.array(self.points())), axis=1)
        if (2.002 * np.abs(self.curvature_radii) < chords).any() or not chords.all():
            raise ValueError("has a radius under half its chord. For a straight side, give 1e9.")
        return self

    def curve(self) -> np.ndarray:
        """The dictionary gives radii no sign. We take the shorter arc, outwards if positive."""
        starts = np.array(self.points())
        chords, turning = polygons.edges(starts), np.copysign(1, polygons.area(starts))
        sines = np.linalg.norm(chords, axis=1) / (2 * np.array(self.curvature_radii))
        halves = turning * np.arcsin(sines.clip(-1, 1))[:, None]
        shares = np.arange(_ARC_POINTS) / _ARC_POINTS
        ways = np.sin(halves * shares) / np.sin(halves) * np.exp(1j * halves * (shares - 1))
        points = ((starts @ [1, 1j])[:, None] + (chords @ [1, 1j])[:, None] * ways).ravel()
        return np.c_[points.real, points.imag]


class Annulus(Position):
    radius_inner: float = 0.0
    radius_outer: float


class ThickLine(Node):
    first_point: Position
    second_point: Position
    thickness: float


_KINDS = "outline", "rectangle", "oblique", "arcs_of_circle", "annulus", "thick_line"


class Geometry(Node):
    geometry_type: int
    outline: Outline | None = None
    rectangle: Rectangle | None = None
    oblique: Oblique | None = None
    arcs_of_circle: Arcs | None = None
    annulus: Annulus | None = None
    thick_line: ThickLine | None = None

    @model_validator(mode="before")
    @classmethod
    def _keep_one(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if not table.get(kind := cls.named(table.get("geometry_type"))):
            kinds = ", ".join(f"{index} ({name})" for index, name in enumerate(_KINDS, start=1))
            raise ValueError(f"give a geometry_type of {kinds}, and that shape's values.")
        return {key: table[key] for key in ("geometry_type", kind)}

    @staticmethod
    def named(number: Any) -> str:
        return next((name for index, name in enumerate(_KINDS, start=1) if index == number), "")

    def points(self) -> np.ndarray:
        """A disc becomes the square that has its inductance. A ring is slit along one radius."""
        square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
        if box := self.rectangle:
            return [box.r, box.z] + square * [box.width, box.height]
        if slant := self.oblique:
            first = slant.length_alpha * np.array([np.cos(slant.alpha), np.sin(slant.alpha)])
            second = slant.length_beta * np.array([-np.sin(slant.beta), np.cos(slant.beta)])
            return [slant.r, slant.z] + (square + 0.5) @ [first, second]
        if line := self.thick_line:
            ends = np.array([[end.r, end.z] for end in (line.first_point, line.second_point)])
            along = ends[1] - ends[0]
            across = line.thickness * along[::-1] * [-1, 1] / (np.linalg.norm(along) + 1e-30)
            return ends.mean(axis=0) + square @ [along, across]
        if ring := self.annulus:
            if not ring.radius_inner:
                return [ring.r, ring.z] + square * ring.radius_outer * np.sqrt(np.pi)
            angles = np.linspace(0, 2 * np.pi - 1e-6, 65)
            circle = np.c_[np.cos(angles), np.sin(angles)]
            both = np.r_[ring.radius_outer * circle, ring.radius_inner * circle[::-1]]
            return np.add([ring.r, ring.z], both)
        if self.arcs_of_circle:
            return self.arcs_of_circle.curve()
        assert self.outline
        return np.array(self.outline.points())

    def shape(self) -> Table:
        """In our terms: `centre` and `size`, or `outline`."""
        points = self.points()
        if self.rectangle or (self.annulus and not self.annulus.radius_inner):
            return {"centre": points.mean(axis=0).tolist(), "size": np.ptp(points, axis=0).tolist()}
        return {"outline": points.tolist()}


class Element(Node):
    geometry: Geometry
    turns_with_sign: float | None = None


class Conductor(Named):
    element: list[Element]
    resistance: float | None = None
    resistivity: float | None = None
    current_limit_max: list[list[float]] = Field(default_factory=list)  # by field and temperature


class Supply(Named):
    resistance: float = 0.0
    delay: float = 0.0
    voltage_limit_max: float | None = None
    voltage_limit_min: float | None = None
    current_limit_max: float | None = None
    current_limit_min: float | None = None


class Circuit(Named):
    connections: list[list[Annotated[int, Field(ge=-1, le=1)]]]


class Active(Node):
    coil: list[Conductor] = Field(default_factory=list, max_length=MAX_PARTS)
    supply: list[Supply] = Field(default_factory=list, max_length=MAX_COILS)
    circuit: list[Circuit] = Field(default_factory=list, max_length=MAX_COILS)


class Passive(Node):
    loop: list[Conductor] = Field(default_factory=list)


class LimiterUnit(Node):
    outline: Outline


class Limiter(Node):
    unit: list[LimiterUnit] = Field(default_factory=list)


class VesselElement(Named):
    outline: Outline
    resistivity: float | None = None
    resistance: float | None = None


class Annular(Node):
    outline_inner: Outline | None = None
    outline_outer: Outline | None = None
    centreline: Outline | None = None
    thickness: list[float] = Field(default_factory=list)
    resistivity: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        has_line = self.centreline and len(self.thickness) in (1, len(self.centreline.r) - 1)
        if not (has_line or (self.outline_inner and self.outline_outer)):
            raise ValueError("give both outlines, or a centreline with each piece's thickness.")
        return self


class VesselUnit(Named):
    element: list[VesselElement] = Field(default_factory=list)
    annular: Annular | None = None


class Vessel(Node):
    unit: list[VesselUnit] = Field(default_factory=list)


class WallDescription(Node):
    limiter: Limiter = Field(default_factory=Limiter)
    vessel: Vessel = Field(default_factory=Vessel)


class Wall(Node):
    description_2d: list[WallDescription] = Field(default_factory=list)

    def limiter_points(self) -> list[list[float]]:
        """The descriptions are alternatives, so the first that has a limiter is taken."""
        units = next((d.limiter.unit for d in self.description_2d if d.limiter.unit), [])
        return [point for unit in units for point in unit.outline.points()]


class Probe(Named):
    position: Position
    poloidal_angle: float  # clockwise from +R


class Kind(Node):
    index: int = 1


class FluxLoop(Named):
    type: Kind = Field(default_factory=Kind)  # 1 is a whole circle round the axis
    position: list[Position] = Field(default_factory=list)


class Magnetics(Node):
    b_field_pol_probe: list[Probe] = Field(default_factory=list)
    bpol_probe: list[Probe] = Field(default_factory=list)  # their name in early versions
    flux_loop: list[FluxLoop] = Field(default_factory=list)


class IronSegment(Node):
    geometry: Geometry
    b_field: list[float]
    permeability_relative: list[Annotated[float, Field(gt=0)]]


class IronCore(Node):
    segment: list[IronSegment] = Field(default_factory=list)


class Entry(Node):
    machine: str = ""


class Description(Node):
    data_entry: Entry = Field(default_factory=Entry)


class Imas(Node):
    dataset_description: Description = Field(default_factory=Description)
    pf_active: Active = Field(default_factory=Active)
    pf_passive: Passive = Field(default_factory=Passive)
    wall: Wall = Field(default_factory=Wall)
    magnetics: Magnetics = Field(default_factory=Magnetics)
    iron_core: IronCore = Field(default_factory=IronCore)
