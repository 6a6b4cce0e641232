"""MPO's curricula on a short tokamak task, and that task as a Gymnasium environment."""

import json
import warnings
import zipfile
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import magpilot
from magpilot.agents.catalogue import AGENTS, chosen_agent
from magpilot.agents.mpo.curriculum import Curriculum
from magpilot.agents.mpo.settings import MpoSettings
from magpilot.control.integrals import INTEGRALS
from magpilot.core import trees
from magpilot.runs.metrics import read_metrics
from magpilot.runs.run import Run, digest
from magpilot.tasks.catalogue import load_scenario

SHORT = {"duration": 0.05, "variations.preset": "none"}
TASK = """
base = "west-xpoint-maintain"
duration = 0.05
variations.preset = "none"

[reward.components]
plasma_current_average = { bad = 5000, weight = 0.1 }

[agent]
name = "mpo"
integral = "average"
actors = 4
evaluation_episodes = 4
hidden = [8]
critic = [8]
batch = 32
least_replay = 100
replay = 600
chunks = 5
chunk_share = 0.8
progressive = true

[[agent.stages]]
reward.components.boundary_flux.weight = 0

[[agent.stages]]
shaping = true
"""


class Interrupting(magpilot.Progress):
    def advance(self, share, metrics):
        if share >= 0.3:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    path = tmp_path_factory.mktemp("task") / "task.toml"
    path.write_text(TASK)
    return path


@pytest.fixture(scope="module")
def run(task):
    return magpilot.train(task, steps=1200, seed=3, out=task.with_name("whole"))


