"""An equilibrium as other codes exchange it: a flux map with its profiles."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from jaxtyping import Float
from scipy.constants import mu_0

from magpilot.core import polygons
from magpilot.core.errors import InputError
from magpilot.core.polygons import Points, Polygon
from magpilot.formats import cocos
from magpilot.machine.geometry import MAX_EXTENT, MAX_POINTS
from magpilot.machine.grid import node_positions

MAX_GRID = 1_025  # lines in each direction

Profile = Float[np.ndarray, " level"]
Map = Float[np.ndarray, "z r"]

_WARNED, _REFUSED = 0.05, 0.25  # shares of the current that are out of balance
_ON_BOUNDARY = 0.003  # in psi_n, for an X-point
_CHECK_NODES, _RAYS = 97, 128


@dataclass(frozen=True)
class StoredEquilibrium:
    """In SI units. `checked` puts it in our convention, and `exported` in any other."""

    r: Float[np.ndarray, " r"]
    z: Float[np.ndarray, " z"]
    flux: Map
    axis: Float[np.ndarray, " 2"]
    axis_flux: float
    boundary_flux: float
    plasma_current: float
    r0: float
    psi_n: Profile
    r_b_toroidal: Profile
    pressure: Profile
    p_prime: Profile
    ff_prime: Profile
    q: Profile
    boundary: Polygon
    wall: Polygon  # It may have no points.
    time: float = 0.0
    cocos: int = cocos.OURS  # of the file that it came from

    @cached_property
    def _spline(self) -> "scipy.interpolate.RectBivariateSpline":
        return scipy.interpolate.RectBivariateSpline(self.r, self.z, self.flux.T)

    def normalised(self, points: Points) -> Float[np.ndarray, " point"]:
        return (self._spline.ev(*points.T) - self.axis_flux) / (self.boundary_flux - self.axis_flux)

    @property
    def q95(self) -> float:
        return float(abs(np.interp(0.95, self.psi_n, self.q)))

    def checked(self, source: object, number: int | None, is_label: bool) -> "StoredEquilibrium":
        """Of values as a file has them. `number` is the convention that it is said to be in.

        A label is believed only if the values agree with it. A user must be right.
        """
        self._check_values(source)
        found = self._with_true_levels()
        rise, current = found.boundary_flux - found.axis_flux, found.plasma_current
        if not rise:
            raise InputError(source, "psi", "is the same on axis and boundary. Check the file.")
        if len(found.boundary) < 3:
            found = replace(found, boundary=found._traced_boundary())
        if not polygons.contains(found.boundary, found.axis[None])[0]:
            raise InputError(source, "boundary", "does not go round the axis. Check the file.")
        enclosed = 2 * np.pi * found._cell_currents()[0].sum()
        shown = cocos.identify(rise, current, enclosed, number is not None and number % 2 == 0)
        if number is not None and cocos.agree(number, shown):
            shown = number
        elif number is not None and not is_label:
            problem = f"its flux and current are those of COCOS {shown}, not {number}."
            raise InputError(source, "cocos", f"{problem} Give that, or leave it out.")
        else:
            shown = cocos.identify(rise, current, enclosed, False)
        toroidal, flux, _ = cocos.factors(shown)
        ours = replace(found._scaled(toroidal, 1 / flux, 1), cocos=shown)._with_true_slopes()
        if not (imbalance := ours.imbalance()) <= _REFUSED:
            problem = f"is out of force balance by {imbalance:.0%}: its flux, current, p' and FF' "
            raise InputError(source, "", f"{problem}disagree in every COCOS. Check its units.")
        if imbalance > _WARNED:
            warnings.warn(f"{source} is out of force balance by {imbalance:.0%}.", stacklevel=2)
        return ours

    def exported(self, number: int) -> "StoredEquilibrium":
        return self._scaled(*cocos.factors(number))

    def imbalance(self) -> float:
        """The greater share by which p' and FF' miss the total current, or its spread in the core.

        Second differences of a map are mostly noise, so the spread is smoothed first.
        """
        of_flux, of_profiles = self._cell_currents()
        blur = _CHECK_NODES / 14
        is_core = scipy.ndimage.gaussian_filter((of_flux != 0) * 1.0, blur, mode="constant") > 0.999
        miss, size = (
            np.abs(scipy.ndimage.gaussian_filter(currents, blur)[is_core]).sum()
            for currents in (of_flux - of_profiles, of_profiles)
        )
        return float(max(miss / (size + 1e-30), abs(of_profiles.sum() / self.plasma_current - 1)))

    def x_points(self) -> Points:
        """Those on the boundary: at most one below the axis and one above."""
        found, size = [], np.ptp(self.boundary[:, 0])
        for way in (-1, 1):
            point = self.boundary[(way * self.boundary[:, 1]).argmax()]
            for _ in range(20):
                r, z, rr, rz, zz = (
                    float(self._spline.ev(*point, *order))
                    for order in ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
                )
                step = np.linalg.lstsq([[rr, rz], [rz, zz]], [r, z])[0]
                point = point - step.clip(-size / 30, size / 30)
            is_saddle = np.abs(step).max() < 1e-6 and rr * zz < rz**2
            is_near = polygons.distance(self.boundary, point[None])[0] < size / 10
            if is_saddle and is_near and abs(self.normalised(point[None])[0] - 1) < _ON_BOUNDARY:
                found.append(point)
        return np.reshape(found, (-1, 2))

    def resampled(self, count: int) -> "StoredEquilibrium":
        """On an even grid of this many lines each way, with as many even levels."""
        r, z = (np.linspace(line[0], line[-1], count) for line in (self.r, self.z))
        levels, names = (
            np.linspace(0, 1, count),
            ["r_b_toroidal", "pressure", "p_prime", "ff_prime", "q"],
        )
        profiles = {name: np.interp(levels, self.psi_n, getattr(self, name)) for name in names}
        return replace(self, r=r, z=z, flux=self._spline(r, z).T, psi_n=levels, **profiles)

    def _check_values(self, source: object) -> None:
        for name, value in vars(self).items():
            if not (np.abs(value) < 1e15).all():
                raise InputError(source, name, "has a value that is not a number. Check the file.")
        places = np.r_[self.r, self.z, self.axis, self.boundary.ravel(), self.wall.ravel()]
        is_grid = all(
            3 < len(line) <= MAX_GRID + 1 and np.diff(line).min() > 1e-9
            for line in (self.r, self.z, self.psi_n)
        )
        faults = {
            f"needs from 4 to {MAX_GRID:,} rising values of R, Z and flux": not is_grid,
            "has a flux map of another size": self.flux.shape != (len(self.z), len(self.r)),
            f"reaches past {MAX_EXTENT:g} m": np.abs(places).max() > MAX_EXTENT,
            f"has a boundary of over {MAX_POINTS:,} points": len(self.boundary) > MAX_POINTS,
            "has no plasma current": abs(self.plasma_current) < 1,
        }
        for fault in (fault for fault, applies in faults.items() if applies):
            raise InputError(source, "", f"{fault}. Give an equilibrium in SI units.")

    def _with_true_levels(self) -> "StoredEquilibrium":
        """Some codes write the fluxes of the axis and the boundary in each other's place."""
        at_axis = self.normalised(self.axis[None])[0] if self.axis_flux != self.boundary_flux else 0
        if at_axis < 0.5:
            return self
        return replace(self, axis_flux=self.boundary_flux, boundary_flux=self.axis_flux)

    def _with_true_slopes(self) -> "StoredEquilibrium":
        """Some codes leave out p' and FF', or keep them in another convention than the flux."""
        if not (self.p_prime.any() or self.ff_prime.any()):
            levels = self.psi_n * (self.boundary_flux - self.axis_flux)
            p_prime, ff_prime = np.gradient(
                [self.pressure, self.r_b_toroidal**2 / 2], levels, axis=1
            )
            return replace(self, p_prime=p_prime, ff_prime=ff_prime)
        share = self._cell_currents()[1].sum() / self.plasma_current
        turns = np.clip(np.rint(np.log(abs(share) + 1e-30) / np.log(2 * np.pi)), -1, 1)
        factor = np.copysign((2 * np.pi) ** -turns, share)
        return replace(self, p_prime=factor * self.p_prime, ff_prime=factor * self.ff_prime)

    def _scaled(self, toroidal: int, flux: float, q: int) -> "StoredEquilibrium":
        return replace(
            self,
            flux=flux * self.flux,
            axis_flux=flux * self.axis_flux,
            boundary_flux=flux * self.boundary_flux,
            plasma_current=toroidal * self.plasma_current,
            r_b_toroidal=toroidal * self.r_b_toroidal,
            p_prime=self.p_prime / flux,
            ff_prime=self.ff_prime / flux,
            q=q * np.sign(self.plasma_current * self.r_b_toroidal[-1]) * np.abs(self.q),
        )

    def _cell_currents(self) -> tuple[Map, Map]:
        """By Ampere's law and by p' and FF', on a grid that just covers the boundary."""
        r, z = np.linspace(self.boundary.min(axis=0), self.boundary.max(axis=0), _CHECK_NODES).T
        nodes, spline = node_positions(r, z), self._spline
        area = (r[1] - r[0]) * (z[1] - z[0]) * polygons.contains(self.boundary, nodes)
        radii = np.maximum(nodes[:, 0], 1e-3)
        curvature = spline.ev(*nodes.T, 2, 0) + spline.ev(*nodes.T, 0, 2)
        of_flux = (spline.ev(*nodes.T, 1, 0) / radii - curvature) / (2 * np.pi * mu_0 * radii)
        p_prime, ff_prime = (
            np.interp(self.normalised(nodes), self.psi_n, slope)
            for slope in (self.p_prime, self.ff_prime)
        )
        of_profiles = 2 * np.pi * (radii * p_prime + ff_prime / (mu_0 * radii))
        return (area * of_flux).reshape(len(z), -1), (area * of_profiles).reshape(len(z), -1)

    def _traced_boundary(self) -> Polygon:
        """Along rays from the axis, to the boundary's flux or to where the flux turns back."""
        angles = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
        rays = np.c_[np.cos(angles), np.sin(angles)]
        lengths = np.linspace(0, np.hypot(np.ptp(self.r), np.ptp(self.z)) / 1.5, 600)
        points = []
        for ray in rays:
            levels = self.normalised(self.axis + lengths[:, None] * ray)
            is_past = (levels[:-1] >= 1) | ((np.diff(levels) <= 0) & (levels[:-1] > 0.9))
            end = int(is_past.argmax()) + 1
            points.append(self.axis + ray * np.interp(1, levels[:end], lengths[:end]))
        return np.array(points)
