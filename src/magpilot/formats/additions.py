"""A machine file with a `base`: a few lines that add what another description lacks."""

import copy
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from magpilot.core import polygons
from magpilot.core.errors import InputError, some
from magpilot.core.settings import NonNegative, Number, Positive, Settings, Table, validate
from magpilot.machine.description import (
    MAX_SENSORS,
    Coil,
    Delay,
    Passive,
    ProbeRow,
    SensorRow,
    Supply,
    Wall,
    Winding,
)

_KINDS: dict[str, type[Settings]] = {
    "coils": Coil,
    "supplies": Supply,
    "passives": Passive,
    "probes": ProbeRow,
    "flux_loops": SensorRow,
}
_OF_SUPPLY = "voltage_limit", "delay"
_STAND_OFF = 0.03  # of the machine's size, from the wall to a default sensor


class Change(Settings):
    remove: bool = False
    assumed: list[str] = Field(default_factory=list)


class SupplyChange(Change):
    voltage_limit: Positive | None = None
    delay: Delay | None = None


class CoilChange(SupplyChange):
    series: str | None = None
    turns: Number | None = None
    resistance: NonNegative | None = None
    resistivity: Positive | None = None
    current_limits: tuple[Number, Number] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if None not in (self.resistance, self.resistivity):
            raise ValueError("give either resistance or resistivity.")
        return self


class PassiveChange(Change):
    resistivity: Positive | None = None
    element_size: Positive | None = None


