"""A beam line or a ring, as linear optics at its elements."""

from fnmatch import fnmatchcase
from typing import Annotated, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, model_validator

from magpilot.core.settings import AnyCase, FileSettings, Number, Positive, Settings

PLANES = "horizontal", "vertical"
MAX_ELEMENTS = 200_000
# MAD-X's keywords, for each plane.
KEYWORDS = {
    "correctors": [("kicker", "hkicker"), ("kicker", "vkicker")],
    "monitors": [("monitor", "hmonitor"), ("monitor", "vmonitor")],
}
Indices = Int[np.ndarray, " element"]


class Element(Settings):
    """With MAD-X's names and units, so phases are in turns."""

    name: str
    keyword: Annotated[str, AnyCase] = ""
    s: Number
    betx: Positive | None = None
    mux: Number | None = None
    bety: Positive | None = None
    muy: Number | None = None
    k1l: Number = 0.0


class Optics(FileSettings):
    name: str = "a beam line"
    ring: bool | None = None  # None if the file does not show which
    tunes: tuple[Number | None, Number | None] = (None, None)
    elements: Annotated[list[Element], Field(min_length=1, max_length=MAX_ELEMENTS)]
    # In m/rad, by monitor and corrector. It takes the place of the optics, in either plane.
    matrix: list[list[Number]] | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        self.elements.sort(key=lambda element: element.s)
        rows, columns = (len(self.of_kind(kind, 0)) for kind in ("monitors", "correctors"))
        if self.matrix is not None and [*map(len, self.matrix)] != rows * [columns]:
            raise ValueError("matrix: give a row for each monitor, with a value for each kicker.")
        return self

    def column(self, name: str) -> Float[np.ndarray, " element"]:
        """NaN where it is not given."""
        return np.array([getattr(element, name) for element in self.elements], float)

    def named(self, pattern: str) -> Indices:
        pattern = pattern.strip().lower()
        return np.flatnonzero([fnmatchcase(e.name.lower(), pattern) for e in self.elements])

    def of_kind(self, kind: str, plane: int) -> Indices:
        return np.flatnonzero([e.keyword in KEYWORDS[kind][plane] for e in self.elements])

    def twiss(self, plane: int) -> tuple[np.ndarray, np.ndarray]:
        """Beta, and the phase in turns."""
        return self.column(f"bet{'xy'[plane]}"), self.column(f"mu{'xy'[plane]}")

    def response(
        self, plane: int, is_ring: bool, monitors: Indices, kickers: Indices
    ) -> Float[np.ndarray, "monitor kicker"]:
        """In m/rad: of the trajectory along a line, or of a ring's closed orbit."""
        if self.matrix:
            every = np.zeros((len(self.elements),) * 2)
            every[np.ix_(self.of_kind("monitors", 0), self.of_kind("correctors", 0))] = self.matrix
            return every[np.ix_(monitors, kickers)]
        beta, phase = self.twiss(plane)
        size = np.sqrt(np.outer(beta[monitors], beta[kickers]))
        advance = 2 * np.pi * (phase[monitors, None] - phase[kickers])
        if not is_ring:
            return size * np.sin(advance) * (monitors[:, None] > kickers)
        half_turn = np.pi * np.array(self.tunes, float)[plane]
        return size * np.cos(np.abs(advance) - half_turn) / (2 * np.sin(half_turn))
