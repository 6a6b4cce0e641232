"""The tutorial's commands, as printed, on a shorter task and with a shorter training."""

import json
import re
import shutil
from pathlib import Path

import pytest
from peers import data_file

from magpilot.formats.equilibrium_files import read_equilibrium
from magpilot.tasks.catalogue import load_scenario

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
COMMANDS = [line.split()[1:] for line in PAGE.splitlines() if line.startswith("magpilot ")]


@pytest.fixture
def with_a_task(command):
    shutil.copy(data_file("machines/d3d_imas.json"), ".")
    shutil.copy(data_file("geqdsk/d3d_efit_g145419.02100"), "g145419.02100")
    shutil.copy(ROOT / "examples/diii-d.toml", ".")
    Path("case.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.S)[1])
    bare, drawn, solve, new = COMMANDS[:4]
    status, _, message = command(*bare)
    assert (status, "a wall; resistance" in message) == (2, True)
    assert command(*drawn)[0] == 0
    solved = json.loads(command(*solve, "--json")[1])
    assert command(*new, "--set", "duration=0.03")[0] == 0
    return solved


def test_from_the_files_to_a_task(with_a_task):
    shot, ours = (read_equilibrium(Path(name)) for name in ("g145419.02100", "ours.geqdsk"))
    assert with_a_task["boundary_error"] < 1e-3
    assert with_a_task["q95"] == pytest.approx(shot.q95, rel=0.01)
    assert ours.imbalance() < 0.01
    for name in ("q", "p_prime", "ff_prime", "r_b_toroidal"):
        known = getattr(shot, name)[5:-5]
        assert getattr(ours, name)[5:-5] == pytest.approx(known, abs=0.02 * abs(known).max())
    settings = load_scenario("task.toml").settings
    assert (settings.time_step, settings.snapshots[0].current) == (0.001, shot.plasma_current)
    assert settings.reward.components["plasma_current"].bad == 3e4


@pytest.mark.slow
def test_and_on_to_a_controller(command, with_a_task):
    train, report, export = COMMANDS[4:]
    assert command(*" ".join(train).replace("120000", "40000").split())[0] == 0
    assert command(*report, "--episodes", 2, "--maps", "none")[0] == 0
    scores = json.loads(Path("runs/diii-d/evaluation.json").read_text())
    assert (scores["completed"], scores["boundary_rmse"] < 0.015) == (2, True)
    assert command(*export)[0] == 0


@pytest.mark.slow
def test_a_machine_alone_gets_a_task_that_can_be_followed(command):
    shutil.copy(data_file("peers/testmachine/machine_imas.json"), ".")
    shutil.copy(ROOT / "examples/testmachine.toml", ".")
    status, _, notes = command(
        "new", "testmachine.toml", "--out", "a/t.toml", "--set", "time_step=2e-4"
    )
    scenario = load_scenario("a/t.toml")
    assert (status, "toroidal field" in notes) == (0, True)
    assert (scenario.settings.duration, scenario.settings.sensors.delay) == (0.08, 1e-4)
    assert scenario.out_of_reach() == []
    assert scenario.plan.q95 == pytest.approx(4, rel=0.05)
