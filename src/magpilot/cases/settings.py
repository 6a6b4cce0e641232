"""The case file. See docs/solve.md."""

import itertools
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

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
from magpilot.plasma.settings import Alpha, Beta, Gamma, Model, Resistivity
from magpilot.plasma.shapes import Shape


class ProfileSettings(Settings):
    alpha: Alpha = 1.5
    beta: Beta = 0.3
    gamma: Gamma = 1.4
    r0: Positive | None = None  # m; by default the radius of the wall's centroid


class PlasmaSettings(Settings):
    current: NonZero  # A
    r_b_toroidal: NonZero  # T m
    profile: ProfileSettings = ProfileSettings()
    axis_guess: Point | None = None
    model: Model = "lumped"
    resistivity: Resistivity = 7e-8


class Voltages(Settings):
    start: NonNegative  # s
    values: dict[str, Number]  # V


class Evolution(Settings):
    duration: Positive  # s
    step: Positive = 0.001  # s
    voltages: list[Voltages] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_steps(self.duration, self.step)
        if any(a.start >= b.start for a, b in itertools.pairwise(self.voltages)):
            raise ValueError("voltages: list them by rising start.")
        return self

    @property
    def steps(self) -> int:
        return round(self.duration / self.step)


class Case(FileSettings):
    machine: str
    mode: Annotated[Literal["direct", "inverse", "evolution"], AnyCase]
    plasma: PlasmaSettings
    coil_currents: dict[str, Number] = Field(default_factory=dict)  # A per turn
    target: Shape | None = None
    evolution: Evolution | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mode == "inverse" and self.target is None:
            raise ValueError("target: is missing. The inverse mode needs a [target] table.")
        if self.mode == "evolution" and self.evolution is None:
            raise ValueError("evolution: is missing. That mode needs an [evolution] table.")
        return self
