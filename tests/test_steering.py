"""The beam lines, their files, and the small tasks beside them."""

import gzip
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from peers import data_file
from scipy.optimize import lsq_linear

import magpilot
from magpilot.tasks.catalogue import load_scenario
from magpilot.tasks.plain import gridworld, target
from magpilot.tasks.plain.steering import rms
from magpilot.tasks.task import Status, is_terminal

CELLS, FOCAL, GAP = 9, 4.0, 3.0
ONE = np.arange(1)


def fodo():
    """Each element of a ring of thin lenses, with its matrix in the horizontal plane."""
    drift, lens = np.array([[1, GAP], [0, 1]]), np.array([[0, 0], [-1 / FOCAL, 0]])
    for n in range(CELLS):
        yield f"QF.{n}", "QUADRUPOLE", np.eye(2) + lens
        yield f"BPM.{n}", "MONITOR", np.eye(2)
        yield f"D.{n}A", "DRIFT", drift
        yield f"QD.{n}", "QUADRUPOLE", np.eye(2) - lens
        yield f"{'MSE' if n == 4 else 'MCH'}.{n}", "HKICKER", np.eye(2)
        yield f"D.{n}B", "DRIFT", drift


NAMES, KEYWORDS, MATRICES = zip(*fodo(), strict=True)


def carried(start, end):
    total = np.eye(2)
    for index in range(start + 1, end + 1):
        total = MATRICES[index % len(MATRICES)] @ total
    return total


def twiss_text(is_ring=True):
    cell = carried(-1, 5)
    sine = np.sin(np.arccos(cell.trace() / 2))
    beta, alpha, phase, s = cell[0, 1] / sine, (cell[0, 0] - cell[1, 1]) / 2 / sine, 0.0, 0.0
    rows = []
    for name, keyword, ((a, b), (c, d)) in fodo():
        u, v = a * beta - b * alpha, c * beta - d * alpha
        phase, s = phase + np.arctan2(b, u) / 2 / np.pi, s + b
        beta, alpha = (u * u + b * b) / beta, -(u * v + b * d) / beta
        rows.append(f' "{name}" "{keyword}" {s} {beta:.15g} {phase:.15g} {-c} true')
    head = [f"@ ALFA %le {0.01 * is_ring}", f"@ Q1 %le {phase:.15g}", '@ SEQUENCE %s "<b>TOY"']
    head += ["* NAME KEYWORD S BETX MUX K1L USED", "$ %s %s %le %le %le %le %b"]
    return "\n".join([*head, *rows, ""])


@pytest.fixture
def ring(tmp_path):
    (tmp_path / "ring.tfs").write_text(twiss_text())
    return tmp_path / "ring.tfs"


@pytest.mark.parametrize("is_ring", [False, True])
def test_the_response_is_what_tracking_gives(tmp_path, is_ring):
    (tmp_path / "optics").write_text(twiss_text(is_ring))
    scenario, count = load_scenario(tmp_path / "optics"), len(NAMES)
    monitors, correctors = ([*map(NAMES.index, names)] for names in scenario.signal_names)
    assert len(correctors) == CELLS - (not is_ring)  # A line's last has no monitor after it.
    for column, j in zip(scenario.response.T, correctors, strict=True):
        if is_ring:
            closed = np.linalg.solve(np.eye(2) - carried(j, j + count), [0, 1])
            wanted = [(carried(j, i + count * (i < j)) @ closed)[0] for i in monitors]
        else:
            wanted = [carried(j, i)[0, 1] for i in monitors]
        assert column == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize("plane", ["horizontal", "vertical"])
def test_awake_s_response_is_the_published_one(plane):
    table = np.loadtxt(data_file(f"beamlines/awake_response_{plane[0]}.csv"), str, delimiter=",")
    own = load_scenario("awake", {"plane": plane})
    read = load_scenario(
        data_file("beamlines/electron_tt43.out"), {"plane": plane, "monitors": "bpm*"}
    )
    for scenario in (own, read):
        assert scenario.response == pytest.approx(table[1:, 1:].astype(float), abs=1e-9, rel=0)
        assert scenario.signal_names == (table[1:, 0].tolist(), table[0, 1:].tolist())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("h6-positive-120gev-fm.tfs.gz", []),
        ("sps_q20_twiss_elements.dat.gz", ["--set=plane=y", "--set=correctors=MDV*"]),
    ],
)
def test_svd_steers_cern_s_files(command, name, options):
    assert (
        command("train", data_file(f"beamlines/{name}"), "--agent=svd", "--out=run", *options)[0]
        == 0
    )
    scores = json.loads(command("evaluate", "run", "--json", "--episodes=50")[1])
    assert scores["success_rate"] > 0.9


