"""Machines from IMAS, and supplies that are not one to a coil."""

import json

import numpy as np
import pytest
import tomlkit
import xarray as xr
from full_iron import FullIron
from peers import data_file, peer, peer_case, peer_evolution, peer_machine, written
from scipy.constants import mu_0

import magpilot
from magpilot.core import polygons
from magpilot.formats.machines import load_machine, machine_toml
from magpilot.machine.grade import REFERENCE
from magpilot.plasma.shapes import Shape

SQUARE = {"geometry_type": 2, "rectangle": {"r": 3.0, "z": 0.0, "width": 0.1, "height": 0.2}}
WALL = {"r": [1, 2, 2, 1], "z": [-1, -1, 1, 1]}


def imas(tmp_path, connections=None, supplies=(), geometry=SQUARE, **others):
    coils = [
        {
            "name": name,
            "resistance": 0.01,
            "element": [{"turns_with_sign": 5, "geometry": geometry}],
        }
        for name in ("a", "b")
    ]
    circuits = [{"name": "pair", "connections": connections}] if connections else []
    table = {
        "pf_active": {"coil": coils, "supply": list(supplies), "circuit": circuits},
        "wall": {"description_2d": [{"limiter": {"unit": [{"outline": WALL}]}}]},
    }
    (tmp_path / "machine.json").write_text(json.dumps(table | others))
    return load_machine(tmp_path / "machine.json")


def test_an_imas_file_gives_the_peer_s_plasma_and_sensors(command, tmp_path):
    known = peer("static_diverted")
    case = peer_case(known["inputs"], data_file("peers/testmachine/machine_imas.json"))
    (tmp_path / "case.toml").write_text(tomlkit.dumps(case))
    arguments = "solve", "case.toml", "--json", "--out", "out/result.nc", "--plot", "result.png"
    status, output, _ = command(*arguments)
    ours, theirs = json.loads(output), known["result"]
    assert status == 0
    assert ours["axis"] == pytest.approx([theirs["axis_R"], theirs["axis_Z"]], abs=3e-4)
    assert ours["growth_rate"] == pytest.approx(124.3, rel=0.02)
    assert ours["probes"] == pytest.approx(theirs["probes"], abs=3e-4)
    assert np.divide(ours["flux_loops"], 2 * np.pi) == pytest.approx(theirs["flux_loops"], abs=1e-4)

    saved = xr.load_dataset(tmp_path / "out/result.nc")
    assert saved["boundary"].to_numpy().tolist() == ours["boundary"]
    assert saved["coil_currents"].sel(coil="PF1L") == ours["coil_currents"]["PF1L"]
    assert np.linalg.eigvals(saved["linear_a"]).real.max() == pytest.approx(ours["growth_rate"])
    strikes = xr.DataArray(ours["strike_points"])
    at_strikes = saved["flux"].interp(r=strikes[:, 0], z=strikes[:, 1], method="linear")
    assert at_strikes.to_numpy() == pytest.approx(2 * [ours["boundary_flux"]], abs=1e-3)
    assert polygons.distance(saved["wall"].to_numpy(), strikes.to_numpy()).max() < 1e-6
    assert (tmp_path / "result.png").read_bytes().startswith(b"\x89PNG")
    assert "already exists" in command(*arguments)[2]


@pytest.mark.parametrize(
    "connections",
    [
        [[1, 1, 0], [0, -1, -1], [-1, 0, 1]],
        [[1, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 1], [0, 1, 0, 0, 1, 0]],
    ],
    ids=["version 4", "version 3"],
)
def test_coils_in_opposed_series_become_one(tmp_path, connections):
    supply = {"name": "s", "resistance": 0.005, "voltage_limit_max": 90, "delay": -9e40}
    supply |= {"current_limit_min": -10, "current_limit_max": 70}
    machine = imas(tmp_path, connections, [supply])
    (coil,) = machine.coils
    assert (coil.name, [winding.turns for winding in coil.windings]) == ("pair", [5, -5])
    assert (coil.resistance, coil.current_limits) == (pytest.approx(0.025), (-10, 70))
    assert (machine.wiring.tolist(), machine.voltage_limits.tolist()) == ([[1]], [90])
    (tmp_path / "copy.toml").write_bytes(machine_toml(str(tmp_path / "machine.json")))
    assert load_machine(tmp_path / "copy.toml") == machine


