"""Bad input gets one message and status 2. Untidy input means what tidy input does."""

import numpy as np
import pytest

from magpilot.agents.catalogue import chosen_agent
from magpilot.formats.machines import machine_path
from magpilot.tasks.built_in import list_tasks
from magpilot.tasks.catalogue import load_scenario

BASE = 'base = "west-limiter-maintain"\n'
SNAPSHOT = BASE + "[[snapshots]]\ntime = 0\ncurrent = 5e5\n"
CIRCLE = "miller = { centre = [2.4, 0], minor_radius = 0.5 }\n"


def assert_refused(result, *words):
    status, output, errors = result
    assert (status, output) == (2, "")
    assert len(errors.splitlines()) == 1
    assert all(word in errors for word in words), errors


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + "duraton = 0.2", ["duraton", "Did you mean 'duration'"]),
        (BASE + "[sensors.noise]\nprobe = 1", ["sensors.noise", "Did you mean 'probes'"]),
        (BASE + "[agent]\nwindows = 8", ["agent", "Did you mean 'window'"]),
        (BASE + "[reward.components]\nboundry = { bad = 1 }", ["Did you mean 'boundary'"]),
        (BASE + "[reward]\npreset = 'thesis'", ["reward", "unknown preset"]),
        (BASE + "[initial]\ncoil_currents = { Q = 1 }", ["initial.coil_currents", "unknown coil"]),
        (BASE + "[initial]\ncoil_currents = { A = 4e4 }", ["initial.coil_currents.A", "31500"]),
        (BASE + "duration = 90", ["duration", "20,000 steps"]),
        (BASE + "duration = nan", ["duration", "finite"]),
        (BASE + "duration = 0,4", ["not valid TOML", "line 2"]),
        (BASE + "format = 3", ["format", "Upgrade"]),
        ('base = "west-limter-maintain"', ["base", "Did you mean 'west-limiter-maintain'"]),
        ('base = "task.toml"', ["base", "circle"]),
        (BASE + 'machine = "east"', ["machine", "no file"]),
        (SNAPSHOT + CIRCLE.replace("2.4", "2.7"), ["snapshots[0].miller", "outside the wall"]),
        (
            SNAPSHOT + CIRCLE + "x_points = [[2.2, -1]]",
            ["snapshots[0].x_points", "outside the wall"],
        ),
        (SNAPSHOT + "boundary = [[280, 0], [240, 40], [200, 0]]", ["boundary", "metres"]),
        (SNAPSHOT + "boundary = [[2, 0], [2.5, 0.3], [2.5, 0], [2, 0.3]]", ["crosses itself"]),
        (SNAPSHOT + CIRCLE + SNAPSHOT.removeprefix(BASE) + CIRCLE, ["snapshots[1].time", "rising"]),
    ],
)
def test_a_bad_task_file(command, tmp_path, text, words):
    (tmp_path / "task.toml").write_text(text)
    assert_refused(command("train", "task.toml", "--out", "run"), "task.toml", *words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train west-xpoint", ["unknown task"]),
        ("train absent.toml", ["absent.toml", "cannot be read"]),
        ("train west-xpoint-evolve --agent gradiant", ["Did you mean 'gradient'"]),
        ("train west-xpoint-evolve --minutes 1 --steps 5", ["either minutes or steps"]),
        ("train west-xpoint-evolve --minutes -1", ["minutes"]),
        ("train west-xpoint-evolve --seed -1", ["seed"]),
        ("train west-xpoint-evolve --set duration", ["KEY=VALUE"]),
        ("train west-xpoint-evolve --set limits.margn=1", ["--set", "Did you mean 'margin'"]),
        ("train west-xpoint-evolve --set snapshots[17].time=1", ["index from 0 to 16"]),
        ("evaluate ~nobody-here/run", ["is not a run"]),
        ("evaluate .", ["is not a run"]),
    ],
)
def test_bad_arguments(command, arguments, words):
    assert_refused(command(*arguments.split()), *words)


@pytest.mark.parametrize("verb", ["train", "new"])
def test_nothing_is_overwritten(command, tmp_path, verb):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes").write_text("precious")
    for out in ("mine", "mine/notes"):
        assert_refused(
            command(verb, "west-xpoint-evolve", "--out", out), out, "already exists", "--out"
        )
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["precious"]


