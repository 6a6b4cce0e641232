"""Against FreeGSNKE, an independent code, on an invented air-core machine."""

import numpy as np
import pytest
import tomlkit
from peers import peer, peer_case, peer_evolution, peer_machine

import magpilot
from magpilot.core import polygons


@pytest.fixture(scope="module")
def machine_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("peer") / "machine.toml"
    path.write_text(tomlkit.dumps(peer_machine()))
    return path


@pytest.mark.parametrize("name", ["limited", "diverted", "diverted_highbeta"])
def test_direct_solve(machine_file, name):
    known = peer(f"static_{name}")
    ours = magpilot.solve(peer_case(known["inputs"], machine_file)).slices[0]
    theirs = known["result"]
    assert ours.limited == theirs["limited"]
    assert ours.axis == pytest.approx([theirs["axis_R"], theirs["axis_Z"]], abs=4e-4)
    outline = np.c_[theirs["lcfs_R"], theirs["lcfs_Z"]]
    assert polygons.distance(ours.boundary, outline).max() < 5e-4
    assert ours.q95 == pytest.approx(theirs["q95"], rel=2e-3)
    assert ours.li3 == pytest.approx(theirs["li3"], rel=4e-3)
    assert ours.poloidal_beta == pytest.approx(theirs["betap"], rel=1e-2)
    assert ours.axis_flux == pytest.approx(2 * np.pi * theirs["psi_axis"], rel=1e-3)


def test_growth_rate(machine_file):
    known = peer("growth_rate_diverted")
    rate = magpilot.solve(peer_case(known["inputs"], machine_file)).growth_rate
    assert rate == pytest.approx(known["result"]["growth_rate"], rel=0.03)


@pytest.mark.parametrize("name", ["limited", "diverted_vde"])
def test_evolution(machine_file, name):
    known = peer(f"evolve_{name}")
    ours, theirs = magpilot.solve(peer_evolution(known, machine_file)).to_json(), known["runs"][0]
    assert ours["time"] == pytest.approx(theirs["t"])
    traces = [
        (ours["plasma_current"], theirs["Ip"]),
        (np.array(ours["axis"])[:, 0], theirs["axis_R"]),
        (np.array(ours["axis"])[:, 1], theirs["axis_Z"]),
        ([list(row.values()) for row in ours["coil_currents"]], theirs["coil_currents"]),
    ]
    for trace in traces:
        our_change, their_change = (np.array(values) - values[0] for values in trace)
        assert np.abs(our_change - their_change).max() < 0.03 * np.abs(their_change).max()


@pytest.mark.parametrize(("current", "field"), [(1, -1), (-1, 1), (-1, -1)])
def test_signs_of_current_and_field_change_only_signs(machine_file, current, field):
    case = peer_case(peer("static_diverted")["inputs"], machine_file)
    plain = magpilot.solve(case)
    case["plasma"]["current"] *= current
    case["plasma"]["r_b_toroidal"] *= field
    case["coil_currents"] = {name: current * value for name, value in case["coil_currents"].items()}
    signed = magpilot.solve(case)
    assert signed.growth_rate == pytest.approx(plain.growth_rate, rel=1e-4)
    one, other = plain.slices[0], signed.slices[0]
    np.testing.assert_allclose(other.boundary, one.boundary, atol=1e-6)
    np.testing.assert_allclose(other.flux, current * one.flux, atol=1e-6)
    assert (other.q95, other.li3, other.poloidal_beta) == pytest.approx(
        (one.q95, one.li3, one.poloidal_beta)
    )


def test_a_mirrored_machine_gives_a_mirrored_plasma(machine_file, tmp_path):
    mirrored = peer_machine() | {"probes": [], "flux_loops": []}
    mirrored["wall"]["outline"] = [[r, -z] for r, z in mirrored["wall"]["outline"]]
    for part in [c["windings"][0] for c in mirrored["coils"]] + [
        p["rectangle"] for p in mirrored["passives"]
    ]:
        part["centre"][1] *= -1
    (tmp_path / "mirrored.toml").write_text(tomlkit.dumps(mirrored))
    inputs = peer("static_diverted")["inputs"]
    one, other = (
        magpilot.solve(peer_case(inputs, f)) for f in (machine_file, tmp_path / "mirrored.toml")
    )
    assert other.growth_rate == pytest.approx(one.growth_rate, rel=1e-3)
    np.testing.assert_allclose(
        other.slices[0].x_points * [1, -1], one.slices[0].x_points, atol=1e-5
    )
    assert (
        polygons.distance(one.slices[0].boundary, other.slices[0].boundary * [1, -1]).max() < 1e-4
    )
