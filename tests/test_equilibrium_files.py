"""G-EQDSK and IMAS equilibria, against Solov'ev's exact one, real files and FreeQDSK."""

import itertools
import json
import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
from freeqdsk import geqdsk
from peers import data_file
from solovev import solovev

import magpilot
from magpilot.core import polygons
from magpilot.formats import cocos
from magpilot.formats.equilibrium_files import read_equilibrium, write_equilibria
from magpilot.formats.geqdsk import geqdsk_text

EXACT = solovev()
# Table I of Sauter and Medvedev: the signs of B_p, of (R, phi, Z) and of (rho, theta, phi).
SIGNS = {1: "+++", 2: "+-+", 3: "-+-", 4: "---", 5: "++-", 6: "+--", 7: "-++", 8: "--+"}


def assert_same(found, known):
    for name in vars(replace(known)).keys() - {"cocos", "boundary", "wall"}:
        expected = getattr(known, name)
        np.testing.assert_allclose(
            getattr(found, name), expected, atol=1e-7 * np.abs(expected).max() + 1e-12, err_msg=name
        )


def saved(tmp_path, text):
    (tmp_path / "g").write_text(text)
    return tmp_path / "g"


@pytest.mark.parametrize("number", cocos.NUMBERS)
def test_every_convention_with_every_pair_of_signs(tmp_path, number):
    poloidal, toroidal, helical = (int(f"{sign}1") for sign in SIGNS[number % 10])
    for current, field in itertools.product((1, -1), repeat=2):
        known = solovev(current, field)
        path = saved(tmp_path, text := geqdsk_text(known, number))
        assert_same(read_equilibrium(path), known)
        with path.open() as file:
            theirs = geqdsk.read(file)
        assert theirs.cpasma == pytest.approx(toroidal * known.plasma_current)
        assert np.sign(theirs.bcentr) == toroidal * field
        assert np.sign(theirs.qpsi[5]) == current * field * helical
        depth = abs(known.axis_flux) / (1 if number > 10 else 2 * np.pi)
        assert theirs.sibdry - theirs.simagx == pytest.approx(depth * toroidal * current * poloidal)
        assert theirs.pprime[0] * (theirs.simagx - theirs.sibdry) == pytest.approx(theirs.pres[0])
        assert np.abs(theirs.psi.T / theirs.simagx - known.flux / known.axis_flux).max() < 1e-7
    unlabelled = saved(tmp_path, text.replace("COCOS", "     "))
    assert_same(read_equilibrium(unlabelled, number), known)
    assert_same(read_equilibrium(unlabelled), known if number % 2 else solovev(1, 1))


def test_a_wrong_label_is_overruled_and_a_wrong_user_is_told(tmp_path):
    path = saved(tmp_path, geqdsk_text(EXACT, 17).replace("COCOS=17", "COCOS=02"))
    assert_same(read_equilibrium(path), EXACT)
    with pytest.raises(magpilot.InputError, match="those of COCOS 17, not 1"):
        read_equilibrium(path, 1)


def _three_digit_exponents(text):
    header, body = text.split("\n", 1)
    return f"{header}\n" + re.sub(r"E([-+])", r"\g<1>0", body)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "a title, with 3 numbers: 1 2" + text[48:],
        lambda text: re.sub(r" (?=\d\.)", "", text),
        lambda text: re.sub(r"E([-+])", r"E\g<1>0", text),
        lambda text: text.replace("E", "d"),
        _three_digit_exponents,
        lambda text: "\n" + text.replace("\n", "\r\n") + " &OUT1\n ISHOT = 1\n /\n",
    ],
)
def test_dialects(tmp_path, change):
    assert_same(read_equilibrium(saved(tmp_path, change(geqdsk_text(EXACT, 1)))), EXACT)


@pytest.mark.parametrize(
    "changes",
    [
        {"axis_flux": EXACT.boundary_flux, "boundary_flux": EXACT.axis_flux},
        {"p_prime": -2 * np.pi * EXACT.p_prime, "ff_prime": -2 * np.pi * EXACT.ff_prime},
        {"p_prime": 0 * EXACT.q, "ff_prime": 0 * EXACT.q},
        {"wall": EXACT.wall[:1]},
        {"wall": EXACT.wall[:0], "boundary": EXACT.wall[:0]},
    ],
)
def test_what_codes_swap_or_leave_out(tmp_path, changes):
    found = read_equilibrium(saved(tmp_path, geqdsk_text(replace(EXACT, **changes), 1)))
    assert_same(found, EXACT)
    assert polygons.distance(EXACT.boundary, found.boundary).max() < 1e-3
    assert len(found.wall) == 5 * ("wall" not in changes)


