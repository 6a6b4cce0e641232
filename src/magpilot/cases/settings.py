"""The case file. See docs/solve.md."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from magpilot.core.settings import (
    AnyCase,
    FileSettings,
    NonNegative,
    NonZero,
    Number,
    Point,
    Positive,
    Settings,
    check_steps,
)
from magpilot.plasma.settings import PlasmaSettings, Power
from magpilot.plasma.shapes import Shape, Snapshots

Mode = Literal["direct", "inverse", "evolution", "inverse-evolution", "reconstruction"]
Reading = Annotated[float, Field(allow_inf_nan=True)]  # A dead sensor's is not finite.

_NEEDS = {
    "direct": [],
    "inverse": ["target"],
    "evolution": ["evolution"],
    "inverse-evolution": ["evolution", "snapshots"],
    "reconstruction": ["measurements"],
}
_STEPS = {"evolution": 0.001, "inverse-evolution": 0.01}  # s


class OnePlasma(PlasmaSettings):
    current: NonZero  # A
    axis_guess: Point | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        values = dict(self.profile) | dict(self.resistivity) | dict(self.transport)
        for name, value in (values | {"non_inductive": self.non_inductive}).items():
            if isinstance(value, tuple) and value[0] != value[1]:
                name = "resistivity" if name in ("a", "b") else name
                raise ValueError(f"{name}: give one number. Ranges are for tasks.")
        return self


class Voltages(Settings):
    start: NonNegative  # s
    values: dict[str, Number]  # V


class Heating(Settings):
    start: NonNegative  # s
    power: Power  # W


def _by_rising_start(entries: Sequence[Voltages | Heating]) -> Sequence[Voltages | Heating]:
    if any(a.start >= b.start for a, b in itertools.pairwise(entries)):
        raise ValueError("list them by rising start.")
    return entries


class Evolution(Settings):
    duration: Positive  # s
    step: Positive = 0.001  # s
    until_wall: bool = False
    voltages: Annotated[list[Voltages], AfterValidator(_by_rising_start)] = Field([])
    heating: Annotated[list[Heating], AfterValidator(_by_rising_start)] = Field([])

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_steps(self.duration, self.step)
        return self

    @property
    def steps(self) -> int:
        return round(self.duration / self.step)


class Uncertainties(Settings):
    """Standard deviations."""

    probes: Positive = 1e-4  # T
    loops: Positive = 1e-4  # Wb
    coil_currents: NonNegative = 25.0  # A
    passive_voltage: NonNegative = 1.0  # V round each element, which sets its likely current


class Measurements(Settings):
    """All of a kind in the machine's order, or any by name."""

    probes: list[Reading] | None = None  # T
    flux_loops: list[Reading] | None = None  # Wb
    sensors: dict[str, Reading] = Field(default_factory=dict)
    noise: Uncertainties = Uncertainties()


class Case(FileSettings):
    machine: str
    mode: Annotated[Mode, AnyCase]
    plasma: OnePlasma
    coil_currents: dict[str, Number] = Field(default_factory=dict)  # A per turn
    target: Shape | None = None
    snapshots: Snapshots | None = None
    evolution: Evolution | None = None
    measurements: Measurements | None = None
    gaps: Annotated[dict[str, Point], Field(max_length=200)] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, table: Any) -> Any:
        """The defaults that depend on other keys. Whatever is malformed is reported later."""
        try:
            if step := _STEPS.get(table["mode"].strip().lower()):
                table = table | {"evolution": {"step": step} | table["evolution"]}
            current = {"current": table["plasma"]["current"]}
            return table | {"snapshots": [current | row for row in table["snapshots"]]}
        except (KeyError, TypeError, AttributeError):
            return table

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in _NEEDS[self.mode]:
            if getattr(self, key) is None:
                raise ValueError(f"{key}: is missing. The {self.mode} mode needs it.")
        if self.evolution and self.evolution.heating and self.plasma.model != "transport":
            raise ValueError('evolution.heating: needs plasma.model = "transport".')
        return self

    def without_effect(self) -> list[str]:
        """What is given but will not be used. One file may serve several modes, so it is legal."""
        tables = {key for keys in _NEEDS.values() for key in keys} - {*_NEEDS[self.mode]}
        keys = sorted(tables & self.model_fields_set)
        if self.mode.startswith("inverse") and self.plasma.axis_guess:
            keys.append("plasma.axis_guess")
        late = []
        if (evolution := self.evolution) and self.mode in _STEPS:
            starts = {"evolution.heating": [entry.start for entry in evolution.heating]}
            if self.mode == "evolution":
                starts["evolution.voltages"] = [entry.start for entry in evolution.voltages]
            else:
                starts["snapshots"] = [snapshot.time for snapshot in self.snapshots or []]
                keys += [
                    f"evolution.{k}" for k in ("voltages", "until_wall") if getattr(evolution, k)
                ]
            late = [
                key for key, times in starts.items() if max(times, default=0) > evolution.duration
            ]
        return [f"{key}: is not used in the {self.mode} mode." for key in keys] + [
            f"{key}: the last is after the end. Give its time in seconds." for key in late
        ]
