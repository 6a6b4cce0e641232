"""Axisymmetric magnetostatics with saturating iron, on one stretched tensor grid.

Only the difference between a solution with iron and one without is ever used. The errors near
the currents, and those of the far boundary, are common to both and cancel.
"""

import itertools

import numpy as np
from jaxtyping import Float
from scipy import linalg, sparse
from scipy.constants import mu_0
from scipy.interpolate import make_interp_spline

from magpilot.core import polygons
from magpilot.core.errors import ConvergenceError
from magpilot.core.polygons import Points
from magpilot.machine import magnetisation
from magpilot.machine.description import Iron

Nodal = Float[np.ndarray, "node ..."]  # At the inner nodes: the flux is zero on the rest.
Fields = Float[np.ndarray, "element 4 field"]

_CELLS_ACROSS = 80


class IronMesh:
    def __init__(self, iron: Iron, cover: Points) -> None:
        """`cover` has points that the fine part of the grid must include, beside the iron."""
        outlines = [np.array(outline) for outline in iron.outlines]
        vertices = np.concatenate(outlines)
        extent = np.concatenate([vertices, cover])
        spacing = extent[:, 0].max() / _CELLS_ACROSS
        self.r = _lines(np.r_[0, vertices[:, 0]], np.r_[0, extent[:, 0]], spacing)
        self.r = self.r[self.r >= 0]
        self.z = _lines(vertices[:, 1], extent[:, 1], spacing)
        self.curve = magnetisation.tabulate(iron)

        middles = np.meshgrid((self.r[1:] + self.r[:-1]) / 2, (self.z[1:] + self.z[:-1]) / 2)
        centres = np.stack(middles, axis=-1).reshape(-1, 2)
        in_iron = np.any([polygons.contains(outline, centres) for outline in outlines], axis=0)
        volumes = np.outer(np.diff(self.z), np.pi * np.diff(self.r**2)).ravel()
        induction = self._induction_operator()
        in_air = np.repeat(~in_iron, 4)
        self.volumes = volumes[in_iron]
        # Four rows for each iron element, whose squares add up to its mean B squared.
        self.induction = induction[~in_air]
        air_weights = sparse.diags_array(np.repeat(volumes[~in_iron], 4) / mu_0)
        self._air_stiffness = induction[in_air].T @ air_weights @ induction[in_air]

    def _induction_operator(self) -> sparse.csr_array:
        """B on the four edges of each element. A uniform field is exact, even on the axis."""
        nr, nz = len(self.r), len(self.z)

        def ends(count: int, offset: int) -> sparse.sparray:
            return sparse.eye_array(count - 1, count, k=offset)

        over_ring = sparse.diags_array(1 / (np.pi * np.diff(self.r**2)))
        over_height = sparse.diags_array(1 / np.diff(self.z))
        over_girth = sparse.diags_array(np.r_[0, 1 / (2 * np.pi * self.r[1:])])
        vertical = over_ring @ (ends(nr, 1) - ends(nr, 0))
        radial = over_height @ (ends(nz, 1) - ends(nz, 0))
        by_edge = [sparse.kron(ends(nz, side), vertical) for side in (0, 1)]
        by_edge += [sparse.kron(radial, ends(nr, side) @ over_girth) for side in (0, 1)]
        by_element = np.arange(4 * (nr - 1) * (nz - 1)).reshape(4, -1).T.ravel()
        return sparse.vstack(by_edge).tocsr()[by_element][:, self._inner()] / np.sqrt(2)

    def _inner(self) -> np.ndarray:
        return np.arange(len(self.r) * len(self.z)).reshape(len(self.z), -1)[1:-1, 1:-1].ravel()

    def nearest_nodes(self, points: Points) -> Points:
        nearest = [
            lines[np.abs(lines - column[:, None]).argmin(axis=1)]
            for lines, column in zip((self.r, self.z), points.T, strict=True)
        ]
        return np.unique(np.stack(nearest, axis=1), axis=0)

    def deposit(self, points: Points) -> sparse.csr_array:
        """The nodal currents of 1 A at each point."""
        return self._interpolation(points).T.tocsr()

    def _interpolation(self, points: Points) -> sparse.csr_array:
        """Cubic through the four nearest lines in each direction."""
        factors = []
        for lines, column in zip((self.z, self.r), points.T[::-1], strict=True):
            index = np.clip(np.searchsorted(lines, column) - 2, 0, len(lines) - 4)[:, None]
            index = index + np.arange(4)
            weights = np.ones(index.shape)
            for own, other in itertools.permutations(range(4), 2):
                weights[:, own] *= column - lines[index[:, other]]
                weights[:, own] /= lines[index[:, own]] - lines[index[:, other]]
            factors.append((index, weights))
        (z_index, z_weights), (r_index, r_weights) = factors
        nodes = z_index[:, :, None] * len(self.r) + r_index[:, None]
        weights = z_weights[:, :, None] * r_weights[:, None]
        rows = np.repeat(np.arange(len(points)), 16)
        shape = (len(points), len(self.r) * len(self.z))
        return sparse.csr_array((weights.ravel(), (rows, nodes.ravel())), shape)[:, self._inner()]

    def sample(self, flux: Nodal, points: Points) -> Float[np.ndarray, "point ..."]:
        return self._interpolation(points) @ flux

    def solve_linear(self, reluctivity: np.ndarray | float, currents: Nodal) -> Nodal:
        """The flux, with the given H / B in the iron's elements."""
        return _solve_banded(self._stiffness(reluctivity), currents)

    def solve(self, currents: Nodal, guess: Nodal, tolerance: float = 1e-6) -> Nodal:
        """The flux with saturating iron, by Newton's method with a line search."""
        flux = guess
        for _ in range(100):
            imbalance = currents - self._currents(flux)
            step = self.solve_near(flux, imbalance)
            if np.abs(self.induction @ step).max() < tolerance:  # T
                return flux + step
            # The energy is convex, so its slope along the step says when we have overshot.
            descent = imbalance @ step
            while (self._currents(flux + step) - currents) @ step > 0.5 * descent:
                step, descent = 0.6 * step, 0.6 * descent
            flux = flux + step
        raise ConvergenceError("The iron's field did not converge. Check iron.bh_curve.")

    def solve_near(self, flux: Nodal, currents: Nodal) -> Nodal:
        """The change of this flux that small changes of current make."""
        induction, secant, curvature = self._material(flux)
        by_element = sparse.csr_array(
            (induction.ravel(), np.arange(induction.size), np.arange(0, induction.size + 1, 4))
        )
        along_field = by_element @ self.induction
        hessian = self._stiffness(secant)
        hessian += along_field.T @ sparse.diags_array(self.volumes * curvature) @ along_field
        return _solve_banded(hessian, currents)

    def fields(self, flux: Nodal, changes: Nodal) -> tuple[Fields, Fields]:
        """B and H in the iron: of this flux, then of each small change of it."""
        induction, secant, curvature = self._material(flux)
        small = (self.induction @ changes).reshape(len(secant), 4, -1)
        along_field = np.einsum(
            "e,ec,ed,edk->eck", curvature, induction, induction, small, optimize=True
        )
        both = np.dstack([induction, small])
        return both, secant[:, None, None] * both + np.dstack([0 * induction, along_field])

    def _material(self, flux: Nodal) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        induction = (self.induction @ flux).reshape(-1, 4)
        return induction, *magnetisation.reluctivity(self.curve, (induction**2).sum(axis=1))

    def _currents(self, flux: Nodal) -> Nodal:
        """Those that would make this flux."""
        induction, secant, _ = self._material(flux)
        strength = (self.volumes * secant)[:, None] * induction
        return self._air_stiffness @ flux + self.induction.T @ strength.ravel()

    def _stiffness(self, reluctivity: np.ndarray | float) -> sparse.csr_array:
        weights = sparse.diags_array(np.repeat(self.volumes * reluctivity, 4))
        return self._air_stiffness + self.induction.T @ weights @ self.induction


def _lines(required: np.ndarray, extent: np.ndarray, spacing: float) -> np.ndarray:
    """Through the required values, `spacing` apart at most, then growing to the far boundary."""
    low, high = extent.min(), extent.max()
    fixed = np.unique(np.round(np.r_[required, low, high], 4))
    counts = np.ceil(np.diff(fixed) / spacing - 1e-6)
    fine = make_interp_spline(np.r_[0, np.cumsum(counts)], fixed, k=1)(np.arange(counts.sum() + 1))
    outward = np.cumsum(spacing * 1.4 ** np.arange(1, 17))
    return np.r_[low - outward[::-1], fine, high + outward]


def _solve_banded(matrix: sparse.sparray, right: Nodal) -> Nodal:
    """A tensor grid gives a narrow band, where Cholesky is several times faster than sparse LU."""
    lower = sparse.tril(matrix).tocoo()
    band = np.zeros(((lower.row - lower.col).max() + 1, matrix.shape[0]), order="F")
    band[lower.row - lower.col, lower.col] = lower.data
    return linalg.solveh_banded(band, right, lower=True, overwrite_ab=True, check_finite=False)
