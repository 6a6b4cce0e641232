"""Whatever is done to a file, our readers end in a result or in a clear error."""

import json
import re
import warnings

import numpy as np
import pytest
import tomlkit
from solovev import solovev
from test_additions import ADDITIONS, BARE

import magpilot
from magpilot.formats import tables
from magpilot.formats.equilibrium_files import read_equilibrium
from magpilot.formats.geqdsk import geqdsk_text
from magpilot.formats.imas_equilibrium import equilibrium_tables
from magpilot.formats.imas_out import machine_tables
from magpilot.formats.machines import load_machine, machine_path
from magpilot.tasks.catalogue import load_scenario

WORDS = [
    "",
    " ",
    "\n",
    ",",
    ";",
    "\t",
    '"',
    "-",
    ".",
    "e",
    "nan",
    "1e999",
    "0",
    "9" * 12,
    "\0",
    "é",
    "#",
    "(",
    "R",
]
VALUES = [
    None,
    0,
    -1,
    1e300,
    1e-300,
    "",
    "x",
    "*",
    True,
    [],
    [0],
    [[0, 0]],
    ["x"],
    {},
    {"r": 1},
    [{}],
]


@pytest.fixture(params=[40, pytest.param(1000, marks=pytest.mark.slow)])
def trials(request):
    return range(request.param)


def scrambled(text, random):
    pieces = re.split(r"([\s,;])", text)
    for _ in range(random.integers(1, 4)):
        at, other = random.integers(min(len(pieces), random.choice([60, 10**6])), size=2)
        changes = [[random.choice(WORDS)], [pieces[other]], 2 * [pieces[at]], pieces[at][:3]]
        pieces[at : at + random.choice([1, 1, 1, 9, 10**6])] = changes[random.integers(4)] or [""]
    return "".join(pieces)


def damaged(tree, random):
    """With one value, at any depth, replaced or removed."""
    if not (isinstance(tree, dict | list) and tree) or random.random() < 0.12:
        return VALUES[random.integers(len(VALUES))]
    tree = tree.copy()
    key = list(tree if isinstance(tree, dict) else range(len(tree)))[random.integers(len(tree))]
    tree[key] = damaged(tree[key], random)
    if tree[key] is None:
        del tree[key]
    return tree


def survives(read, path, texts):
    refused = 0
    for text in texts:
        path.write_text(text, encoding="utf-8")
        try:
            with warnings.catch_warnings(action="ignore"):
                read(path)
        except magpilot.InputError as error:
            assert str(path.parent) in str(error) or "cocos" in str(error)
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_equilibrium, geqdsk_text(solovev(count=9), 1)),
        (tables.read_outline, "Title\nR (m),Z (m)\n2.8,0\n2.4,0.45\n2,-0.125\n"),
        (tables.read_snapshots, "t;Ip (kA);R;Z;a\n0;500;2,4;0;0,5\n0,1;600;2,4;0;0,4\n"),
        (tables.read_profile, "psi_n,p',FF'\n0,1,2\n0.5,1,1\n1,0,0\n"),
        (lambda path: tables.read_voltages(path, ["A", "B"]), "t A B\ns V kV\n0 1 2\n1 3 4\n"),
        (lambda path: tables.read_named(path, {"A": "A", "B": "T"}), "name,value\nA,1,kA\nB,2\n"),
        (lambda path: tables.read_named(path, {"A": "A", "B": "T"}), "t,A,B\n0,1,2\n"),
        (load_scenario, "bpm,c1,c2\nBPM1,1.5,0\nBPM2,2,3\nBPM3,-4,5\n"),
    ],
    ids=range(8),
)
def test_text_files(tmp_path, trials, read, text):
    random = np.random.default_rng(0)
    survives(read, tmp_path / "file.csv", (scrambled(text, random) for _ in trials))


def test_imas_files(tmp_path, trials):
    random, west = np.random.default_rng(0), load_machine("west")
    small = west.model_copy(
        update={"probes": [], "passives": west.passives[::6], "coils": west.coils[:2]}
    )
    for read, tree in (
        (load_machine, machine_tables(small, "")),
        (load_machine, BARE),
        (read_equilibrium, equilibrium_tables([solovev(count=9)], 17)),
    ):
        tree = json.loads(json.dumps(tree, default=np.ndarray.tolist))
        texts = (json.dumps(damaged(tree, random)) for _ in trials)
        survives(read, tmp_path / "file.json", texts)


def test_toml_files(tmp_path, trials):
    random = np.random.default_rng(0)
    (tmp_path / "bare.json").write_text(json.dumps(BARE))
    (tmp_path / "shape.csv").write_text("2.8,0\n2.4,0.45\n2,-0.125")
    (tmp_path / "g").write_text(geqdsk_text(solovev(count=9), 1))
    task = {
        "base": "west-limiter-maintain",
        "current": [[0, 5e5], [0.1, 6e5]],
        "plasma": {"profile": {"from": "g", "cocos": 1}},
        "snapshots": [{"time": 0, "from": "shape.csv"}],
    }
    west = tomlkit.loads(machine_path("west").read_text("utf-8")).unwrap()
    for read, tree in ((load_machine, ADDITIONS), (load_machine, west), (load_scenario, task)):
        trees = (damaged(tree, random) for _ in trials)
        texts = (tomlkit.dumps(tree) for tree in trees if isinstance(tree, dict))
        survives(read, tmp_path / "file.toml", texts)
