"""Inverse evolution, reconstruction and tabulated profiles, on WEST."""

import numpy as np
import pytest
from west_cases import ROUND, SHOT, boundary_gap, following, inverse, measured, replay, with_faults

import magpilot
from magpilot.formats.machines import load_machine
from magpilot.plasma import trajectory

WEST = load_machine("west")
RAISED = {"miller": {"centre": [2.3643, 0.03], "minor_radius": 0.53, "elongation": 1.05}}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["diffusion", "transport"])
def test_the_voltages_that_are_found_do_follow_the_request(model):
    snapshots = [{"time": 0} | ROUND, {"time": 0.1, "current": 5.5e5} | RAISED]
    case = following(snapshots, 0.1, coil_a=0, model=model, resistivity={"a": 4e-8})
    found = magpilot.solve(case)
    assert found.boundary_error < 1.5e-3
    assert found.plasma_current_error < 100
    replayed = magpilot.solve(replay(case, found)).slices[-1]
    assert boundary_gap(replayed, found.slices[-1]) < 2e-4
    assert replayed.plasma_current == pytest.approx(5.5e5, abs=200)
    assert abs(replayed.li3 - found.slices[0].li3) > 0.02


@pytest.mark.slow
def test_looking_ahead_meets_a_jump_better_within_the_limits(monkeypatch):
    case = following([{"time": 0.06} | ROUND, {"time": 0.07} | RAISED], 0.14, model="diffusion")
    found = magpilot.solve(case)
    assert (np.abs(found.voltages) / WEST.voltage_limits).max() == pytest.approx(1)
    monkeypatch.setattr(trajectory, "_MAX_ROUNDS", 1)
    assert found.boundary_error < 0.8 * magpilot.solve(case).boundary_error


@pytest.mark.slow
def test_a_coil_stops_at_its_limit_and_the_current_falls_short():
    case = following([{"time": 0} | ROUND], 0.3, -28000, model="diffusion", resistivity=3e-7)
    found = magpilot.solve(case)
    currents = np.array([list(piece.coil_currents.values()) for piece in found.slices])
    assert ((currents >= WEST.current_limits[0]) & (currents <= WEST.current_limits[1])).all()
    assert currents[-1, 0] < -29900
    assert found.slices[-1].plasma_current < 4.9e5


@pytest.mark.parametrize(("target", "coil_a"), [(SHOT, 8000), (SHOT, -2000), (ROUND, 0)])
def test_reconstruction_from_noisy_and_faulty_sensors(target, coil_a):
    true = inverse(target, coil_a, profile={"alpha": 2, "beta": 0.6, "gamma": 1.2}).slices[0]
    case = measured(true, seed=1)
    clean, faulty = magpilot.solve(case), magpilot.solve(with_faults(case, seed=2))
    for solution in (clean, faulty):
        (found,) = solution.slices
        assert boundary_gap(found, true) < 3e-3
        assert found.plasma_current == pytest.approx(true.plasma_current, rel=2e-3)
        assert found.q95 == pytest.approx(true.q95, rel=0.02)
        assert found.poloidal_beta + found.li3 / 2 == pytest.approx(
            true.poloidal_beta + true.li3 / 2, abs=0.03
        )
        assert 0.3 < solution.fit.misfit < 1.5
    assert (clean.fit.dead_sensors, clean.fit.rejected_sensors) == ([], [])
    assert (len(faulty.fit.dead_sensors), len(faulty.fit.rejected_sensors)) == (10, 5)
    if not true.limited:
        assert clean.slices[0].poloidal_beta == pytest.approx(true.poloidal_beta, abs=0.05)


@pytest.mark.slow
def test_a_solution_s_own_profiles_give_it_back_as_a_table():
    given = inverse(SHOT).slices[0]
    table = {key: getattr(given, key) for key in ("psi_n", "p_prime", "ff_prime")}
    again = inverse(SHOT, profile=table).slices[0]
    assert boundary_gap(given, again) < 2e-4
    assert (again.li3, again.poloidal_beta) == pytest.approx(
        (given.li3, given.poloidal_beta), rel=5e-3
    )
    np.testing.assert_allclose(again.p_prime, given.p_prime, atol=0.01 * given.p_prime[0])


def test_shape_figures_and_gaps_are_those_that_were_asked_for():
    miller = {"centre": [2.3443, 0], "minor_radius": 0.51, "elongation": 1.15, "triangularity": 0.1}
    found = inverse({"miller": miller}).slices[0]
    assert found.centre == pytest.approx(miller["centre"], abs=2e-3)
    assert (found.minor_radius, found.elongation) == pytest.approx((0.51, 1.15), rel=5e-3)
    assert (found.upper_triangularity, found.lower_triangularity) == pytest.approx(
        (0.1, 0.1), abs=0.01
    )
    assert found.area == pytest.approx(np.pi * 0.51**2 * 1.15, rel=0.01)
    assert found.gaps["outer"] == pytest.approx(3.0 - 2.8543, abs=3e-3)
    assert (found.wall_clearance, len(found.strike_points)) == (0, 0)
