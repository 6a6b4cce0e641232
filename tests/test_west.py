"""The solver on WEST, with its iron."""

import numpy as np
import pytest
from full_iron import FullIron
from peers import data_file
from shot import Shot

import magpilot
from magpilot.core import polygons
from magpilot.formats.machines import load_machine
from magpilot.machine.grade import REFERENCE
from magpilot.tasks.catalogue import load_scenario

DIVERTED = load_scenario("west-xpoint-maintain").settings.snapshots[0]
PLASMA = {"current": 5e5, "r_b_toroidal": 9.09, "profile": {"beta": 0.8}}


def inverse(target, coil_a=8000):
    case = {"machine": "west", "mode": "inverse", "plasma": PLASMA, "target": target}
    return magpilot.solve(case | {"coil_currents": {"A": coil_a}})


def test_the_description_has_every_part():
    west = load_machine("west")
    assert (len(west.coils), len(west.probe_table), len(west.loop_positions)) == (11, 110, 17)
    assert "loop: arc" in west.assumptions()
    published = np.genfromtxt(data_file("west/limiter_convex.csv"), delimiter=",", names=True)
    points = np.c_[published["r_m"], published["z_m"]]
    assert polygons.distance(west.wall_polygon, points).max() < 2e-3


def test_shot_53983():
    shot = Shot()
    ours = magpilot.solve(shot.case()).slices[0]
    assert polygons.distance(ours.boundary, shot.boundary).max() < 3e-3
    assert np.linalg.norm(ours.axis - shot.axis) < 1e-2
    assert np.linalg.norm(ours.x_points[0] - shot.x_point) < 3e-3
    assert polygons.distance(DIVERTED.curve(), shot.boundary).max() < 2e-3


@pytest.mark.slow
def test_reduced_iron_matches_finite_elements_through_the_knee():
    with REFERENCE.precision():
        full = FullIron(load_machine("west"), REFERENCE)
        for coil_a in (8000, 0, -2000, -4000, -14000):
            assert full.boundary_shift(DIVERTED.target(64), 5e5, coil_a) < 5e-4


def test_direct_solve_reproduces_inverse_within_limits():
    found = inverse(DIVERTED.model_dump(include={"boundary", "x_points"})).slices[0]
    low, high = load_machine("west").current_limits
    currents = np.array(list(found.coil_currents.values()))
    assert currents[0] == pytest.approx(8000)
    assert ((currents >= low - 1e-6) & (currents <= high + 1e-6)).all()
    case = {
        "machine": "west",
        "mode": "direct",
        "plasma": PLASMA,
        "coil_currents": found.coil_currents,
    }
    again = magpilot.solve(case).slices[0]
    assert not again.limited
    assert polygons.distance(found.boundary, again.boundary).max() < 1e-4


@pytest.mark.slow
def test_double_null_keeps_both_x_points():
    lower = np.array([point for point in DIVERTED.boundary if point[1] < -0.02])
    outline = np.r_[lower, lower[::-1] * [1, -1]]
    (r, z), target = DIVERTED.x_points[0], {"boundary": outline.tolist()}
    solution = inverse(target | {"x_points": [[r, z], [r, -z]]})
    found = solution.slices[0]
    assert solution.growth_rate > 0
    for x_point in ([r, z], [r, -z]):
        assert np.linalg.norm(found.x_points - x_point, axis=1).min() < 0.01
        assert polygons.distance(found.boundary, np.array([x_point])).item() < 0.03


@pytest.mark.slow
def test_coils_that_hold_no_plasma_are_an_error(command, tmp_path):
    (tmp_path / "case.toml").write_text(
        'machine = "west"\nmode = "direct"\n[plasma]\ncurrent = 5e5\nr_b_toroidal = 9\n'
        "[coil_currents]\nA = 20000\nFh = 1000\nFb = 1000\nEh = 1300\nEb = 1300\n"
    )
    status, output, errors = command("solve", "case.toml", "--json")
    assert (status, output) == (1, "")
    assert "no equilibrium" in errors