def test_a_random_action_solves_a_quarter_of_awake():
    copies, places = load_scenario("awake").copies(2000), np.arange(2000)
    assert rms(copies.reset(places, [*range(2000)])).min() > 1.6e-3
    actions = np.random.default_rng(5000).uniform(-3e-4, 3e-4, (2000, 10))
    seen, rewards, status = copies.step(places, actions)
    assert rewards == pytest.approx(-rms(seen), rel=1e-5)
    assert np.mean(status == Status.SUCCESS) == pytest.approx(0.23, abs=0.03)


def test_limits_noise_and_ends():
    changes = {
        "corrector_limit": 4e-4,
        "noise": 1e-4,
        "max_steps": 3,
        "success": 1e-5,
        "abort": 0.1,
    }
    copies = load_scenario("awake", changes).copies(1)
    copies.reset(ONE, [3])
    before = copies.trace()["kicks"][1]
    seen, reward, _ = copies.step(ONE, np.ones((1, 10)))
    assert copies.trace()["kicks"][1] == pytest.approx(np.minimum(before + 3e-4, 4e-4))
    true = copies.trace()["orbit"][1]
    assert reward == pytest.approx(-rms(true))
    assert 3e-5 < rms(seen - true) < 3e-4
    assert [copies.step(ONE, np.zeros((1, 10)))[2] for _ in "ab"] == [0, Status.TIME_LIMIT]

    copies = load_scenario("awake-fine").copies(1)
    copies.reset(ONE, [3])
    ends = [copies.step(ONE, np.ones((1, 10)))[2] for _ in range(5)]
    assert ends[-1] == Status.ABORTED
    assert not is_terminal(ends[-1])  # or a learner would gain by losing the beam


def test_a_user_s_line_succeeds_nine_tenths_of_the_way_to_the_least_orbit(ring):
    scenario = load_scenario(ring, {"correctors": ["mch.[1-3]"], "corrector_limit": 1e-4})
    for seed in range(5):
        orbit, goal = scenario.seeded(seed)[:CELLS], scenario.seeded(seed)[-1]
        least = rms(lsq_linear(1e-4 * scenario.response, -orbit, (-1, 1), "bvls", 1e-15).fun)
        assert rms(orbit) == pytest.approx(2e-3)
        assert goal == pytest.approx(least + 0.1 * (2e-3 - least))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.lower().replace(" ", "\t"),
        lambda text: "\n# mine\n" + text.replace('\n "QF', '\n\n "QF') + "\n\n",
        lambda text: "\n".join([*text.splitlines()[:5], *text.splitlines()[:4:-1]]),
    ],
)
def test_a_twiss_file_may_be_saved_in_other_ways(ring, change):
    other = ring.with_name("other.DAT.GZ")
    other.write_bytes(gzip.compress(change(twiss_text()).encode()))
    assert load_scenario(other).response == pytest.approx(load_scenario(ring).response)


def in_radians(text):
    rows = [line.split() for line in text.splitlines()]
    scaled = [[*row[:4], str(2 * np.pi * float(row[4])), *row[5:]] for row in rows[5:]]
    return "\n".join(map(" ".join, rows[:5] + scaled))


