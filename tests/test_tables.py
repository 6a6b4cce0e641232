"""CSV files, as people and spreadsheets save them."""

import numpy as np
import pytest
from peers import data_file
from solovev import solovev

import magpilot
from magpilot.formats import tables
from magpilot.formats.geqdsk import geqdsk_text
from magpilot.formats.imports import with_signals
from magpilot.formats.machines import load_machine
from magpilot.tasks.catalogue import load_scenario

POINTS = [[2.8, 0], [2.4, 0.45], [2, -0.125]]
BASE = 'base = "west-limiter-maintain"\n'


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "2.8,0\n2.4,0.45\n2,-0.125",
        "\ufeffShot;;\r\n;;\r\nz;R;Note\r\n0;2,8;a\r\n;;\r\n0,45;2,4;\r\n-0,125;2;\r\n;;\r\nEnd",
        "# R (mm) Z (mm)\n  2800    0\n  2400  450\n  2000 \u2212125\n",
        'r_m,z_m\n"2,8",0\n"2,4","0,45"\n2,"-0,125"',
        "\tR\tZ\n\tcm\t[cm]\n0\t280\t0\n1\t240\t4.5D+01\n\tR\tZ\n2\t200\t-12.5\n",
        "sep=;\nR [mm];Z [m]\n2.800,0;0\n2 400;0,45\n2.000;-0,125",
        "A title\n2.8, 0\n2.4, 0.45\n2, -0.125",
    ],
)
def test_a_boundary_however_it_is_saved(saved, text):
    np.testing.assert_allclose(tables.read_outline(saved(text)), POINTS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("R;Z\n2,800;1,100\n2,400;1,450", "line 2.*decimal mark or one of thousands"),
        ("R,Z\n2,8,0\n2,4,0,45", "line 2.*more cells"),
        ("R,Z\n2.8,0\n2.4,\n2,1", "line 3.*missing"),
        ("R,Z\n2.8,0\n2.4,O.5\n2,1", "line 3.*'O.5'"),
        ("R (ft),Z (ft)\n8,0", "unit, 'ft'"),
        ("y,x\n0,2.8", "named R and Z"),
        ("1,2.8,0\n2,2.4,0.4", "named R and Z"),
        ("R,Z,r\n1,2,3", "twice"),
        ("R,Z\n#REF!,0\n2,1", "#REF!"),
        ("", "no table"),
    ],
)
def test_an_unclear_boundary_is_refused(saved, text, words):
    with pytest.raises(magpilot.InputError, match=words):
        tables.read_outline(saved(text))


def test_any_numbers_survive_any_dialect(saved):
    random = np.random.default_rng(0)
    for _ in range(60):
        points = random.normal(size=(5, 2)) * 10.0 ** random.integers(-6, 6)
        separator, mark = random.choice([",.", ";.", ";,", "\t.", "\t,", " .", "|,"])
        rows = [separator.join(repr(float(v)).replace(".", mark) for v in row) for row in points]
        lines = ["Title"] * random.integers(2) + [f"R{separator}Z"] * random.integers(2) + rows
        ending = random.choice(["\n", "\r\n", "\r", "\n\n"])
        assert tables.read_outline(saved(ending.join(lines))) == points.tolist()


def test_a_case_s_signals(saved):
    west = load_machine("west")
    case = {
        "coil_currents": saved("Coil;Current (kA)\na;8,5\nXB;1\n", "coils.csv").name,
        "measurements": {"sensors": saved("t,loop-1 (mWb),LOOP-2\n0.1,5,\n", "seen.csv").name},
        "evolution": {
            "voltages": saved("Time [ms],A (kV),xb\n0,-0.3,0\n2.5,0,12", "volts.csv").name,
            "heating": saved("t,P (MW)\n0,1.5", "heat.csv").name,
        },
    }
    found = with_signals(case, west, saved("", "case.toml"))
    assert found["coil_currents"] == {"A": 8500, "Xb": 1000}
    assert found["measurements"]["sensors"] == pytest.approx(
        {"loop-1": 0.005, "loop-2": np.nan}, nan_ok=True
    )
    assert found["evolution"]["voltages"][1] == {"start": 0.0025, "values": {"A": 0, "Xb": 12}}
    assert found["evolution"]["heating"] == [{"start": 0, "power": 1.5e6}]
    for text in ("Ax,1\nXb,2", "A,1\nXbb,2", "A,1\na,2", "A,Xbb\n1,2"):
        with pytest.raises(magpilot.InputError, match=r"not one of|twice"):
            tables.read_named(saved(text), dict.fromkeys(west.coil_names, "A"))


