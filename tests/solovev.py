"""Solov'ev's exact equilibrium, as a file would hold it."""

import numpy as np
from scipy.constants import mu_0

from magpilot.formats.equilibria import StoredEquilibrium

RADIUS, EXTENT, ELONGATION, DEPTH, FIELD = 2.0, 1.6, 1.5, 1.2, 5.0


def solovev(current=1, field=1, count=17):
    """psi = DEPTH (1 - ((R^2 - R0^2)^2 + (2 R Z / k)^2) / EXTENT^2), which needs no FF'."""
    r, z = np.linspace(1.3, 2.6, count), np.linspace(-0.9, 0.9, count + 4)
    flux = 1 - ((r**2 - RADIUS**2) ** 2 + (2 * r * z[:, None] / ELONGATION) ** 2) / EXTENT**2
    p_prime = DEPTH * 8 * (1 + ELONGATION**-2) / EXTENT**2 / (4 * np.pi**2 * mu_0)
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    radii = np.sqrt(RADIUS**2 + EXTENT * np.cos(angles))
    heights = ELONGATION * EXTENT * np.sin(angles) / (2 * radii)
    volume = np.pi * (radii**2 * (np.roll(heights, -1) - np.roll(heights, 1)) / 2).sum()
    levels, ones = np.linspace(0, 1, count), np.ones(count)
    return StoredEquilibrium(
        r=r,
        z=z,
        flux=current * DEPTH * flux,
        axis=np.array([RADIUS, 0]),
        axis_flux=current * DEPTH,
        boundary_flux=0.0,
        plasma_current=current * p_prime * volume,
        r0=RADIUS,
        psi_n=levels,
        r_b_toroidal=field * FIELD * ones,
        pressure=p_prime * DEPTH * (1 - levels),
        p_prime=current * p_prime * ones,
        ff_prime=0 * ones,
        q=current * field * (1 + levels),  # Only its sign is exact.
        boundary=np.c_[radii, heights],
        wall=np.array([[1.4, -0.8], [2.5, -0.8], [2.5, 0.8], [1.4, 0.8]]),
    )
