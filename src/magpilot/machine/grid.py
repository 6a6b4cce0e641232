"""The grid that carries the plasma, and the operators that depend on it alone."""

import numpy as np
import scipy
from jaxtyping import Float

from magpilot.core import polygons
from magpilot.core.files import Arrays
from magpilot.core.polygons import Points
from magpilot.machine.green import lattice_core, mutual_inductance

# At training grade:
_LEAST_NODES, _MOST_NODES = 1216, 6000
_CELLS_IN_RADIUS = 14  # of the widest circle inside the wall


def grid_lines(wall: Points, refinement: int) -> tuple[np.ndarray, np.ndarray]:
    """R and Z of nearly square cells that cover the wall, with half a coarse cell to spare."""
    low, size = wall.min(axis=0), np.ptp(wall, axis=0)
    cell = polygons.widest_circle(wall)[1] / _CELLS_IN_RADIUS
    nodes = np.clip(size.prod() / cell**2, _LEAST_NODES, _MOST_NODES)
    columns = max(8 * round(np.sqrt(nodes * size[0] / size[1]) / 8), 16)  # fills SIMD lanes
    counts = np.array([columns, max(round(nodes / columns), 16)])
    margin = np.minimum(size / (counts - 2) / 2, [low[0] / 2, np.inf])
    r, z = map(np.linspace, low - margin, low + size + margin, refinement * counts)
    return r, z


def node_positions(r: np.ndarray, z: np.ndarray) -> Points:
    """In the order of a flattened array indexed by (Z, R)."""
    return np.stack(np.meshgrid(r, z), axis=-1).reshape(-1, 2)


def grid_arrays(wall: Points, refinement: int) -> Arrays:
    r, z = grid_lines(wall, refinement)
    outside = polygons.distance_outside(wall, node_positions(r, z)).reshape(len(z), len(r))
    cell = np.hypot(r[1] - r[0], z[1] - z[0])
    return {
        "r": r,
        "z": z,
        # A cell that the wall cuts can still hold plasma, even if its centre is outside.
        "open_cells": outside < cell / 2,
        "wall": wall,
        "wall_points": _wall_points(wall, 0.6 * cell),
        "r_prefilter": prefilter(len(r)),
        "z_prefilter": prefilter(len(z)),
        **_plasma_green(r, z),
    }


def _plasma_green(r: np.ndarray, z: np.ndarray) -> Arrays:
    """The flux of the cells on each other, exactly, in factors.

    It depends on Z only through the distance, so Fourier modes of a periodic extension in Z do
    not mix. That makes it cheaper to apply than a low-rank approximation.
    """
    count = len(z)
    core = lattice_core(r[1] - r[0], z[1] - z[0])
    by_distance = mutual_inductance(r[:, None], r, (z - z[0])[:, None, None], core)
    periodic = np.concatenate([by_distance, by_distance[-2:0:-1]])
    spectrum = np.fft.rfft(periodic, axis=0).real / (count - 1)
    spectrum[[0, -1]] /= 2
    phases = np.pi * np.outer(np.arange(count), np.arange(count)) / (count - 1)
    modes = np.stack([np.cos(phases), np.sin(phases)], axis=1)
    # XLA multiplies by a transpose far more slowly than by a copy of it.
    return {"z_modes": modes, "z_sums": modes.reshape(-1, count).T, "mode_inductance": spectrum}


def prefilter(count: int) -> Float[np.ndarray, "count+2 count"]:
    """From values at the nodes to the coefficients of a uniform cubic B-spline."""
    nodes, knots = np.arange(count), np.arange(-3, count + 3)
    at_nodes = scipy.interpolate.BSpline.design_matrix(nodes, knots, 3).toarray()
    not_a_knot = np.zeros((2, count + 2))
    not_a_knot[0, :5] = not_a_knot[1, -5:] = [1, -4, 6, -4, 1]
    inverse = np.linalg.inv(np.r_[at_nodes, not_a_knot])[:, :count]
    return np.where(np.abs(inverse) < 1e-18, 0, inverse)  # Denormal products are slow.


def _wall_points(wall: Points, spacing: float) -> Points:
    """Where the plasma may touch: every corner, and points at most `spacing` apart between."""
    sides = polygons.edges(wall)
    directions = sides / np.linalg.norm(sides, axis=1, keepdims=True)
    is_corner = (directions * np.roll(directions, 1, axis=0)).sum(axis=1) < np.cos(np.radians(8))
    corners = np.flatnonzero(is_corner) if is_corner.any() else np.array([0])
    points = []
    for start, end in zip(corners, np.r_[corners[1:], corners[0] + len(wall)], strict=True):
        path = wall[np.arange(start, end + 1) % len(wall)]
        count = int(np.ceil(np.linalg.norm(np.diff(path, axis=0), axis=1).sum() / spacing))
        points.append(polygons.along_path(path, np.arange(count) / count))
    return np.concatenate(points)