def test_a_supply_across_one_coil_that_also_drives_another(tmp_path):
    connections = [[1, 0, 1, 1], [-1, 1, -1, 0], [0, -1, 0, -1]]
    machine = imas(tmp_path, connections, [{"name": "G0"}, {"name": "G1"}])
    assert (machine.coil_names, machine.supply_names) == (["a", "b"], ["G0", "G1"])
    assert machine.wiring.tolist() == [[1, 0], [1, 1]]


@pytest.mark.slow
def test_a_shared_supply_acts_as_its_voltage_on_each_coil(tmp_path):
    known, machine = peer("evolve_limited"), peer_machine()
    case = peer_evolution(known, written(machine, tmp_path))
    values = {"CSU": -300, "CSM": -300, "CSL": 250}
    case["evolution"] = {"duration": 0.004, "voltages": [{"start": 0, "values": values}]}
    separate = magpilot.solve(case).slices[-1]
    del machine["coils"][0]["voltage_limit"]
    machine["supplies"] = [{"name": "G0", "coils": {"CSU": 1, "CSM": 1, "CSL": -1}}]
    written(machine, tmp_path)
    case["evolution"]["voltages"][0]["values"] = {"g0": -300, "CSL": -50}
    shared = magpilot.solve(case)
    assert shared.slices[-1].coil_currents == pytest.approx(separate.coil_currents)
    assert shared.linear_model.inputs[-1] == "G0 voltage"
    assert "CSU voltage" not in shared.linear_model.inputs


@pytest.mark.parametrize(
    ("kind", "values", "area", "centroid"),
    [
        (1, {"outline": {"r": [3, 3.3, 3], "z": [0, 0, 0.3]}}, 0.045, [3.1, 0.1]),
        (
            3,
            {
                "oblique": {
                    "r": 3,
                    "z": 0,
                    "length_alpha": 0.2,
                    "length_beta": 0.2,
                    "alpha": 0,
                    "beta": np.pi / 3,
                }
            },
            0.02,
            [3.1 - 0.0866, 0.05],
        ),
        (
            5,
            {
                "annulus": {
                    "r": 3,
                    "z": 1,
                    "radius_inner": 0.1,
                    "radius_outer": 0.2,
                }
            },
            0.03 * np.pi,
            [3, 1],
        ),
        (
            6,
            {
                "thick_line": {
                    "first_point": {"r": 3, "z": 0},
                    "second_point": {"r": 3.3, "z": 0.4},
                    "thickness": 0.1,
                }
            },
            0.05,
            [3.15, 0.2],
        ),
    ],
)
def test_geometry_types(tmp_path, kind, values, area, centroid):
    outline = (
        imas(tmp_path, geometry={"geometry_type": kind} | values).coils[0].windings[0].corners()
    )
    assert abs(polygons.area(outline)) == pytest.approx(area, rel=5e-3)
    assert polygons.centroid(outline) == pytest.approx(centroid, abs=1e-4)


def test_iron_and_a_passive_loop_s_resistance(tmp_path):
    segment = {"geometry": SQUARE, "b_field": [0, 1, 2], "permeability_relative": [2000, 1000, 20]}
    loop = {"resistance": 1e-3, "resistivity": 0.3, "element": [{"geometry": SQUARE}]}
    machine = imas(
        tmp_path,
        [[1, 1, 0], [0, -1, 1], [-1, 0, -1]],
        [{"current_limit_min": -9, "current_limit_max": 9}],
        iron_core={"segment": [segment]},
        pf_passive={"loop": [loop]},
    )
    np.testing.assert_allclose(machine.iron.bh_curve, [[1, 1e-3 / mu_0], [2, 0.1 / mu_0]])
    assert machine.passives[0].resistivity * 2 * np.pi * 3 / 0.02 == pytest.approx(1e-3)


