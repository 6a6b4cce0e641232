"""The current profile, and the cell currents that it gives in a flux map."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.machine.operators import Operators
from magpilot.plasma import basis
from magpilot.plasma.flux_map import Field
from magpilot.plasma.forms import Form, Terms
from magpilot.plasma.levels import Levels


class Evolved(eqx.Module):
    """How diffusion and transport have changed a profile from its form.

    The current is a parallel part, which diffuses, plus that of the pressure. The second is
    p' (R - Rc^2 / R), for the centroid's radius Rc, and so adds little to any surface's total.
    """

    pivot: Float[Array, ""]  # (Rc / r0)^2
    corrections: Float[Array, " term-1"]  # of the parallel part: all terms but the first
    form_pressure: Float[Array, ""]  # A/m^2, for a unit of the form's pressure term
    pressure: Float[Array, " heat_term"]  # A/m^2, of a polynomial whose slope adds to that


class Profile(eqx.Module):
    form: Form
    r0: Float[Array, ""]  # m
    scale: Float[Array, ""]  # A/m^2. Each solve sets it, to give the plasma current.
    evolved: Evolved | None = None
    # Of a lumped plasma that is disturbed: the share added to its pressure, and to its peak.
    strain: Float[Array, " 2"] | None = None

    @classmethod
    def of(cls, form: Form, r0: Any) -> "Profile":
        return cls(form, *jax.device_put((r0, 0 * r0)))

    @property
    def corrections(self) -> Float[Array, " term-1"]:
        return self.evolved.corrections if self.evolved else jnp.zeros(0, self.r0.dtype)

    def corrected(self, corrections: Float[Array, " term-1"]) -> "Profile":
        if self.evolved is None:
            return self
        return replace(self, evolved=replace(self.evolved, corrections=corrections))

    def terms(self, levels: Levels) -> Terms:
        """In A/m^2, for a positive current: j = pressure R / r0 + field r0 / R."""
        scaled, held = self._parts(levels)
        return self.scale * scaled[0] + held[0], self.scale * scaled[1] + held[1]

    def balanced(
        self, operators: Operators, plasma_current: Float[Array, ""], levels: Levels
    ) -> tuple["Profile", Field]:
        """With its scale set, and each cell's share of the current in force balance."""
        ratio = operators.r / self.r0
        scaled, held = (pressure * ratio + field / ratio for pressure, field in self._parts(levels))
        per_density = share_per_density(operators, plasma_current)
        factor = (1 - per_density * held.sum()) / jnp.maximum(scaled.sum(), 1e-6)
        return replace(self, scale=factor / per_density), factor * scaled + per_density * held

    def _parts(self, levels: Levels) -> tuple[Any, Any]:
        """The terms that `scale` multiplies, and those that it does not."""
        pressure, field = self.form(levels)
        if self.strain is not None:
            peaking = 1 + self.strain[1] * levels.height
            pressure, field = pressure * peaking, field * peaking
            pressure, field = pressure * (1 + self.strain[0]), field - pressure * self.strain[0]
        if (evolved := self.evolved) is None:
            return (pressure, field), (0, 0)
        height = levels.height
        corrections = basis.current_shape(jnp.pad(evolved.corrections, (1, 0)), height)
        held = evolved.form_pressure * pressure
        if len(evolved.pressure):
            held += basis.edge(height) * basis.polynomial_slope(evolved.pressure, height)
        return (0, evolved.pivot * pressure + field + corrections), (held, -evolved.pivot * held)


def share_per_density(operators: Operators, plasma_current: Float[Array, ""]) -> Float[Array, ""]:
    """A cell's share of the current, for 1 A/m^2. Finite even if the plasma is lost."""
    return operators.spacing.prod() / jnp.maximum(jnp.abs(plasma_current), 1)
