"""Training grade and reference grade: two settings of one statement of the physics."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import jax

from magpilot.core.errors import InputError, unknown


@dataclass(frozen=True)
class Grade:
    name: str
    refinement: int  # of the grid, in each direction
    fourier_share: float  # of the modes in Z, that carry the plasma's own flux
    double_precision: bool
    passive_tolerance: float  # of the eddy currents that the modes span; 0 keeps every element
    least_iron_mode: float  # that is kept, beside the greatest
    least_iron_image: float
    iron_clusters: int
    current_terms: int  # of the profile, with diffusion
    heat_terms: int  # of the temperature
    passes: int | None  # in a time step; None iterates to the tolerance
    tolerance: float  # of the force balance, where it is iterated
    failure_residual: float  # past which a time step has failed

    def precision(self) -> AbstractContextManager[None]:
        """Build and call the solver inside this. JAX's global setting is left alone."""
        return jax.enable_x64(self.double_precision)


TRAINING = Grade(
    name="training",
    refinement=1,
    fourier_share=0.5,
    double_precision=False,
    passive_tolerance=1e-3,
    least_iron_mode=0.02,
    least_iron_image=1.5e-4,
    iron_clusters=96,
    current_terms=3,
    heat_terms=3,
    passes=2,
    tolerance=2e-4,
    failure_residual=0.01,
)
REFERENCE = Grade(
    name="reference",
    refinement=2,
    fourier_share=1,
    double_precision=True,
    passive_tolerance=0,
    least_iron_mode=1e-3,
    least_iron_image=0,
    iron_clusters=400,
    current_terms=7,
    heat_terms=6,
    passes=None,
    tolerance=1e-6,
    failure_residual=1e-6,
)


def grade_named(name: str, source: object, field: str) -> Grade:
    grades = {grade.name: grade for grade in (TRAINING, REFERENCE)}
    if name.strip().lower() not in grades:
        raise InputError(source, field, unknown("grade", name, grades))
    return grades[name.strip().lower()]
