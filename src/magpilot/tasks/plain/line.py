"""The settings of a steering task, and the devices that they choose from the optics."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from jaxtyping import Float
from pydantic import BeforeValidator, Field

from magpilot.beamline.optics import KEYWORDS, PLANES, Indices, Optics
from magpilot.core.errors import InputError
from magpilot.core.settings import NonNegative, Positive, one_of
from magpilot.formats.beamlines import load_optics
from magpilot.tasks.plain.scenario import PlainSettings
from magpilot.tasks.plain.simulation import MaxSteps

MAX_DEVICES = 2_000
_AXES = {"x": PLANES[0], "h": PLANES[0], "y": PLANES[1], "v": PLANES[1]}


def _patterns(given: Any) -> Any:
    return [part.strip() for part in given.split(",")] if isinstance(given, str) else given


def _optional(about: str) -> Any:
    return Field(None, description=about)


Patterns = Annotated[list[str], BeforeValidator(_patterns), Field(min_length=1)]
Plane = Annotated[
    str, BeforeValidator(lambda name: _AXES.get(str(name).lower(), name)), one_of("plane", PLANES)
]
Kick = Annotated[Positive, Field(le=0.1)]  # More is a slip of units.
Offset = Annotated[Positive, Field(le=0.5)]


class SteeringSettings(PlainSettings):
    line: str = Field(description="awake, or the path of a twiss or CSV file, from this file")
    plane: Plane = Field("horizontal", description='or "vertical"')
    ring: bool | None = _optional("true for a closed orbit. Default: as the file shows")
    correctors: Patterns | None = _optional('names, such as ["MDH*"]. Default: by keyword')
    monitors: Patterns | None = _optional("likewise")
    noise: Annotated[NonNegative, Field(le=0.5)] = Field(0.0, description="m, of each reading")
    starting_rms: Offset = Field(2e-3, description="m, from random offsets of the quadrupoles")
    starting_kick: Kick | None = _optional("rad. In place of those: random kicks, up to this")
    action_scale: Kick | None = _optional("rad, the most in one step. Default: from the response")
    corrector_limit: Kick | None = _optional("rad, in all. Default: 3 steps, or none for kicks")
    success: Offset | None = _optional("m rms. Default: 90% of the way to the least there can be")
    abort: Offset | None = _optional("m rms. Default: 12 times the start")
    max_steps: MaxSteps = 50


@dataclass(frozen=True)
class Line:
    optics: Optics
    is_ring: bool
    monitors: Indices
    correctors: Indices  # that some monitor responds to
    response: Float[np.ndarray, "monitor corrector"]  # m/rad
    misalignment: Float[np.ndarray, "monitor quadrupole"]  # m/m, but for a sign

    @classmethod
    def of(cls, settings: SteeringSettings, source: object) -> Self:
        optics, plane = load_optics(settings.line, source), PLANES.index(settings.plane)
        monitors, correctors = (
            _chosen(optics, kind, plane, getattr(settings, kind), source)
            for kind in ("monitors", "correctors")
        )
        axis = "XY"[plane]
        if not optics.matrix and np.isnan(optics.twiss(plane)).any():
            problem = f"the optics lack BET{axis} or MU{axis}. Select both in MAD-X's twiss."
            raise InputError(source, "plane", problem)
        is_ring = optics.ring if settings.ring is None else settings.ring
        if is_ring is None:
            problem = "the file does not show if this is one. Set it to true or false."
            raise InputError(source, "ring", problem)
        if is_ring and not optics.matrix and abs(np.sin(np.pi * (optics.tunes[plane] or 0))) < 1e-3:
            problem = f"a closed orbit needs a tune, Q{plane + 1}, that is not whole. Add it."
            raise InputError(source, "ring", problem)
        response = optics.response(plane, is_ring, monitors, correctors)
        if not (acts := response.any(axis=0)).any():
            problem = "no monitor is downstream of any. Choose others by name."
            raise InputError(source, "correctors", problem)
        strengths = optics.column("k1l")
        lenses = np.flatnonzero(strengths)
        misalignment = optics.response(plane, is_ring, monitors, lenses) * strengths[lenses]
        if optics.matrix:  # Its quadrupoles are unknown, so errors act as its correctors do.
            every = optics.of_kind("correctors", 0)
            misalignment = optics.response(plane, is_ring, monitors, every)
        if not (settings.starting_kick or misalignment.any()):
            problem = (
                "there is no K1L before a monitor to misalign. Select that column, or set this."
            )
            raise InputError(source, "starting_kick", problem)
        return cls(optics, is_ring, monitors, correctors[acts], response[:, acts], misalignment)

    def names(self, devices: Indices) -> list[str]:
        return [self.optics.elements[index].name for index in devices]

    def worth_keeping(self) -> list[int]:
        """The elements that this task, or the same in the other plane, can use."""
        usual = [self.optics.of_kind(kind, plane) for kind in KEYWORDS for plane in range(2)]
        lenses = np.flatnonzero(self.optics.column("k1l"))
        return np.unique(np.r_[*usual, lenses, self.monitors, self.correctors]).tolist()

    def families(self, devices: Indices) -> str:
        """Such as "102 MDH, 16 MSE", which shows if a septum has been caught."""
        counts = Counter(re.split(r"[._\d]", name)[0] or name for name in self.names(devices))
        return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def _chosen(
    optics: Optics, kind: str, plane: int, patterns: list[str] | None, source: object
) -> Indices:
    for pattern in patterns or []:
        if not len(optics.named(pattern)):
            problem = f"no element is named like '{pattern}'. Use * for any characters."
            raise InputError(source, kind, problem)
    if patterns:
        found = np.unique(np.concatenate([optics.named(pattern) for pattern in patterns]))
    else:
        found = optics.of_kind(kind, plane)
    if not len(found):
        keywords = " or ".join(KEYWORDS[kind][plane]).upper()
        problem = f"there are none: no element's KEYWORD is {keywords}. Name them, as {kind}=NAME*."
        raise InputError(source, kind, problem)
    if len(found) > MAX_DEVICES:
        raise InputError(source, kind, f"there are over {MAX_DEVICES:,}. Choose fewer by name.")
    return found