def test_a_task_s_shapes_and_current(saved):
    saved("t,R0,Z0,a,kappa\n0,2.4,0,0.5,1\n0.2,2.4,0,0.4,1.2", "shapes.csv")
    saved("time (ms);Ip (MA)\n0;0,5\n100;0,6\n300;0,4", "ip.csv")
    task = saved(BASE + 'snapshots = "shapes.csv"\ncurrent = "ip.csv"', "task.toml")
    snapshots = load_scenario(task).settings.snapshots
    assert [(row.time, row.current) for row in snapshots] == [
        (0, 5e5),
        (0.1, 6e5),
        (0.2, pytest.approx(5e5)),
        (0.3, 4e5),
    ]
    assert np.ptp(snapshots[1].points(), axis=0) == pytest.approx([0.9, 0.98], abs=1e-3)
    assert snapshots[3].miller.elongation == 1.2
    rows = [f"{t},5e5,{r},{z}" for t in (0, 0.1) for r, z in POINTS]
    saved("\n".join(["time,current,r,z", *rows]), "shapes.csv")
    found = load_scenario(saved(BASE + 'snapshots = "shapes.csv"', "task.toml")).settings.snapshots
    assert [np.array(row.boundary).tolist() for row in found] == 2 * [POINTS]


def test_an_equilibrium_as_a_snapshot_and_a_profile(saved):
    known = solovev(-1, -1)
    saved(geqdsk_text(known, 2), "g1.00100")
    saved("base = 'west'\nwall.outline = [[1.4,-0.63],[2.5,-0.63],[2.5,0.63],[1.4,0.63]]", "m.toml")
    text = (
        "machine = 'm.toml'\nplasma.from = 'g1.00100'\n[[snapshots]]\ntime = 0\nfrom = 'g1.00100'"
    )
    settings = load_scenario(saved(BASE + text, "task.toml")).settings
    assert settings.snapshots[0].current == pytest.approx(known.plasma_current)
    assert settings.snapshots[0].points() == pytest.approx(known.boundary, abs=1e-5)
    assert settings.plasma.r_b_toroidal == -5
    assert settings.plasma.profile.p_prime == pytest.approx(known.p_prime)
    with pytest.raises(magpilot.InputError, match="either from or miller"):
        load_scenario("west-limiter-maintain", {"snapshots[0].from": saved("R,Z\n1,2")})


@pytest.mark.parametrize(
    "text",
    [
        "bpm,c1,c2\nBPM1,1.5,0\nBPM2,2,3\nBPM3,-4,5",
        "In mm/rad\n;BPM1;BPM2;BPM3\nc1;1500;2000;-4000\nc2;0;3000;5000",
        "1.5 0\n2 3\n-4 5",
        "c1,c2,bpm,note\n-,-,,\n1.5,0,a,ok\n2,3,b,\n-4,5,c,\n-0.5,8,Total,",
        ",0,1\n0,1.5,0\n1,2,3\n2,-4,5",
    ],
)
def test_a_response_matrix_is_a_task(saved, text):
    scenario = load_scenario(saved(text))
    assert scenario.response.tolist() == [[1.5, 0], [2, 3], [-4, 5]]
    assert not scenario.line.is_ring


def test_svd_steers_by_a_matrix_that_the_run_keeps(saved, tmp_path):
    matrix = saved("bpm,c1,c2\nBPM1,1.5,0\nBPM2,2,3\nBPM3,-4,5")
    run = magpilot.train(matrix, agent="svd", out=tmp_path / "run")
    matrix.unlink()
    assert magpilot.evaluate(run, episodes=50).to_json()["success_rate"] == 1


@pytest.mark.parametrize("plane", "hv")
def test_awake_s_published_matrices(plane):
    ours = load_scenario("awake", {"plane": plane})
    theirs = load_scenario(data_file(f"beamlines/awake_response_{plane}.csv"))
    assert theirs.signal_names == ours.signal_names
    np.testing.assert_allclose(theirs.response, ours.response, atol=1e-5)


def test_real_boundaries():
    for name in ("far", "close"):
        path = data_file(f"west/equilibria/reference_boundary_{name}_xpoint.csv")
        assert tables.read_outline(path) == np.loadtxt(path, delimiter=",", skiprows=1).tolist()