@pytest.mark.parametrize(
    ("change", "option", "words"),
    [
        (lambda t: t.replace("HKICKER", "MARKER"), "", "correctors: there are none"),
        (lambda t: t.replace("MONITOR", "VMONITOR"), "", "monitors: there are none"),
        (lambda t: t.replace("BETX", "B"), "", "lack BETX or MUX"),
        (lambda t: t.replace("K1L", "K"), "", "starting_kick: there is no K1L"),
        (lambda t: t.replace("@ ALFA", "@ A"), "", "ring: the file does not show"),
        (lambda t: t.replace("@ Q1", "@ Q"), "", "needs a tune, Q1"),
        (lambda t: t.replace(" S ", " T "), "", "S: there is no such column"),
        (lambda t: t.replace(" 3.0 ", " nil "), "", ".s: should be a finite number"),
        (lambda t: t.replace(" 3.0 ", " 3,0 "), "", "is not a TFS table"),
        (lambda t: t[: len(t) // 2], "", "ring.tfs"),
        (lambda t: "", "", "is empty"),
        (in_radians, "", "MUX: is in radians"),
        (str, "correctors=MDH*", "no element is named like 'MDH*'"),
        (str, "success=0.1", "success: episodes start within it"),
        (str, "action_scale=300", "action_scale: should be less than"),
    ],
)
def test_a_bad_line_is_refused(command, ring, change, option, words):
    ring.write_text(change(twiss_text()))
    status, _, message = command("train", ring, "--out=run", *["--set", option] * bool(option))
    assert (status, words in message, Path("run").exists()) == (2, True, False), message


def test_a_run_stands_without_its_twiss_file(command, ring):
    message = command("train", ring, "--agent=svd", "--out=run", "--set=noise=1e-5")[2]
    assert "Correctors: 8 MCH, 1 MSE" in message
    wanted = load_scenario(ring)
    assert "For a ring, use svd" in command("train", ring, "--agent=fuzzy")[2]
    ring.unlink()
    shutil.move("run", "moved")
    orbit = wanted.response @ np.full(CELLS, 1e-5)
    kicks = magpilot.load("moved")(None, orbit, None)[1]
    assert np.array(kicks) == pytest.approx(-1e-5, rel=1e-3)
    assert command("report", "moved", "--episodes=30")[0] == 0
    page = Path("moved/report.html").read_text(encoding="utf-8")
    assert ("&lt;b&gt;TOY" in page, page.count("<img")) == (True, 1)
    assert json.loads(Path("moved/evaluation.json").read_bytes())["success_rate"] > 0.9


def test_the_target():
    assert target.intensity(0.0) == pytest.approx(0.9973, abs=1e-4)
    assert target.intensity(3 * 0.305814e-3 / 9.1276) == pytest.approx(0.5, abs=1e-6)
    scenario, kicks = load_scenario("target-1d"), np.array([[140e-6], [140e-6], [80e-6]])
    after, _, status = scenario.moved(kicks, np.array([1, 0, 0]))
    assert scenario.measured(after)[:, 0] == pytest.approx(42.9236e-6 * np.array([155, 125, 65]))
    assert status.tolist() == [Status.ABORTED, Status.RUNNING, Status.SUCCESS]
    bits = load_scenario("target-1d-binary").measured(np.array([[-147e-6], [1e-9], [1.0]]))
    assert np.packbits(bits).tolist() == [0, 128, 255]


def test_the_grid_s_best_moves_go_round_the_wall_and_the_pit():
    best = dict(zip(gridworld.CELLS, load_scenario("gridworld").answers.is_best, strict=True))
    moves = {cell: set(np.compress(row, [*gridworld.MOVES])) for cell, row in best.items()}
    assert moves[0, 0] == {"up", "left", "stay"}
    assert (moves[1, 1], moves[1, 3], moves[2, 3]) == ({"up", "left"}, {"up"}, {"up"})


@pytest.mark.parametrize("name", ["Awake", "AwakeFine", "Target1D", "Target1DBinary", "Gridworld"])
def test_each_is_a_gymnasium_environment(name):
    single = gym.make(f"magpilot/{name}-v0")
    check_env(single.unwrapped, skip_render_check=True)
    with pytest.raises(magpilot.InputError, match="for each episode"):
        single.unwrapped.step(7)
    batch, ends = gym.make_vec(f"magpilot/{name}-v0", 16), 0
    batch.reset(seed=0)
    batch.action_space.seed(0)
    for _ in range(50):
        seen, _, terminated, truncated, info = batch.step(batch.action_space.sample())
        assert batch.observation_space.contains(seen)
        assert np.array_equal(terminated, info["outcome"] == "success")
        ends += (terminated | truncated).sum()
    assert ends