@pytest.mark.slow
def test_an_iron_core_from_imas_gives_the_plasma_of_full_finite_elements(tmp_path):
    table = json.loads(data_file("peers/testmachine/machine_imas.json").read_text())
    column = {"geometry_type": 2, "rectangle": {"r": 0.35, "z": 0, "width": 0.6, "height": 3}}
    curve = {"b_field": [0.5, 1.2, 1.7, 2.1], "permeability_relative": [2000, 1500, 200, 20]}
    table["iron_core"] = {"segment": [{"geometry": column, **curve}]}
    count = len(table["pf_active"]["coil"])
    limits = {"current_limit_min": -3e4, "current_limit_max": 3e4}
    table["pf_active"]["supply"] = [{"name": f"s{n}", **limits} for n in range(count)]
    table["pf_active"]["circuit"] = [
        {"connections": np.outer([1, -1], np.tile(row, 2)).tolist()}
        for row in np.eye(count, dtype=int)
    ]
    (tmp_path / "iron.json").write_text(json.dumps(table))
    machine, known = load_machine(tmp_path / "iron.json"), peer("static_diverted")["result"]
    shape = Shape(boundary=np.c_[known["lcfs_R"], known["lcfs_Z"]].tolist())
    with REFERENCE.precision():
        full = FullIron(machine, REFERENCE)
        assert full.operators.counts[2] > 0
        for solenoid in (-6e3, 0):
            assert full.boundary_shift(shape.target(64), 1e6, solenoid) < 5e-4


def test_real_files_are_read_or_all_that_they_lack_is_named():
    sparc = load_machine(data_file("machines/sparc_like_imas.json"))
    assert (len(sparc.coils), len(sparc.supplies), len(sparc.passives)) == (19, 19, 18)
    with pytest.raises(magpilot.InputError, match="a wall; resistance for coils ECOILA"):
        load_machine(data_file("machines/d3d_imas.json"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"connections": [[1, 1]], "supplies": [{"name": "s"}]}, "3 or 6 values"),
        ({"connections": [[1, 1, 0], [-1, 0, -1]], "supplies": [{"name": "s"}]}, "closed loops"),
        ({"geometry": {"geometry_type": 4}}, r"coil\[0\].element\[0\].geometry.*geometry_type"),
        ({"connections": [[1, 1], [-1, -1]]}, "no supply"),
        ({"supplies": [{"name": "s", "delay": 0.01}]}, "in no circuit"),
        ({"pf_passive": {"loop": 3}}, "pf_passive.loop"),
    ],
)
def test_a_bad_imas_file(tmp_path, changes, words):
    with pytest.raises(magpilot.InputError, match=words):
        imas(tmp_path, **changes)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["gradient", "pid"])
def test_a_controller_for_more_supplies_than_coils(tmp_path, agent):
    west = tomlkit.loads(machine_toml("west").decode())
    west["supplies"] = [{"name": "G0", "coils": {"A": 1, "Bh": 1, "Bb": 1}, "voltage_limit": 500}]
    (tmp_path / "g0.toml").write_text(tomlkit.dumps(west), encoding="utf-8")
    overrides = {"machine": tmp_path / "g0.toml", "duration": 0.02}
    out, task = tmp_path / "run", "west-limiter-maintain"
    controller = magpilot.load(
        magpilot.train(task, agent=agent, steps=0, out=out, overrides=overrides)
    )
    reference = controller.reference(0)
    _, volts = controller(controller.initial_memory(), reference.measurements, reference)
    assert len(volts) == 12
    assert abs(volts[-1]) > 1
