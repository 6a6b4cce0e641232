"""The values of the plasma that case files and task files share, with their bounds."""

from typing import Annotated, Literal

from pydantic import Field

from magpilot.core.settings import AnyCase, Number

Alpha = Annotated[Number, Field(ge=0.5, le=10)]
Beta = Annotated[Number, Field(ge=0, le=3)]
Gamma = Annotated[Number, Field(ge=0.5, le=6)]
Resistivity = Annotated[Number, Field(ge=0, le=1e-3)]  # ohm m
Model = Annotated[Literal["lumped"], AnyCase]