def test_a_bad_machine_file_is_named_not_the_task(command, tmp_path):
    text = machine_path("west").read_text(encoding="utf-8").replace("turns = 195", "turn = 195")
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    result = command("train", "west-xpoint-evolve", "--set", "machine=mine.toml")
    assert_refused(result, "mine.toml", "coils[0].windings[0]", "Did you mean 'turns'")


@pytest.mark.parametrize("name", list_tasks())
def test_new_writes_the_same_task(command, tmp_path, name):
    assert command("new", name, "--out", "mine.toml")[0] == 0
    ours, theirs = (load_scenario(task).settings for task in (tmp_path / "mine.toml", name))
    assert ours.model_dump(exclude={"reward": {"preset"}}) == theirs.model_dump(
        exclude={"reward": {"preset"}}
    )
    assert name in command("list")[1]


def test_letter_case_and_a_windows_editor_change_nothing(tmp_path):
    untidy = '\ufeffBase =\u00a0"WEST-Limiter-Maintain"\r\n\r\n'
    untidy += "[Initial]\r\nCoil_Currents = { a = 10 }\r\n"
    (tmp_path / "task.toml").write_bytes(untidy.encode())
    tidy = load_scenario("west-limiter-maintain", {"initial.coil_currents.A": 10})
    assert load_scenario(tmp_path / "task.toml").settings == tidy.settings


def test_a_machine_path_is_relative_to_the_file_that_names_it(tmp_path):
    (tmp_path / "lab").mkdir()
    text = machine_path("west").read_text(encoding="utf-8").replace('"WEST"', '"Ours"')
    (tmp_path / "lab/machine.toml").write_text(text, encoding="utf-8")
    (tmp_path / "lab/base.toml").write_text(BASE + 'machine = "machine.toml"')
    (tmp_path / "task.toml").write_text('base = "lab/base.toml"')
    assert load_scenario(tmp_path / "task.toml").machine.name == "Ours"


def test_held_coils_and_presets_replace_those_of_the_base(command, tmp_path):
    (tmp_path / "task.toml").write_text(BASE + "[initial]\ncoil_currents = { Xb = 5 }")
    assert load_scenario("task.toml").settings.initial.coil_currents == {"xb": 5}
    command("new", "task.toml", "--out", "whole.toml")
    overrides = {"reward.preset": "thesis-xpoint-evolve", "snapshots[0].current": np.float32(6e5)}
    whole, short = (load_scenario(name, overrides).settings for name in ("whole.toml", "task.toml"))
    assert whole == short
    assert (len(whole.reward.components), whole.snapshots[0].current) == (12, 6e5)


def test_settings_for_one_agent_do_not_reach_another():
    scenario = load_scenario("west-xpoint-evolve", {"agent": {"name": "PID", "window": 9}})
    for asked, expected in {
        None: ("pid", 9),
        "pid": ("pid", 9),
        "gradient": ("gradient", 64),
    }.items():
        name, settings = chosen_agent(scenario, asked)
        assert (name, settings.window) == expected


@pytest.mark.parametrize(
    ("mode", "text", "words"),
    [
        ("direct", "axis_guess = [250, 0]", ["plasma.axis_guess", "metres"]),
        ("direct", "[coil_currents]\nXbb = 1", ["coil_currents", "Did you mean 'Xb'"]),
        ("inverse", "", ["target", "missing"]),
        ("inverse", "[target]\n" + CIRCLE.replace("0.5", "0.9"), ["target.miller", "outside"]),
        ("direct", "profile = { beta = [0.1, 0.5] }", ["beta", "one number"]),
        ("direct", "profile = { p_prime = [1, 0] }", ["plasma.profile", "ff_prime"]),
        ("direct", "transport = { heating = 1e6 }", ["transport", "model"]),
        ("direct", "resistivity = { a = 1e-8, b = 1 }", ["plasma.resistivity.b", "1.001"]),
        ("inverse-evolution", "[evolution]\nduration = 0.1", ["snapshots", "missing"]),
        ("reconstruction", "[measurements]\nprobes = [1, 2]", ["measurements.probes", "110"]),
        ("reconstruction", "[measurements.sensors]\nloop3 = 1", ["Did you mean 'loop-3'"]),
        ("evolution", "[evolution]\nduration = 30", ["evolution", "20,000 steps"]),
    ],
)
def test_a_bad_case(command, tmp_path, mode, text, words):
    start = f'machine = "west"\nmode = "{mode}"\n[plasma]\ncurrent = 5e5\nr_b_toroidal = 9\n'
    (tmp_path / "case.toml").write_text(start + text)
    assert_refused(command("solve", "case.toml", "--json"), "case.toml", *words)