class SensorSet(Settings):
    probes: Annotated[int, Field(ge=0, le=MAX_SENSORS // 2)] = 32
    flux_loops: Annotated[int, Field(ge=0, le=MAX_SENSORS // 2)] = 24


class Additions(Settings):
    """Each table is by a pattern of names."""

    reverse: list[str] = Field(default_factory=list)
    coils: dict[str, CoilChange] = Field(default_factory=dict)
    supplies: dict[str, SupplyChange] = Field(default_factory=dict)
    passives: dict[str, PassiveChange] = Field(default_factory=dict)
    probes: dict[str, Change] = Field(default_factory=dict)
    flux_loops: dict[str, Change] = Field(default_factory=dict)
    default_sensors: SensorSet | None = None


def with_additions(base: Table, given: Table, source: object) -> Table:
    """A list adds parts, a table changes those that it names, and any other key replaces."""
    machine: Table = {kind: [] for kind in _KINDS} | copy.deepcopy(base)
    tables = {}
    for key, value in given.items():
        if key in _KINDS and isinstance(value, list):
            parts = [
                validate(_KINDS[key], row, source, f"{key}[{n}]") for n, row in enumerate(value)
            ]
            machine[key] += [part.model_dump(exclude_none=True) for part in parts]
        elif key in Additions.model_fields:
            tables[key] = value
        else:
            machine[key] = value
    additions = validate(Additions, tables, source)
    for pattern in additions.reverse:
        _reverse(machine, pattern, source)
    for kind in _KINDS:
        for pattern, change in getattr(additions, kind).items():
            chosen = [part for part in machine[kind] if _is_like(part.get("name"), pattern)]
            if not chosen:
                names = some([str(part.get("name")) for part in machine[kind]]) or "none"
                raise InputError(
                    source, f'{kind}."{pattern}"', f"matches no name. There are {names}."
                )
            _change(machine, kind, chosen, change, source, f'{kind}."{pattern}"')
    if additions.default_sensors and machine.get("wall"):
        wall = np.array(validate(Wall, machine["wall"], source, "wall").outline)
        for kind, rows in _default_sensors(wall, additions.default_sensors).items():
            machine[kind] += rows
    return machine


def _is_like(name: Any, pattern: str) -> bool:
    return fnmatchcase(str(name).lower(), pattern.strip().lower())


def _reverse(machine: Table, pattern: str, source: object) -> None:
    windings = [
        winding
        for coil in machine["coils"]
        for winding in coil.get("windings", [])
        if _is_like(winding.get("part") or coil.get("name"), pattern) and winding.get("turns")
    ]
    if not windings:
        raise InputError(source, "reverse", f"no coil with turns is named like '{pattern}'.")
    for winding in windings:
        winding["turns"] *= -1


def _change(
    machine: Table, kind: str, parts: list[Table], change: Change, source: object, field: str
) -> None:
    values = change.model_dump(exclude={"remove", "assumed", "series"}, exclude_none=True)
    listed = [s for s in machine["supplies"] if kind == "coils" and _drives(s, parts)]
    others = [part for part in machine[kind] if not any(part is chosen for chosen in parts)]
    if change.remove:
        for supply in listed:
            supply["coils"] = {n: v for n, v in supply["coils"].items() if not _names(n, parts)}
        machine["supplies"] = [
            supply for supply in machine["supplies"] if supply.get("coils") != {}
        ]
        machine[kind] = others
        return
    if series := getattr(change, "series", None):
        if listed:
            raise InputError(source, f"{field}.series", "those coils are in a circuit already.")
        joined = _in_series(series, parts)
        others.insert(machine[kind].index(parts[0]), joined)
        machine[kind], parts = others, [joined]
    for part in parts:
        for key, value in values.items():
            holder, name = part, key
            if key in _OF_SUPPLY and (own := [s for s in listed if _drives(s, [part])]):
                if len(own) > 1 or len(own[0]["coils"]) > 1:
                    problem = f"{part['name']} shares a supply. Give this under [supplies]."
                    raise InputError(source, f"{field}.{key}", problem)
                holder = own[0]
            elif kind == "coils" and key == "turns":
                name, value = "windings", [w | {"turns": value} for w in part["windings"]]
            elif kind == "coils" and key == "resistivity":
                name, value = "resistance", value * _length_over_area(part, source, field)
            holder[name] = value
            if key in change.assumed or name in change.assumed:
                holder["assumed"] = [*dict.fromkeys([*holder.get("assumed", []), name])]
    for key in set(change.assumed) - {*values, *["resistance"] * ("resistivity" in values)}:
        raise InputError(source, f"{field}.assumed", f"'{key}' is not given here. Remove it.")


def _in_series(name: str, coils: list[Table]) -> Table:
    """It needs a new supply, which is as late as the latest of theirs."""
    joined: Table = {"name": name, "windings": [w for coil in coils for w in coil["windings"]]}
    joined["delay"] = max(coil.get("delay", 0.0) for coil in coils)
    joined["assumed"] = sorted({key for coil in coils for key in coil.get("assumed", [])})
    if all("resistance" in coil for coil in coils):
        joined["resistance"] = sum(coil["resistance"] for coil in coils)
    if limits := [coil["current_limits"] for coil in coils if coil.get("current_limits")]:
        joined["current_limits"] = [max(low for low, _ in limits), min(high for _, high in limits)]
    return joined


def _names(name: str, parts: list[Table]) -> bool:
    return any(name.lower() == str(part.get("name")).lower() for part in parts)


def _drives(supply: Table, coils: list[Table]) -> bool:
    return any(_names(name, coils) for name in supply.get("coils", {}))


def _length_over_area(coil: Table, source: object, field: str) -> float:
    """If its turns fill their windings."""
    total = 0.0
    for table in coil["windings"]:
        shape = {key: value for key, value in table.items() if key != "part"}
        winding = validate(Winding, shape, source, f"{field}.windings")
        radius, area = polygons.centroid(winding.corners())[0], polygons.area(winding.corners())
        total += 2 * np.pi * radius * winding.turns**2 / abs(area)
    return total


def _default_sensors(wall: np.ndarray, counts: SensorSet) -> Table:
    """Evenly round the wall's convex hull, and just behind it. Probes lie along it."""
    hull = wall[scipy.spatial.ConvexHull(wall).vertices]
    path, gap = polygons.closed(hull), _STAND_OFF * np.sqrt(abs(polygons.area(wall)))
    rows: Table = {}
    for kind, name, count in (
        ("probes", "probe", counts.probes),
        ("flux_loops", "loop", counts.flux_loops),
    ):
        shares = (np.arange(count) + 0.5) / max(count, 1)
        along = polygons.along_path(path, shares + 1e-4) - polygons.along_path(path, shares - 1e-4)
        angles = np.arctan2(along[:, 1], along[:, 0])
        places = polygons.along_path(path, shares) + gap * np.c_[np.sin(angles), -np.cos(angles)]
        rows[kind] = [
            {
                "name": f"default-{name}-{index + 1}",
                "at": place.round(4).tolist(),
                "assumed": ["at"],
            }
            | ({"directions": [round(np.degrees(angle) % 360, 2)]} if kind == "probes" else {})
            for index, (place, angle) in enumerate(zip(places, angles, strict=True))
        ]
    return rows