def test_force_balance_is_checked(tmp_path):
    assert EXACT.imbalance() < 2e-3
    for changes in ({"plasma_current": 2 * EXACT.plasma_current}, {"flux": 1.6 * EXACT.flux}):
        with pytest.raises(magpilot.InputError, match="out of force balance"):
            read_equilibrium(saved(tmp_path, geqdsk_text(replace(EXACT, **changes), 1)))
    with pytest.warns(match="out of force balance by 10%"):
        read_equilibrium(
            saved(
                tmp_path,
                geqdsk_text(
                    replace(EXACT, p_prime=EXACT.p_prime * 1.1, ff_prime=EXACT.ff_prime * 1.1), 1
                ),
            )
        )


@pytest.mark.parametrize(
    ("name", "number"), [("e.json", 11), ("e.json", 17), ("e.nc", 11), ("e.nc", 17)]
)
def test_imas_in_both_dictionaries(command, tmp_path, name, number):
    known = solovev(-1, 1)
    assert (
        command(
            "convert", saved(tmp_path, geqdsk_text(known, 3)), "--out", name, "--cocos", number
        )[0]
        == 0
    )
    assert_same(read_equilibrium(tmp_path / name), known)
    status, _, notes = command("convert", name, "--out", "back.geqdsk")
    assert (status, f"COCOS {number}" in notes) == (0, True)
    assert_same(read_equilibrium(tmp_path / "back.geqdsk"), known)
    assert "already exists" in command("convert", name, "--out", "back.geqdsk")[2]
    if name == "e.json":
        piece = json.loads((tmp_path / name).read_text())["equilibrium"]["time_slice"][0]
        psi = piece["profiles_1d"]["psi"]
        assert (psi[-1] > psi[0]) == (number == 17)  # for a negative current


def test_one_of_several_slices_must_be_chosen(tmp_path):
    slices = [replace(solovev(sign), time=time) for sign, time in ((1, 0.1), (-1, 0.2))]
    write_equilibria(tmp_path / "e.json", slices, None)
    assert_same(read_equilibrium(tmp_path / "e.json", time=0.19), slices[1])
    for time in (None, 190):
        with pytest.raises(magpilot.InputError, match=r"from 0\.1 to 0\.2 s"):
            read_equilibrium(tmp_path / "e.json", time=time)


@pytest.mark.parametrize(
    ("name", "current", "x_points", "imbalance"),
    [
        ("d3d_efit_g145419.02100", 1508438.84, 1, 0.002),
        ("freeqdsk_test_1.geqdsk", 611940.815, 0, 0.2),  # Noise was added to it.
        ("pleque_baseline_eqdsk", 2e6, 1, 0.01),
        ("sparc_1300_negIp_negBt.geqdsk", -2e5, 0, 0.002),
        ("sparc_dn_chease.geqdsk", 9153920.89, 0, 0.002),
        ("sparc_dn_freegs.geqdsk", 8.7e6, 2, 0.005),
    ],
)
def test_real_files(name, current, x_points, imbalance):
    with warnings.catch_warnings(action="ignore" if imbalance > 0.05 else "error"):
        found = read_equilibrium(data_file(f"geqdsk/{name}"))
    assert (found.plasma_current, len(found.x_points())) == (pytest.approx(current), x_points)
    assert found.imbalance() < imbalance
    assert (found.axis_flux - found.boundary_flux) * current > 0
    assert abs(found.normalised(found.axis[None])[0]) < 1e-3
    assert np.median(found.normalised(found.boundary)) == pytest.approx(1, abs=0.03)
    drop = np.trapezoid(found.p_prime, found.psi_n) * (found.axis_flux - found.boundary_flux)
    assert drop == pytest.approx(found.pressure[0] - found.pressure[-1], rel=0.01 + imbalance)


def test_freegs_s_levels_end_short_of_the_boundary():
    """3.143 is the integral round psi_n = 0.95 of the file's own flux map."""
    found = read_equilibrium(data_file("geqdsk/sparc_dn_freegs.geqdsk"))
    assert found.q95 == pytest.approx(3.143, rel=5e-3)


def test_a_grid_past_the_limit_is_refused_at_once(tmp_path):
    with pytest.raises(magpilot.InputError, match="from 4 to 1,025"):
        read_equilibrium(saved(tmp_path, "huge 0 9999 9999\n1.0"))
