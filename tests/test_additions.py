"""Completing a machine's description, and converting it."""

import json

import numpy as np
import pytest
import tomlkit
from peers import data_file
from solovev import solovev

import magpilot
from magpilot.core import polygons
from magpilot.formats.geqdsk import geqdsk_text
from magpilot.formats.machines import load_machine, machine_toml
from magpilot.machine.conductors import discretise
from magpilot.tasks.catalogue import load_scenario


def box(z):
    return {"geometry_type": 2, "rectangle": {"r": 3.0, "z": z, "width": 0.1, "height": 0.2}}


def circle(radius):
    angles = np.linspace(0, 2 * np.pi, 91)
    return {"r": (2 + radius * np.cos(angles)).tolist(), "z": (radius * np.sin(angles)).tolist()}


BARE = {
    "pf_active": {
        "coil": [
            {"name": "PFU", "element": [{"turns_with_sign": 5, "geometry": box(1)}]},
            {"name": "PFL", "element": [{"turns_with_sign": 5, "geometry": box(-1)}]},
            {"name": "CS", "element": [{"geometry": box(0)}]},
        ]
    },
    "pf_passive": {"loop": [{"name": "plate", "element": [{"geometry": box(2)}]}]},
}
LIMITS = {"current_limits": [-9e3, 9e3], "voltage_limit": 500}
ADDITIONS = {
    "base": "bare.json",
    "wall": {"from": "g"},
    "reverse": ["pfl"],
    "default_sensors": {"probes": 12},
    "coils": {
        "pf?": {"series": "Radial", "resistivity": 2e-8, "assumed": ["resistivity"]},
        "CS": {"turns": 40, "resistance": 0.1},
        "*": LIMITS,
    },
    "passives": {"*": {"resistivity": 7e-7}},
}


@pytest.fixture
def completed(tmp_path):
    (tmp_path / "g").write_text(geqdsk_text(solovev(), 1))

    def load(additions, bare=BARE):
        (tmp_path / "bare.json").write_text(json.dumps(bare))
        (tmp_path / "machine.toml").write_text(tomlkit.dumps({"base": "bare.json"} | additions))
        return load_machine(tmp_path / "machine.toml")

    return load


def test_all_that_is_missing_is_named_at_once(completed):
    with pytest.raises(magpilot.InputError) as fault:
        completed({})
    needs = "a wall", "resistance for coils PFU, PFL, CS", "turns for coils CS", "passives plate"
    needs += "current_limits for", "voltage_limit for", "sensors"
    assert [need for need in needs if need not in str(fault.value)] == []


def test_a_short_file_adds_it(completed, tmp_path):
    machine = completed(ADDITIONS)
    radial, solenoid = machine.coils
    assert (radial.name, [winding.turns for winding in radial.windings]) == ("Radial", [5, -5])
    assert radial.resistance == pytest.approx(2e-8 * 10 * 2 * np.pi * 3 / (0.02 / 5))
    assert (solenoid.windings[0].turns, machine.voltage_limits.tolist()) == (40, [500, 500])
    assert machine.wall_polygon.tolist() == solovev().wall.tolist()
    assert machine.assumptions()[:2] == ["Radial: resistance", "default-probe-1: at"]
    assert (len(machine.probe_table), len(machine.loop_positions)) == (12, 24)
    gaps = polygons.distance_outside(machine.wall_polygon, machine.probe_table[:, :2])
    assert gaps == pytest.approx(0.03 * machine.size, rel=0.01)

    (tmp_path / "alone.toml").write_bytes(machine_toml(str(tmp_path / "machine.toml")))
    for name in ("bare.json", "g"):
        (tmp_path / name).unlink()
    assert load_machine(tmp_path / "alone.toml") == machine
    with pytest.raises(magpilot.InputError, match="is a machine"):
        load_scenario(tmp_path / "alone.toml")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"coils": {"XF*": {"delay": 0}}}, "matches no name"),
        ({"coils": {"*": {"resistence": 1}}}, "Did you mean 'resistance'"),
        ({"coils": {"*": {"assumed": ["delay"]}}}, "not given here"),
        ({"base": "machine.toml"}, "circle"),
    ],
)
def test_a_bad_addition(completed, changes, words):
    with pytest.raises(magpilot.InputError, match=words):
        completed(ADDITIONS | changes)


