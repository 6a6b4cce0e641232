"""WEST shot 53983, from its public flux map."""

import contourpy
import numpy as np
from peers import data_file
from scipy import ndimage, optimize
from scipy.interpolate import RectBivariateSpline

from magpilot.core import polygons

CURRENT = 487579.0  # A
R_B_TOROIDAL = 3.8338 * 2.37  # T m


class Shot:
    def __init__(self):
        path = data_file("west/equilibria/west_53983_psi.csv")
        table = np.genfromtxt(path, delimiter=",", skip_header=1).reshape(60, 60, 3)
        flux = -table[..., 2]  # stored with its minimum on axis
        nearest = ndimage.distance_transform_edt(np.isnan(flux), return_indices=True)[1]
        self.spline = RectBivariateSpline(table[0, :, 0], table[:, 0, 1], flux[tuple(nearest)].T)
        self.axis, self.x_point = self._null([2.5, 0.0]), self._null([2.19, -0.65])
        self.boundary_flux = self.spline.ev(*self.x_point)

        r, z = np.linspace(1.84, 3.0, 600), np.linspace(self.x_point[1], 0.7, 700)
        lines = contourpy.contour_generator(r, z, self.spline(r, z).T).lines
        closed = max(lines(self.boundary_flux + 2e-5), key=len)
        self.boundary = closed[:-1:8]

    def _null(self, guess):
        def gradient(point):
            return [self.spline.ev(*point, dx=1), self.spline.ev(*point, dy=1)]

        return optimize.fsolve(gradient, guess)

    def fitted_profile(self, r0=2.5):
        """Least squares against the current density that the flux map's curvature gives."""
        grid = np.stack(np.mgrid[1.85:3:0.01, -0.7:0.7:0.01], axis=-1).reshape(-1, 2)
        r, z = grid[polygons.distance_outside(self.boundary, grid) < -0.02].T
        value = self.spline.ev
        density = value(r, z, dx=1) / r**2 - (value(r, z, dx=2) + value(r, z, dy=2)) / r
        level = (value(*self.axis) - value(r, z)) / (value(*self.axis) - self.boundary_flux)

        def misfit(parameters):
            size, alpha, beta, gamma = parameters
            shape = (1 - np.clip(level, 0, 1) ** alpha) ** gamma
            return size * (beta * r / r0 + (1 - beta) * r0 / r) * shape - density

        _, alpha, beta, gamma = optimize.least_squares(misfit, [3, 1.5, 1, 1.4], bounds=(0, 99)).x
        return {"alpha": alpha, "beta": beta, "gamma": gamma, "r0": r0}

    def case(self, coil_a=8000.0):
        return {
            "machine": "west",
            "mode": "inverse",
            "plasma": {
                "current": CURRENT,
                "r_b_toroidal": R_B_TOROIDAL,
                "profile": self.fitted_profile(),
            },
            "coil_currents": {"A": coil_a},
            "target": {"boundary": self.boundary.tolist(), "x_points": [self.x_point.tolist()]},
        }
