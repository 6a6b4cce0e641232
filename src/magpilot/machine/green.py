"""The field of circular currents in free space. Flux is in Wb, through the whole circle."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.constants import mu_0
from scipy.special import ellipe, ellipkm1

from magpilot.core.polygons import Points

FluxAt = Callable[[Points], Float[np.ndarray, "point source"]]


def mutual_inductance(
    r1: np.ndarray, r2: np.ndarray, height: np.ndarray, core: np.ndarray | float
) -> np.ndarray:
    """Between two coaxial circles `height` apart, in H.

    The second is a round wire whose geometric mean distance from its own centre is `core`.
    The flux inside it is that of a uniform current, so it is finite everywhere.
    """
    gap_squared = (r1 - r2) ** 2 + height**2
    radius_squared = np.e * core**2
    inside = np.exp(np.minimum(gap_squared / radius_squared, 1)) * core**2
    gap_squared = np.where(gap_squared < radius_squared, inside, gap_squared)
    span_squared = gap_squared + 4 * r1 * r2
    complement = gap_squared / span_squared
    elliptic = (1 + complement) / 2 * ellipkm1(complement) - ellipe(1 - complement)
    return mu_0 * np.sqrt(span_squared) * elliptic


def probe_readings(
    flux_at: FluxAt, probes: Float[np.ndarray, "probe 3"]
) -> Float[np.ndarray, "probe source"]:
    """The field along each probe (R, Z, angle), in T: the slope of the flux across it."""
    half_width = 2e-4  # m
    positions, angles = probes[:, :2], probes[:, 2]
    across = half_width * np.c_[np.sin(angles), -np.cos(angles)]
    slope = (flux_at(positions + across) - flux_at(positions - across)) / (2 * half_width)
    return slope / (2 * np.pi * positions[:, :1])


def lattice_core(width: float, height: float) -> float:
    """The `core` that makes a sum over a regular lattice match the integral over its cells."""
    nome = np.exp(-2 * np.pi * height / width)
    dedekind_eta = nome ** (1 / 24) * np.prod(1 - nome ** np.arange(1, 30))
    return float(width / (2 * np.pi * dedekind_eta**2))
