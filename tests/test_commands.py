"""Users' commands, end to end, on a short task."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import exported
import jax
import numpy as np
import pytest
import tomlkit
import xarray as xr

import magpilot
from magpilot.agents.gradient import GradientAgent, GradientSettings
from magpilot.agents.recordings import recorded_rows
from magpilot.control.network import network
from magpilot.core import polygons
from magpilot.formats.machines import machine_path
from magpilot.runs.metrics import read_metrics
from magpilot.runs.run import Run
from magpilot.tasks.catalogue import load_scenario

ROUND = 1024  # steps
MARKUP = "</script><img src=x onerror=alert(1)>$\\frac$"
TASK = """
base = "west-xpoint-maintain"
machine = "ours.toml"
duration = 0.05
"""


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    text = machine_path("west").read_text(encoding="utf-8")
    text = text.replace('"WEST"', f"'{MARKUP}'").replace('"Xh"', f"'{MARKUP}'")
    (folder / "ours.toml").write_text(text, encoding="utf-8")
    (folder / "task.toml").write_text(TASK)
    return folder / "task.toml"


@pytest.fixture(scope="module")
def run(task, tmp_path_factory):
    """Moved after training, since a run must stand alone."""
    folder = tmp_path_factory.mktemp("runs")
    return magpilot.train(task, steps=30 * ROUND, out=folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def page(task, run):
    untrained = magpilot.train(task, steps=0, out=run.with_name("untrained"))
    return magpilot.report(run, episodes=2, beside=untrained)


def scores(command, *arguments):
    status, output, _ = command("evaluate", *arguments, "--episodes", 2, "--json")
    assert status == 0
    return json.loads(output)


@pytest.mark.parametrize("agent", ["gradient", pytest.param("pid", marks=pytest.mark.slow)])
def test_feedback_beats_feed_forward(command, task, run, page, agent):
    before = json.loads((run / "evaluation.json").read_text())["beside"]
    after = scores(command, magpilot.train(task, agent=agent.upper(), steps=60 * ROUND, out=agent))
    assert (after["episodes"], after["completed"], after["failures"]) == (2, 2, {})
    assert after["by_episode"][1]["variations"] == before["by_episode"][1]["variations"]
    assert after["mean_return"] > before["mean_return"]
    assert after["plasma_current_rmse"] < before["plasma_current_rmse"] / 2
    assert after["boundary_rmse"] < 5e-3
    assert after["x_point_rmse"] < 1e-2


@pytest.mark.slow
def test_gains_from_the_linear_model_alone_beat_feed_forward(command, task, run, page):
    before = json.loads((run / "evaluation.json").read_text())["beside"]
    after = scores(command, magpilot.train(task, agent="pid", steps=0, out="pid"))
    assert after["plasma_current_rmse"] < before["plasma_current_rmse"] / 2
    assert after["boundary_rmse"] < before["boundary_rmse"]
    assert "neural network" in command("train", task, "--from", "pid", "--agent", "gradient")[2]


@pytest.mark.slow
def test_the_default_controller_is_clear_of_fast_oscillation(tmp_path):
    """With no charge for chatter, it has a pole near 400 Hz that grows at 10 to 30 /s."""
    run = magpilot.train("west-xpoint-evolve", steps=180_000, out=tmp_path)
    for moment in magpilot.margins(run)["moments"]:
        assert all(growth < 0 for growth, frequency in moment["poles"] if frequency > 100)
        assert moment["growth_rate"] < 4
        assert not moment["is_stable"] or moment["greatest_gain"] > 1.3


def test_the_maps_show_what_each_variation_costs(run, page):
    found = json.loads((run / "evaluation.json").read_text())
    maps, open_loop = found["robustness"]["maps"], found["beside"]["robustness"]["maps"]
    assert list(maps) == list(found["by_episode"][0]["variations"])
    errors = [point["boundary_rmse"] for point in maps["displacement"]]
    assert errors == sorted(errors)
    assert errors[-1] > 2 * errors[0]
    assert maps["dead_probes"][0]["completed"] == found["robustness"]["episodes"]
    # With no feedback, the sensors cannot matter.
    assert np.ptp([point["boundary_rmse"] for point in open_loop["dead_probes"]]) < 1e-6


@pytest.mark.slow
def test_training_starts_from_an_earlier_run_and_then_stands_alone(command, task, run):
    shutil.copytree(run, "earlier")
    refine = "train", task, "--set", "snapshots[0].current=4e5", "--out", "refined"
    assert command(*refine, "--from", "earlier", "--steps", 0)[0] == 0
    old, new = (magpilot.load(folder).inner for folder in (run, "refined"))
    np.testing.assert_equal(
        *jax.device_get([(c.parameters, c.current_weights) for c in (old, new)])
    )
    assert np.abs(new.schedule.voltages - old.schedule.voltages).max() > 10
    shutil.rmtree("earlier")
    assert command(*refine, "--resume", "--steps", ROUND)[0] == 0
    new = magpilot.load("refined").inner
    np.testing.assert_array_equal(new.current_weights, old.current_weights)
    assert 0 < np.abs(new.parameters["0"] - old.parameters["0"]).max() < 0.01
    assert "--from" in command(*refine, "--resume", "--from", run)[2]


def test_failures_are_counted_and_kept(command, run):
    result = scores(command, run, "--set", "limits.q95=4.9")
    assert (result["completed"], result["failures"], result["mean_return"]) == (
        0,
        {"low_q95": 2},
        -0.5,
    )
    assert [episode["steps"] for episode in result["by_episode"]] == [1, 1]
    assert result["boundary_rmse"] > 0


def test_a_controller_is_told_of_a_new_request_and_not_of_a_changed_plant(run, monkeypatch):
    monkeypatch.setattr("magpilot.assessment.evaluation.run_episodes", lambda _, used, *__: used)
    stored = magpilot.load(run).inner.schedule.voltages
    changes = ({"plasma.resistivity": 2e-7}, {"snapshots[0].current": 4e5})
    plant, request = (
        magpilot.evaluate(run, overrides=c).traces.inner.schedule.voltages for c in changes
    )
    assert np.array_equal(plant, stored)
    assert np.abs(request - stored).max() > 10


@pytest.mark.slow
def test_training_on_keeps_the_finished_controller_and_refuses_an_edited_task(command, run):
    shutil.copytree(run, "longer")
    resume = ("train", "longer/task.toml", "--out", "longer", "--resume", "--steps")
    assert "already" in command(*resume, ROUND)[2]
    assert Run.open("longer").record == Run.open(run).record
    for rounds in (31, 32, 33):
        assert command(*resume, rounds * ROUND)[0] == 0
    assert (Path("longer/checkpoints") / max((run / "checkpoints").iterdir()).name).exists()
    edited = Path("longer/task.toml")
    edited.write_text(edited.read_text().replace("margin = 0.9", "margin = 0.8"))
    assert "was changed" in command(*resume, 34 * ROUND)[2]


def test_a_controller_for_other_sensors_is_refused(command, run):
    status, _, errors = command("evaluate", run, "--task", "west-limiter-maintain")
    assert status == 2
    assert "other sensors or magnets" in errors
    assert "only in training" in command("evaluate", run, "--set", "agent.window=8")[2]
    assert "unknown grade" in command("report", run, "--maps", "fast")[2]
    assert "episodes: should be" in command("report", run, "--episodes", 0)[2]


def test_the_boundary_error_is_that_of_the_stored_contours(run, page):
    traces = xr.load_dataset(run / "episodes.nc")
    requested = Run.open(run).scenario().requests.target.boundary[-1]
    outlines = traces["boundary"].to_numpy().reshape(2 * 50, -1, 2)
    error = np.sqrt(np.mean([polygons.distance(outline, requested) ** 2 for outline in outlines]))
    assert outlines.shape[1] >= 128
    assert json.loads((run / "evaluation.json").read_text())["boundary_rmse"] == pytest.approx(
        error
    )


def test_the_report_is_offline_and_keeps_text_as_text(page):
    text = page.read_text(encoding="utf-8")
    assert "<img src=x" not in text
    assert "&lt;img src=x" in text
    assert len(re.findall('<img src="data:image/png', text)) == 6
    assert not re.search(r'(src|href)="(?!data:)', text)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_cross_section_moves_in_a_browser(page, tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --virtual-time-budget=1000 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    arguments = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}", page.as_uri()]
    shown = subprocess.run(arguments, capture_output=True, text=True, timeout=120).stdout
    assert int(re.search(r">t = (\d+) ms, boundary error \d", shown)[1]) > 5


def test_a_loaded_controller_acts_on_raw_measurements(run):
    controller, record = magpilot.load(run), Run.open(run).record
    reference, memory = controller.reference(10_000), controller.initial_memory()
    planned = np.asarray(reference.measurements, float)
    assert len(planned) == len(record.measurements) == 110 + 17 + 11 + 55 + 1
    _, steady = controller(memory, planned, reference)
    _, pushed = controller(memory, 1.01 * planned, reference)
    assert not np.allclose(steady, pushed)
    assert (
        np.abs(controller(memory, 1e3 * planned, reference)[1]) <= controller.inner.voltage_limits
    ).all()


@pytest.mark.slow
def test_a_recording_gives_the_network_the_inputs_that_it_had(run, tmp_path):
    magpilot.record(run, tmp_path / "shots.nc", episodes=2)
    controller, scenario = magpilot.load(run).inner, Run.open(run).scenario()
    rows = [steps for _, steps in recorded_rows(tmp_path / "shots.nc", scenario, controller, 2, 1)]
    assert [steps.kinds.tolist() for steps in rows] == 50 * [[0, 0]] + [[1, 1]]
    for step in (0, 20, 49):
        reference = controller.reference(step)
        wanted = controller.voltage_limits * network(controller.parameters, rows[step].inputs[1])
        action = controller.action(controller.limited(reference, wanted), reference)
        np.testing.assert_allclose(rows[step].actions[1], action, atol=1e-3)


def test_a_lost_plasma_does_not_stop_the_others_teaching(task):
    agent = GradientAgent(load_scenario(task), GradientSettings(), None)
    state = agent.start(0)
    for group in state.groups:
        group.state.plant.requests[0] = np.nan
    after, done = agent.learn(state, 0.0)
    output = after.learner.parameters["output"]
    assert np.isfinite(output).all()
    assert np.any(output)
    assert np.isfinite(done.metrics["loss"])


@pytest.mark.parametrize(
    ("options", "is_finer"),
    [
        ({}, False),
        ({"minutes": 2}, False),
        ({"minutes": 5}, True),
        ({"steps": 400_000}, True),
        ({"minutes": 5, "overrides": {"agent.finer_current": False}}, False),
    ],
)
def test_a_long_training_has_a_finer_current(task, run, tmp_path, monkeypatch, options, is_finer):
    agents = []
    monkeypatch.setattr("magpilot.training.train.train_run", lambda *given: agents.append(given[1]))
    magpilot.train(task, out=tmp_path, **options)
    magpilot.train(task, out=tmp_path, resume=True, minutes=9)
    terms = [agent._tasks[0].plant.operators.grade.current_terms for agent in agents]
    assert terms == 2 * [3 + is_finer]


class Interrupting(magpilot.Progress):
    def advance(self, share, metrics):
        if share >= 0.5:
            raise KeyboardInterrupt


@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_a_resumed_run_equals_an_uninterrupted_one(task, tmp_path):
    whole = magpilot.train(task, steps=4 * ROUND, seed=3, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        magpilot.train(task, steps=4 * ROUND, seed=3, out=tmp_path / "cut", progress=Interrupting())
    cut = Run.open(tmp_path / "cut")
    assert cut.checkpoint().steps == 2 * ROUND
    for damaged in (False, True):
        if damaged:
            newest = max(cut.checkpoints.iterdir())
            newest.write_bytes(newest.read_bytes()[:-1000])
        magpilot.train(task, out=cut.folder, resume=True)
        np.testing.assert_equal(cut.checkpoint().learner, Run.open(whole).checkpoint().learner)
        np.testing.assert_equal(
            read_metrics(cut.metrics)["loss"], read_metrics(whole / "metrics.csv")["loss"]
        )


@pytest.mark.parametrize("change", ["--seed=1", "--agent=pid", "--set=duration=0.1"])
def test_resuming_with_other_settings_is_refused(command, task, run, change):
    status, _, errors = command("train", task, "--out", run, "--resume", change)
    assert status == 2
    assert "resume" in errors


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.slow
def test_training_survives_being_stopped(command, task, run, tmp_path, stop):
    arguments = ["train", str(task), "--out", "stopped"]
    # A shell that runs the tests in the background makes them ignore Ctrl-C.
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    program += "from magpilot.cli.main import main; main()"
    metrics = tmp_path / "stopped/metrics.csv"
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while process.poll() is None and len(read_metrics(metrics).get("steps", [])) < 3:
            time.sleep(0.05)
        assert "being trained already" in command(*arguments, "--resume")[2]
        process.send_signal(stop)
        errors = process.communicate()[1]
    assert "Traceback" not in errors
    saved = Run.open("stopped").checkpoint().steps
    if stop == signal.SIGINT:
        assert (process.returncode, "--resume" in errors, saved >= 2 * ROUND) == (130, True, True)
    assert command(*arguments, "--resume", "--steps", saved + 2 * ROUND)[0] == 0
    assert read_metrics(metrics)["steps"].tolist() == list(range(ROUND, saved + 3 * ROUND, ROUND))


SUPERVISOR = {
    "segments": [{"name": "Down", "duration": 0.03, "current": 4.8e5}],
    "envelopes": [
        {"signal": "plasma_current", "width": 2e4, "to": "down"},
        {"signal": "bad_measurements", "width": 0, "steps": 5, "to": "down"},
        {"signal": "A current", "width": 2000, "steps": 1, "to": "down"},
    ],
}


@pytest.fixture(scope="module")
def supervised(run, tmp_path_factory):
    """The folder of its export, and the controller itself."""
    folder, overrides = tmp_path_factory.mktemp("export"), {"supervisor": SUPERVISOR}
    for kind in ("c", "onnx"):
        magpilot.export(run, kind, folder, overrides=overrides)
    opened = Run.open(run)
    return folder, opened.deployed(opened.scenario(overrides), magpilot.Progress())


def replayed(controller, measurements):
    memory, rows = controller.initial_memory(), []
    for step, seen in enumerate(measurements):
        memory, volts = controller(memory, seen, controller.reference(step))
        rows.append([*volts, controller.segment(memory)])
    return np.array(rows)


def test_only_a_lasting_breach_switches_segment(supervised):
    controller = supervised[1]
    planned, coil_a = np.array(controller.inner.schedule.measurements)[:30], 127

    def switch(rows, column, change):
        seen = planned.copy()
        seen[rows, column] += change
        results = replayed(controller, seen)
        assert np.isfinite(results).all()
        return results[:, -1].argmax() if results[:, -1].any() else None

    assert switch(slice(10, 14), 3, np.nan) is None
    assert switch(slice(10, 15), 3, np.nan) == 14
    assert (switch(20, coil_a, 1900), switch(20, coil_a, -2100)) == (None, 20)
    # A plasma current that is 3% or 6% greater shows in the probes, less the coils' part.
    weights = np.array(controller.tracks.estimator[0])
    for amperes, wanted in [(1.5e4, None), (3e4, 7)]:
        change = amperes * weights[:110] / (weights[:110] @ weights[:110])
        assert switch(slice(5, 30), slice(110), change) == wanted


def test_the_exports_are_the_whole_controller(supervised):
    folder, controller = supervised
    seen, wanted = exported.vectors(folder)
    assert (len(seen) > 20, wanted[:, -2].sum()) == (True, 3)
    assert exported.replayed_in_c(folder, seen)[0] == pytest.approx(wanted, abs=0.5)

    seen = np.array(controller.inner.schedule.measurements)[np.arange(130).clip(0, 50)]
    seen[20:26, :40] = np.nan
    wanted = replayed(controller, seen)
    assert wanted[[23, 24, -1], -1].tolist() == [0, 1, 1]
    for found in (exported.replayed_in_c(folder, seen)[0], exported.replayed_in_onnx(folder, seen)):
        assert np.delete(found, -2, axis=1) == pytest.approx(wanted, abs=0.5)
    assert (
        "<"
        not in (folder / "controller.c").read_text().partition("_names")[2].partition("static")[0]
    )
    assert MARKUP in (folder / "controller_signals.csv").read_text()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ('envelopes[0].signal="plasma current"', "Did you mean 'plasma_current'"),
        ("envelopes[0].to=up", "unknown segment 'up'"),
        ("envelopes[0].during=down", "listed later"),
        ("segments[0].current=-1e5", "other sign"),
        ("segments[0].name=main", "its own name"),
    ],
)
def test_a_bad_supervisor_is_refused(command, task, change, words):
    Path("bad.toml").write_text(tomlkit.dumps({"base": str(task), "supervisor": SUPERVISOR}))
    status, _, message = command("train", "bad.toml", "--set", f"supervisor.{change}")
    assert (status, words in message) == (2, True), message


@pytest.mark.slow
def test_a_breach_leads_to_a_ramp_down_within_the_limits(command, task, run):
    shape = load_scenario(task).settings.snapshots[0].model_dump(include={"boundary", "x_points"})
    further = {"name": "further", "duration": 0.04, "current": 4.6e5, "shape": shape}
    early = {"segments": [*SUPERVISOR["segments"], further]}
    early["envelopes"] = [
        {"signal": "time", "width": 0.02, "to": "down"},
        {"signal": "time", "width": 0.035, "during": "down", "to": "further"},
    ]
    Path("mine.toml").write_text(tomlkit.dumps({"base": str(task), "supervisor": early}))
    assert command("new", "mine.toml", "--out", "again.toml")[0] == 0
    result = magpilot.evaluate(run, task="again.toml", episodes=2)
    assert result.to_json()["failures"] == {"stopped": 2}
    assert result.traces["plasma_current"][:, -1].values == pytest.approx(4.6e5, abs=4e3)
    assert np.unique(result.traces["segment"]).tolist() == [0, 1, 2]


@pytest.mark.slow
def test_the_report_can_show_margins(command, run):
    shutil.copytree(run, "copy")
    assert command("report", "copy", "--margins", "--episodes", 2, "--maps", "none")[0] == 0
    assert 'id="margins"' in Path("copy/report.html").read_text(encoding="utf-8")
    moments = json.loads(command("margins", "copy", "--json")[1])["moments"]
    assert all(m["growth_rate"] < m["open_loop_growth_rate"] for m in moments)
