"""The supervisor's part of a task file. See docs/deployment.md."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from magpilot.core.errors import unknown
from magpilot.core.settings import AnyCase, NonNegative, NonZero, Positive, Settings
from magpilot.plasma.shapes import Shape

MAIN = "main"
Name = Annotated[str, AnyCase, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Segment(Settings):
    name: Name
    duration: Annotated[Positive, Field(le=20)]  # s
    current: NonZero | None = None  # A, at its end
    shape: Shape | None = None  # likewise


class Envelope(Settings):
    signal: Name
    width: NonNegative  # either side of the reference, in the signal's unit
    steps: Annotated[int, Field(ge=1, le=100_000)] = 3  # in a row outside it, for an event
    during: Names = Field([MAIN], min_length=1)
    to: Name


class SupervisorSettings(Settings):
    segments: Annotated[list[Segment], Field(min_length=1, max_length=16)]
    envelopes: Annotated[list[Envelope], Field(min_length=1, max_length=256)]
    spacing: Annotated[Positive, Field(ge=0.01)] = 0.05  # s, between the moments planned from

    @property
    def names(self) -> list[str]:
        return [MAIN, *(segment.name for segment in self.segments)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(names := self.names)) < len(names):
            raise ValueError(f"segments: give each its own name, other than '{MAIN}'.")
        for index, envelope in enumerate(self.envelopes):
            for name in (*envelope.during, envelope.to):
                if name not in names:
                    raise ValueError(f"envelopes[{index}]: {unknown('segment', name, names)}")
            if names.index(envelope.to) <= max(map(names.index, envelope.during)):
                problem = "an event can only lead to a segment that is listed later."
                raise ValueError(f"envelopes[{index}].to: {problem}")
        return self