@pytest.mark.parametrize(
    "layer",
    [
        {"outline_inner": circle(0.99), "outline_outer": circle(1.01)},
        {"centreline": circle(1), "thickness": [0.02]},
        {"centreline": circle(1), "thickness": 45 * [0.01] + 45 * [0.03]},
    ],
)
def test_an_annular_vessel_has_a_torus_s_resistance(completed, layer):
    vessel = {"unit": [{"annular": layer | {"resistivity": 1e-6}}]}
    bare = BARE | {"pf_passive": {}, "wall": {"description_2d": [{"vessel": vessel}]}}
    conductance = (1 / discretise(completed(ADDITIONS, bare)).resistance[2:]).sum()
    assert conductance == pytest.approx(0.02 / 7e-7 / np.sqrt(2**2 - 1), rel=3e-3)


@pytest.mark.parametrize(("radius", "area"), [(0.1, 0.01 * np.pi), (-0.1, 0.04 - 0.01 * np.pi)])
@pytest.mark.parametrize("way", [1, -1])
def test_arcs_of_circle(completed, radius, area, way):
    arcs = {"r": [3.1, 3, 2.9, 3][::way], "z": [0, 0.1, 0, -0.1][::way]}
    geometry = {"geometry_type": 4, "arcs_of_circle": arcs | {"curvature_radii": 4 * [radius]}}
    machine = completed(
        ADDITIONS, BARE | {"pf_passive": {"loop": [{"element": [{"geometry": geometry}]}]}}
    )
    assert abs(polygons.area(machine.passives[0].solid())) == pytest.approx(area, rel=0.01)


@pytest.mark.parametrize("name", ["west.json", "west.nc"])
def test_west_through_imas_and_back(command, tmp_path, name):
    assert command("convert", "west", "--out", name)[0] == 0
    assert command("convert", name, "--out", "back.toml")[0] == 0
    west, back = load_machine("west"), load_machine(tmp_path / "back.toml")
    for key in ("wall_polygon", "current_limits", "voltage_limits", "delays", "wiring", "turns"):
        np.testing.assert_allclose(getattr(back, key), getattr(west, key), err_msg=key)
    assert back.sensor_names == west.sensor_names
    np.testing.assert_allclose(np.sin(back.probe_table), np.sin(west.probe_table), atol=1e-12)
    np.testing.assert_allclose(back.iron.bh_curve, west.iron.bh_curve)
    ours, theirs = ((1 / discretise(machine).resistance).sum() for machine in (west, back))
    assert theirs == pytest.approx(ours, rel=1e-3)


def test_netcdf_in_dictionary_3_is_read_as_its_json(tmp_path):
    import imas

    from magpilot.formats.imas_files import write_imas

    path = data_file("machines/sparc_like_imas.json")
    tables = json.loads(path.read_text())
    write_imas(
        tmp_path / "sparc.nc", {n: tables[n] for n in ("pf_active", "pf_passive", "wall")}, "3.41.0"
    )
    with imas.DBEntry(str(tmp_path / "sparc.nc"), "r", dd_version="3.41.0") as entry:
        assert entry.get("pf_active", lazy=True).coil[0].name == "CS1UI"
    ours, theirs = load_machine(tmp_path / "sparc.nc"), load_machine(path)
    assert ours.model_dump(exclude={"name"}) == theirs.model_dump(exclude={"name"})


def test_real_descriptions_are_completed(completed):
    sparc = json.loads(data_file("machines/sparc_like_imas.json").read_text())
    literal, mended = (
        completed({"coils": {"*": LIMITS}} | more, sparc) for more in ({}, {"reverse": ["VS1L"]})
    )
    senses = [
        {np.sign(w.turns) for w in machine.coils[-1].windings} for machine in (literal, mended)
    ]
    assert [*map(len, senses)] == [1, 2]
    assert mended.voltage_limits.tolist() == 19 * [500]

    mast = json.loads(data_file("machines/mastu_imas.json").read_text())
    wall = {"outline": [[0.3, -1], [1.2, -0.8], [1.2, 0.8], [0.3, 1]]}
    machine = completed({"wall": wall, "coils": {"*": {"resistivity": 2e-8}}}, mast)
    assert (len(machine.coils), len(machine.probe_table), len(machine.loop_positions)) == (
        63,
        354,
        102,
    )


def test_a_machine_is_drawn_with_its_name_as_text(command, completed, tmp_path):
    completed(ADDITIONS | {"name": "</svg> $x"})
    assert command("convert", "machine.toml", "--out", "a.svg")[0] == 0
    assert (tmp_path / "a.svg").read_text().count("</svg>") == 1


def test_too_fine_a_passive_is_refused_before_it_is_cut_up(completed):
    changes = {"passives": {"*": {"resistivity": 1e-6, "element_size": 0.001}}}
    with pytest.raises(magpilot.InputError, match="2,000 circuits"):
        discretise(completed(ADDITIONS | changes))
