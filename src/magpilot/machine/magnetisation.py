"""The iron's B-H curve, as one smooth function for NumPy and JAX alike."""

from types import ModuleType
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float
from scipy.constants import mu_0

from magpilot.machine.description import Iron

_KNOT_SPACING = 0.025  # T


def tabulate(iron: Iron) -> Float[np.ndarray, "piece 4"]:
    """Cubic pieces of H(B) at equal steps of B. The last is straight and has no end."""
    induction, strength = np.array(iron.bh_curve).T
    knots = np.arange(0, induction[-1] + 2 * _KNOT_SPACING, _KNOT_SPACING)
    # H spans decades, so its logarithm is what interpolates well between a few points.
    log_reluctivity = scipy.interpolate.PchipInterpolator(induction, np.log(strength / induction))
    within = np.clip(knots, induction[0], induction[-1])
    values = np.exp(log_reluctivity(within)) * np.minimum(knots, within)
    values += np.maximum(knots - induction[-1], 0) / mu_0
    pieces = scipy.interpolate.CubicSpline(knots, values, bc_type=("natural", (1, 1 / mu_0))).c.T
    return np.r_[pieces, [[0, 0, 1 / mu_0, values[-1]]]]


def reluctivity(table: Any, induction_squared: Any, xp: ModuleType = np) -> tuple[Any, Any]:
    """H / B, and its derivative by B over B: the two terms of the energy's Hessian."""
    induction = xp.sqrt(induction_squared + 1e-6)
    piece = xp.clip((induction / _KNOT_SPACING).astype("int32"), 0, len(table) - 1)
    offset = induction - piece.astype(table.dtype) * _KNOT_SPACING
    cubic, quadratic, linear, constant = table[piece].T
    strength = ((cubic * offset + quadratic) * offset + linear) * offset + constant
    slope = (3 * cubic * offset + 2 * quadratic) * offset + linear
    secant = strength / induction
    return secant, (slope - secant) / induction**2
