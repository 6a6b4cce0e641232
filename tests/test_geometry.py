"""Fields, shapes and small solvers, against closed forms and seeded random cases."""

import jax
import numpy as np
import pytest
from scipy.constants import mu_0
from scipy.optimize import lsq_linear

from magpilot.core import polygons
from magpilot.machine.conductors import discretise
from magpilot.machine.description import Machine
from magpilot.machine.green import mutual_inductance, probe_readings
from magpilot.plasma.least_squares import minimise_within
from magpilot.plasma.requests import requests_at
from magpilot.plasma.shapes import Miller, Shape, Snapshot, resample


def machine_with(winding, passives=()):
    coil = {
        "name": "c",
        "windings": [winding],
        "resistance": 0,
        "current_limits": [-1, 1],
        "voltage_limit": 1,
    }
    wall = {"outline": [[3.8, -0.2], [4.2, -0.2], [4.2, 0.2], [3.8, 0.2]]}
    return Machine.model_validate(
        {"name": "m", "wall": wall, "coils": [coil], "passives": passives}
    )


def test_distant_rings_couple_as_dipoles():
    expected = mu_0 * np.pi * 0.5**2 * 0.3**2 / (2 * 40.0**3)
    assert mutual_inductance(0.5, 0.3, 40.0, 1e-3) == pytest.approx(expected, rel=1e-3, abs=0)


def test_field_near_the_axis_of_a_ring():
    def flux_at(points):
        return mutual_inductance(points[:, :1], 2.0, points[:, 1:], 1e-3)

    vertical, radial = probe_readings(flux_at, np.array([[0.01, 1, np.pi / 2], [0.01, 1, 0]]))[:, 0]
    assert vertical == pytest.approx(mu_0 * 4 / (2 * 5**1.5), rel=1e-4)
    assert radial == pytest.approx(3 * mu_0 * 4 * 0.01 / (4 * 5**2.5), rel=1e-3)


def test_inductance_of_a_thin_square_coil():
    machine = machine_with({"centre": [2, 0], "size": [0.04, 0.04], "turns": 10})
    expected = 100 * mu_0 * 2 * (np.log(8 * 2 / (0.44705 * 0.04)) - 2)
    assert discretise(machine).inductance()[0, 0] == pytest.approx(expected, rel=2e-3)


def test_slowest_time_constant_of_a_thin_toroidal_shell():
    arc = {"centre": [4, 0], "radius": 0.3, "degrees": [0, 360]}
    shell = {"name": "s", "shell": [arc], "thickness": 0.005, "resistivity": 1e-6}
    conductors = discretise(
        machine_with({"centre": [1, 0], "size": [0.1, 0.1], "turns": 1}, [shell])
    )
    times = np.linalg.eigvals(conductors.inductance()[1:, 1:] / conductors.resistance[1:, None])
    inductance, resistance = mu_0 * 4 * (np.log(8 * 4 / 0.3) - 2), 1e-6 * 4 / (0.3 * 0.005)
    assert times.real.max() == pytest.approx(inductance / resistance, rel=0.02)


@pytest.mark.parametrize("seed", range(10))
def test_bounded_least_squares_agrees_with_scipy(seed):
    random = np.random.default_rng(seed)
    matrix, wanted = random.normal(size=(12, 7)), 3 * random.normal(size=12)
    lower = random.normal(size=7) - 0.5
    upper = lower + random.uniform(0.1, 2, 7)
    with jax.enable_x64():
        ours = jax.jit(minimise_within)(matrix.T @ matrix, -matrix.T @ wanted, lower, upper)
    np.testing.assert_allclose(
        ours, lsq_linear(matrix, wanted, (lower, upper), "bvls").x, atol=1e-8
    )


@pytest.mark.parametrize("seed", range(8))
def test_resampling_ignores_direction_start_and_a_closing_point(seed):
    random = np.random.default_rng(seed)
    miller = Miller(
        centre=(3, random.normal()),
        minor_radius=random.uniform(0.2, 1),
        elongation=random.uniform(0.8, 2),
        triangularity=random.uniform(-0.5, 0.5),
    )
    points = resample(Shape(miller=miller).curve(), 32)
    typed = np.roll(miller.points()[::-2], random.integers(64), axis=0)
    again = resample(Shape(boundary=[*typed.tolist(), typed[0].tolist()]).curve(), 32)
    np.testing.assert_allclose(again, points, atol=2e-4)
    assert points[0] == pytest.approx(np.add(miller.centre, [miller.minor_radius, 0]), abs=1e-4)
    assert polygons.area(points) > 0


def test_a_circle_is_resampled_evenly_from_the_outer_midplane():
    angles = np.arange(32) * np.pi / 16
    points = resample(Shape(miller=Miller(centre=(2, 1), minor_radius=0.5)).curve(), 32)
    np.testing.assert_allclose(
        points, [2, 1] + 0.5 * np.c_[np.cos(angles), np.sin(angles)], atol=1e-5
    )


def test_snapshots_are_interpolated_and_x_points_need_both_ends():
    def snapshot(time, radius, x_points):
        miller = Miller(centre=(2, 0), minor_radius=radius)
        return Snapshot(time=time, current=1e6 * radius, miller=miller, x_points=x_points)

    snapshots = [snapshot(0, 0.2, []), snapshot(1, 0.4, [(2, -0.6)]), snapshot(2, 0.4, [(2, -0.8)])]
    request = requests_at(snapshots, np.array([0, 0.5, 0.999, 1, 1.5, 9]))
    assert request.plasma_current[[1, 5]] == pytest.approx([3e5, 4e5])
    assert request.target.boundary[1, 0] == pytest.approx([2.3, 0], abs=1e-5)
    assert request.target.has_x_points[:, 0].tolist() == [False, False, False, True, True, True]
    assert not request.target.has_x_points[:, 1].any()
    assert request.target.x_points[3:, 0, 1] == pytest.approx([-0.6, -0.7, -0.8])