def test_a_resumed_curriculum_ends_with_the_same_weights(task, run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        magpilot.train(task, steps=1200, seed=3, out=tmp_path, progress=Interrupting())
    assert Run.open(tmp_path).checkpoint().learner["learner/count"] > 0
    magpilot.train(task, out=tmp_path, resume=True)
    resumed, whole = (Run.open(folder).checkpoint() for folder in (tmp_path, run))
    np.testing.assert_equal(resumed.learner, whole.learner)
    assert whole.controller["parameters/earlier0.output"].any()
    assert whole.controller["parameters/output"].any()


def test_stages_have_their_own_rewards_and_episodes_run_chunks(run):
    stored, metrics = Run.open(run).checkpoint().learner, read_metrics(run / "metrics.csv")
    rewards, kinds = stored["replay/steps/labels"], stored["replay/steps/kinds"]
    acted = rewards[(kinds == 0) & (rewards[..., 0] > 0)]
    assert np.abs(acted[:, 0] - acted[:, 1]).mean() > 1e-4
    lengths = np.concatenate([np.diff(np.flatnonzero(place)) - 1 for place in kinds])
    assert {10, 50} <= set(lengths)
    watched = np.isfinite(metrics["evaluator_return"])
    assert metrics["stage"][watched].tolist() == [1, 2]


def test_the_true_and_the_measured_current_have_the_same_average_error(run):
    stored = Run.open(run).checkpoint()
    states = trees.under("episodes/states", stored.learner)
    count, average, integral = (
        states[f"inner/integrals/{n}"] for n in ("count", "average", "integral")
    )
    assert count.any()
    np.testing.assert_allclose(30 * integral, count * average, rtol=1e-3, atol=1)
    np.testing.assert_array_equal(states["memory/count"], count + 1)
    measured = 0.005 * 5e5 * states["memory/current_integral"]
    np.testing.assert_allclose(measured[count > 0], average[count > 0], rtol=0.3, atol=1e3)


@pytest.mark.slow
def test_a_run_with_columns_is_scored_recorded_and_distilled(command, run):
    assert command("report", run, "--episodes", 2)[0] == 0
    scores = json.loads((run / "evaluation.json").read_text())
    assert len(scores["training"]["first_returns"]) == 2
    assert command("distil", run, "--steps", 1000, "--set", "agent.actors=4")[0] == 0
    assert magpilot.evaluate("runs/distilled", episodes=2).to_json()["completed"] == 2


def test_the_thesis_s_stages_add_the_shape_and_then_the_x_point():
    settings = MpoSettings.model_validate({"preset": "thesis"})
    scenario = load_scenario("west-xpoint-evolve")
    first, second, last = (set(r.in_use) for r in Curriculum.of(settings, scenario).rewards)
    assert first == {"centroid_r", "centroid_z", "plasma_current", "coil_currents"}
    assert second - first == {"boundary", "elongation", "minor_radius"}
    assert last - second == {
        "x_point",
        "x_point_flux",
        "x_point_field",
        "strike_flux",
        "limit_point",
    }
    assert len(Curriculum.of(settings, load_scenario("west-limiter-evolve")).stages) == 2


def test_the_integral_effects():
    errors, totals = np.random.default_rng(0).normal(size=20), dict.fromkeys(INTEGRALS, 0.0)
    for count, error in enumerate(errors, start=1):
        totals = {kind: INTEGRALS[kind](total, error, count) for kind, total in totals.items()}
    faded = 0.9 * errors[::-1] @ 0.1 ** np.arange(20)
    known = {"integral": errors.sum() / 30, "average": errors.mean(), "exponential": faded}
    assert totals == pytest.approx(known)


def test_gymnasium_s_checker_passes():
    environment = gym.make("magpilot/WestXpointMaintain-v0", overrides=SHORT)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(environment.unwrapped)
    environment.reset(seed=0)
    with pytest.raises(magpilot.InputError, match="11 finite"):
        environment.step(np.full(11, np.nan))
    steps = [environment.step(np.zeros(11, "f")) for _ in range(50)]
    assert [step[2:4] for step in steps] == 49 * [(False, False)] + [(False, True)]
    assert steps[-1][4]["outcome"] == "completed"
    assert 0 < steps[0][4]["boundary_error"] < 5e-3


@pytest.mark.parametrize("size", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_the_batched_environment_keeps_an_episode_s_last_observation(size):
    options = {"task": "west-xpoint-maintain", "overrides": SHORT}
    single, batched = (
        gym.make("magpilot/Task-v0", **options),
        gym.make_vec("magpilot/Task-v0", size, **options),
    )
    assert not isinstance(batched.unwrapped, gym.vector.SyncVectorEnv)
    batched = gym.wrappers.vector.RecordEpisodeStatistics(batched)
    first, _ = batched.reset(seed=4)
    np.testing.assert_array_equal(first[0], single.reset(seed=4)[0])
    steps, info = 0, {}
    while not info.get("_final_obs", [False])[0]:
        steps += 1
        seen, _, terminated, truncated, info = batched.step(np.zeros((size, 11), "f"))
        last = single.step(np.zeros(11, "f"))[0]
    assert terminated[0] != truncated[0]
    assert info["episode"]["l"][0] == steps
    np.testing.assert_allclose(info["final_obs"][0], last, atol=0.05)
    assert np.abs(seen[0] - last).max() > 0.2


def test_a_run_of_the_first_formats_opens_whole(tmp_path):
    zipfile.ZipFile(Path(__file__).with_name("run-format-1.zip")).extractall(tmp_path)
    run = Run.open(tmp_path)
    assert run.files_digest() == run.record.files_digest
    given = load_scenario(run.record.task, run.record.overrides | {"format": 1})
    assert digest(given.contents()) == run.record.given_digest
    assert run.scenario().settings.variations.is_none
    magpilot.train(run.record.task, out=tmp_path, resume=True)  # as its first command would
    controller, scenario = magpilot.load(tmp_path), run.scenario()
    reference = controller.reference(0)
    memory, volts = controller(
        controller.initial_memory(), 1.01 * reference.measurements, reference
    )
    np.testing.assert_array_equal(volts, reference.voltages)  # It is untrained.
    error = 0.01 * reference.measurements @ controller.inner.current_weights
    assert memory.inner.current_integral == pytest.approx(float(error) / 30, rel=1e-3)

    name, settings = chosen_agent(scenario, None)
    fresh, stored = AGENTS[name](scenario, settings, None).start(0), run.checkpoint().learner
    assert jax.tree.map(np.shape, trees.to_arrays(fresh)) == jax.tree.map(np.shape, stored)
