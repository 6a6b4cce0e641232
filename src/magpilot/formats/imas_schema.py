"""The parts of the IMAS data dictionary, versions 3 and 4, that describe a machine."""

from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import AliasChoices, Field, model_validator

from magpilot.core.settings import Table
from magpilot.machine.description import MAX_COILS, MAX_PARTS

_EMPTY: list[Any] = [-9e40, -999_999_999, None, "", [], {}]  # IMAS's marks of a value not set


class Node(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, allow_inf_nan=False, defer_build=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {
            key: value for key, value in table.items() if value == value and value not in _EMPTY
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
    r: list[float]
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


class Annulus(Position):
    radius_inner: float = 0.0
    radius_outer: float


class ThickLine(Node):
    first_point: Position
    second_point: Position
    thickness: float


_KINDS = {1: "outline", 2: "rectangle", 3: "oblique", 5: "annulus", 6: "thick_line"}


class Geometry(Node):
    outline: Outline | None = None
    rectangle: Rectangle | None = None
    oblique: Oblique | None = None
    annulus: Annulus | None = None
    thick_line: ThickLine | None = None

    @model_validator(mode="before")
    @classmethod
    def _keep_one(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        kind = next((n for i, n in _KINDS.items() if i == table.get("geometry_type")), None)
        if not (kind and table.get(kind)):
            kinds = ", ".join(f"{index} ({name})" for index, name in _KINDS.items())
            raise ValueError(f"give a geometry_type of {kinds}, and that shape's values.")
        return {kind: table[kind]}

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


class VesselUnit(Named):
    element: list[VesselElement] = Field(default_factory=list)
    annular: Table | None = None


class Vessel(Node):
    unit: list[VesselUnit] = Field(default_factory=list)


class WallDescription(Node):
    limiter: Limiter = Field(default_factory=Limiter)
    vessel: Vessel = Field(default_factory=Vessel)


class Wall(Node):
    description_2d: list[WallDescription] = Field(default_factory=list)


class Probe(Named):
    position: Position
    poloidal_angle: float  # clockwise from +R


class Kind(Node):
    index: int = 1


class FluxLoop(Named):
    type: Kind = Field(default_factory=Kind)  # 1 is a whole circle round the axis
    position: list[Position] = Field(default_factory=list)


class Magnetics(Node):
    b_field_pol_probe: list[Probe] = Field(
        default_factory=list, validation_alias=AliasChoices("b_field_pol_probe", "bpol_probe")
    )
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
