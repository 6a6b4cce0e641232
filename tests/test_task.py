"""The control task, at training grade unless a test says otherwise."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from rollouts import random_voltage_episodes, rollout

import magpilot
from magpilot.agents.descent import with_operators
from magpilot.control.estimation import Estimator
from magpilot.control.integrals import INTEGRALS
from magpilot.control.signals import Layout
from magpilot.core import trees
from magpilot.machine.grade import REFERENCE, TRAINING
from magpilot.plasma import surfaces
from magpilot.plasma.flux_map import FluxMap
from magpilot.plasma.requests import interpolate
from magpilot.plasma.topology import refine, search
from magpilot.tasks.built_in import list_tasks
from magpilot.tasks.catalogue import load_scenario
from magpilot.tasks.environment import TaskEnvironment, start
from magpilot.tasks.task import Status, evaluation_key, training_key
from magpilot.tasks.tokamak import reach
from magpilot.tasks.tokamak.errors import ERRORS
from magpilot.tasks.tokamak.rewards import RewardSettings
from magpilot.tasks.tokamak.sensors import Sensors
from magpilot.tasks.tokamak.settings import SensorSettings

STEPS = 60
PLAIN = {"variations.preset": "none"}


@pytest.fixture(scope="module")
def scenario():
    return load_scenario("west-xpoint-maintain", PLAIN)


@pytest.fixture(scope="module")
def task(scenario):
    return scenario.task(TRAINING)


def first_state(task, number=0):
    return start(task, training_key(0), number)[0]


def planned_voltages(task):
    return np.array(task.schedule.voltages[:STEPS])


def test_the_built_in_scenarios_are_as_described_and_can_be_followed():
    scenarios = {name: load_scenario(name) for name in list_tasks() if "west" in name}
    for scenario in scenarios.values():
        assert scenario.out_of_reach() == []
        assert reach.plan_misses(scenario.settings, scenario.plan)["boundary"].max() < 4e-3
        assert scenario.plan.coil_currents[0, 0] == pytest.approx(8000)
    request = scenarios["west-limiter-evolve"].requests
    moves = np.abs(
        request.target.boundary[-1].mean(axis=0) - request.target.boundary[0].mean(axis=0)
    )
    assert (moves >= [0.05, 0.03]).all()
    assert np.ptp(request.extent[:, 1] / request.extent[:, 0]) >= 0.1
    transition = scenarios["west-xpoint-evolve"]
    assert 5 <= len(transition.settings.snapshots) <= 17
    assert transition.plan.limited[[0, -1]].tolist() == [True, False]


@pytest.mark.slow
def test_a_straight_line_to_an_x_point_is_named_and_a_solved_path_mends_it():
    full = load_scenario("west-xpoint-evolve")
    ends = full.with_settings(
        snapshots=full.settings.snapshots[:: len(full.settings.snapshots) - 1]
    )
    (problem,) = ends.out_of_reach()
    assert "cannot be reached from t = " in problem
    assert 'path = "solved"' in problem
    assert ends.with_settings(path="solved").with_path(magpilot.Progress()).out_of_reach() == []


def test_the_best_plan_beats_the_one_that_leaves_room_for_feedback(scenario):
    planned = reach.plan_misses(scenario.settings, scenario.plan)
    for name, error in scenario.at_best.items():
        assert 0 < error < np.sqrt(np.mean(planned[name] ** 2))


def test_a_late_snapshot_and_an_impossible_x_point_are_named():
    overrides = {"duration": 0.02, "snapshots[0].time": 300, "snapshots[0].x_points": [[2.9, 0.3]]}
    problems = " ".join(load_scenario("west-limiter-maintain", overrides).out_of_reach())
    assert "after the end" in problems
    assert "X-point cannot be reached" in problems


def test_a_longer_sensor_delay_delays_the_rates_too():
    sensors = Sensors.build(Layout(1, 1, 1), SensorSettings(delay=0.0032), 0.001)
    times = 1 - 0.001 * np.arange(len(sensors.taps))
    seen = sensors.exact(jnp.asarray(np.tile((1000 * (times - 1))[:, None] ** 2, 3)))
    assert np.asarray(seen) == pytest.approx([10.4, 10.4, 0, -6400, 6400], rel=1e-4)


@pytest.mark.slow
def test_running_out_of_flux_is_named():
    overrides = {"initial.coil_currents.A": -22000, "plasma.resistivity": 3e-7}
    problems = " ".join(load_scenario("west-limiter-maintain", overrides).out_of_reach())
    assert "cannot be driven" in problems
    assert "no current to spare in A" in problems


def test_requests_reach_each_coil_after_its_delay_and_within_its_limit(task, scenario):
    voltages = planned_voltages(task)
    voltages[10] = 1e5
    at_terminals = rollout(task, first_state(task), voltages)["signals"].voltages
    assert at_terminals.argmax(axis=0).tolist() == [12] + 10 * [13]
    np.testing.assert_allclose(at_terminals.max(axis=0), 0.9 * scenario.machine.voltage_limits)


def test_measurements_have_their_delay_and_noise(task, scenario):
    voltages = planned_voltages(task) + 200 * np.sin(np.arange(STEPS) / 3)[:, None]
    record, layout = rollout(task, first_state(task), voltages), Layout.of(scenario.machine)
    true = np.asarray(record["states"].plant.readings[:, 0], float)
    midway, rates = (true[1:] + true[:-1]) / 2, np.diff(true, axis=0) / 1e-3
    expected = {
        "probes": (midway[:, layout.probes], 1e-4),
        "loops": (midway[:, layout.loops], 1e-4),
        "coil_currents": (true[1:, layout.coil_currents], 25),
        "probe_rates": (rates[:, layout.differentiated], 0.05),
        "loop_voltage": (-rates[:, layout.loops][:, :1], 0.3),
    }
    assert len(layout.differentiated) == 55
    for kind, (values, deviation) in expected.items():
        noise = record["outcomes"].observation.measurements[1:, getattr(layout, kind)] - values
        assert np.sqrt((noise**2).mean()) == pytest.approx(deviation, rel=3 / np.sqrt(noise.size))
        assert abs((noise[1:] * noise[:-1]).mean()) < 4 * deviation**2 / np.sqrt(noise.size)


def test_the_sensors_give_the_plasma_current(task, scenario):
    machine, voltages = scenario.machine, planned_voltages(task)
    voltages[:, 0] += 1500
    record = rollout(task, first_state(task), voltages)
    seen, true = record["outcomes"].observation, record["signals"].plasma_current - 5e5
    estimator = Estimator.near(
        machine, task.plant.operators, scenario.requests.target.boundary[0], 5e5
    )
    estimate = (seen.measurements - seen.reference.measurements) @ estimator.plasma_current
    assert np.abs(true).max() > 5e3
    assert np.sqrt(np.mean((estimate - true) ** 2)) < 500


def test_each_way_to_end_has_its_own_status(task):
    def ending(task, state, voltages):
        status = np.asarray(rollout(task, state, voltages)["outcomes"].status)
        return Status(status[np.flatnonzero(status)[0]]), int(np.flatnonzero(status)[0])

    state, voltages = first_state(task), planned_voltages(task)
    late = eqx.tree_at(lambda s: s.step, state, jnp.int32(task.steps - 5))
    assert ending(task, late, voltages) == (Status.TIME_LIMIT, 4)
    strict = eqx.tree_at(lambda t: t.least_q95, task, jnp.float32(6))
    assert ending(strict, state, voltages) == (Status.LOW_Q95, 0)
    assert rollout(strict, state, voltages)["outcomes"].reward[0] == -0.5
    assert ending(task, state, voltages - 400 * (np.arange(11) == 9))[0] == Status.COIL_LIMIT
    voltages[7, 0] = np.nan
    assert ending(task, state, voltages)[0] == Status.SOLVER_FAILURE


def test_episodes_cover_the_stated_ranges_and_start_on_the_request(task):
    operators, rows = task.plant.operators, []

    @jax.jit
    def figures(plasma):
        state = plasma.equilibrium
        li, beta = surfaces.internal_inductance(state), surfaces.poloidal_beta(operators, state)
        # Once the current has settled, the same voltage drives it in every cell.
        resistance = 1 / ((state.height > 0) / plasma.cell_resistance(operators)).sum()
        return (
            li,
            beta,
            resistance * (state.plasma_current - 4e4),
            state.coil_currents(operators)[0],
        )

    for number in range(200):
        state = first_state(task, number)
        assert state.plant.solved
        rows.append(figures(state.plant.plasma))
    assert np.min(rows, axis=0) == pytest.approx([0.72, 0.1, 0.3, 8000], abs=0.1)
    assert np.max(rows, axis=0) == pytest.approx([1.45, 1.1, 1.7, 8000], rel=0.15)


def test_boundary_flux_is_continuous_from_limited_through_double_null(task):
    operators = task.plant.operators
    round_task = load_scenario("west-limiter-maintain", PLAIN).task(TRAINING)
    limited, lower = (first_state(t).plant.plasma.equilibrium.flux for t in (round_task, task))

    def topology_of(flux):
        flux_map = FluxMap.through(operators, flux)
        found = refine(flux_map, search(operators, flux_map, jnp.array([2.45, 0.0])))
        return found.boundary_flux, found.limited, found.limit_point[1]

    maps = interpolate(np.linspace(0, 2, 400), np.arange(3), [limited, lower, lower[::-1]])
    flux, is_limited, height = jax.jit(jax.vmap(topology_of))(maps)
    assert is_limited[0]
    assert {-1, 1} <= set(np.sign(height[~is_limited]).tolist())
    # It is the flux somewhere, so it can change no faster than the map does.
    fastest = np.abs(np.diff(maps, axis=0))[:, operators.open_cells].max(axis=1)
    assert (np.abs(np.diff(flux)) <= fastest).all()


@pytest.mark.slow
def test_random_full_scale_voltages_give_no_nan(task):
    outcomes = random_voltage_episodes(task, episodes=24, seed=0)
    assert outcomes["not finite"] == 0
    assert sum(outcomes.values()) == 24


def test_an_environment_keeps_the_last_observation_and_starts_afresh(task):
    short = eqx.tree_at(lambda t: t.least_q95, task, jnp.float32(6))
    environment, longer = (TaskEnvironment(short, size, evaluation_key(0)) for size in (2, 4))
    environment.reset()
    following, outcome = environment.step(jnp.full((2, 11), 300.0))
    assert outcome.terminal.all()
    assert outcome.observation.reference.time.tolist() == pytest.approx([1e-3, 1e-3])
    assert eqx.tree_equal(jax.device_get(following), trees.take(longer.reset(), slice(2, 4)))


def test_error_estimates_agree_with_the_true_contour(task):
    voltages = planned_voltages(task)
    voltages[:, 4] += 150
    signals = trees.take(rollout(task, first_state(task), voltages)["signals"], 25)
    goal = dataclasses.replace(trees.take(task.goals, 26), integrals=dict.fromkeys(INTEGRALS, 0.0))
    errors = jax.jit(lambda: {name: measure(signals, goal) for name, measure in ERRORS.items()})()
    errors = jax.device_get(errors)
    assert np.median(errors["boundary"][0]) > 1e-3
    np.testing.assert_allclose(
        errors["boundary_flux"][0], errors["boundary"][0], rtol=0.25, atol=5e-4
    )
    assert errors["x_point_offset"][0][0] == pytest.approx(errors["x_point"][0][0], rel=0.15)
    assert errors["x_point"][1].tolist() == [True, False]
    # The middle gap is on the outer midplane, where the first requested point is.
    assert errors["gaps"][0][1] == pytest.approx(errors["boundary"][0][0], rel=0.15, abs=3e-4)
    for name in ("x_point_flux", "strike_flux", "limit_point", "elongation", "centroid_r"):
        assert errors[name][0][0] < 0.03
    for preset in ("limiter-maintain", "limiter-evolve", "xpoint-maintain", "xpoint-evolve"):
        reward = RewardSettings.model_validate({"preset": f"thesis-{preset}"})
        total, parts = jax.jit(reward.log_scores)(signals, goal)
        assert min(parts.values()) < total < max(parts.values())


@pytest.mark.parametrize(
    ("grade", "model"),
    [(TRAINING, "diffusion"), (TRAINING, "transport"), (REFERENCE, "diffusion")],
)
@pytest.mark.slow
def test_gradients_match_finite_differences(grade, model):
    scenario = load_scenario("west-xpoint-maintain", PLAIN | {"plasma.model": model})
    # Differences need float64, and a tolerance far below their own size.
    exact = dataclasses.replace(grade, double_precision=True, tolerance=1e-10)
    with exact.precision():
        task = scenario.task(exact)
        state, random = first_state(task), np.random.default_rng(0)
        voltages = planned_voltages(task)[:8] + 0.2 * scenario.voltage_limits * random.normal(
            size=(8, 11)
        )

        def loss(voltages, task, state):
            def step(state, volts):
                state, outcome = task.step(state, volts)
                return state, outcome.loss

            return jax.lax.scan(step, state, voltages)[1].sum()

        @eqx.filter_jit
        def with_slope(voltages, direction, task, state):
            """Training needs the reverse mode. The forward one compiles in half the time."""
            if grade == REFERENCE:
                return jax.jvp(lambda v: loss(v, task, state), (voltages,), (direction,))
            value, gradient = jax.value_and_grad(loss)(voltages, task, state)
            return value, (gradient * direction).sum()

        for direction in 2e-3 * scenario.voltage_limits * random.normal(size=(2, 8, 11)):
            (low, _), (_, slope), (high, _) = (
                with_slope(voltages + way * direction, direction, task, state) for way in (-1, 0, 1)
            )
            assert float(slope) == pytest.approx(float(high - low) / 2, rel=5e-3)
            if (grade, model) == (TRAINING, "diffusion"):
                roughened = with_operators(task, rough_slopes=True)
                rough = with_slope(voltages, direction, roughened, state)[1]
                assert float(rough) == pytest.approx(float(slope), rel=0.1)
