"""Exports of steering controllers, the tracer behind every export, and known margins."""

import csv
import re
from pathlib import Path

import control
import exported
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import magpilot
from magpilot.assessment.closed_loop import ClosedLoop
from magpilot.deployment.program import traced
from magpilot.deployment.to_onnx import onnx_model
from magpilot.formats.beamlines import BUILT_IN
from magpilot.tasks.tokamak.linear_twin import LinearTwin

NAME = '*/ x "\\??/ é'


@pytest.mark.parametrize(
    "arguments",
    [
        "awake --agent=svd",
        "awake --agent=fuzzy --set=correctors=MCAWA.4301* --set=agent.sets=3",
        "awake --agent=td3 --steps=3 --set=noise=1e-5 --set=agent.discount=0.1",
        "target-1d-binary --steps=0",
        "gridworld --agent=dqn --steps=0",
        "gridworld --agent=tabular --steps=0",
    ],
)
def test_steering_controllers_export(command, arguments):
    assert command("train", *arguments.split(), "--out=run")[0] == 0
    assert command("export", "run", "--to=C", "--out=out")[0] == 0
    assert command("export", "run", "--to=onnx", "--out=out/controller.onnx")[0] == 0
    (seen, wanted), controller = exported.vectors(Path("out")), magpilot.load("run")
    own = np.array([np.ravel(controller(None, row, None)[1]) for row in seen])
    assert (len(seen), np.ptp(own) > 0) == (50, True)
    close = {"abs": 1e-4 * float(np.abs(own).max())}
    assert wanted[:, :-2] == pytest.approx(own, **close)
    assert exported.replayed_in_c(Path("out"), seen)[0] == pytest.approx(wanted, **close)
    assert exported.replayed_in_onnx(Path("out"), seen) == pytest.approx(wanted, **close)
    if controller.kind == "box":  # A bad reading must move no corrector.
        assert (wanted[:, -2].sum(), own[wanted[:, -2] > 0].any()) == (3, False)


def test_names_stay_text_and_files_are_not_overwritten(command):
    text = BUILT_IN["awake"].read_text(encoding="utf-8")
    text = text.replace('"BPM.430039"', f"'{NAME}'").replace('"BPM.430103"', '"=A1"')
    text = re.sub("(?m)^name = .*", f"name = '{NAME}'".replace("\\", "\\\\"), text)
    Path("line.toml").write_text(text, encoding="utf-8")
    assert command("train", "awake", "--agent=svd", "--set=line=line.toml", "--out=run")[0] == 0
    assert command("export", "run", "--to=c", "--out=controller.c")[0] == 0
    exported.build(Path(), "-shared", "-fPIC", "-o", "names.so")
    library = exported.ctypes.CDLL(Path("names.so").absolute())
    assert (
        exported.ctypes.c_char_p.in_dll(library, "controller_measurement_names").value.decode()
        == NAME
    )
    rows = [*csv.reader(Path("controller_signals.csv").read_text(encoding="utf-8").splitlines())]
    assert rows[1:3] == [["measurement", "0", NAME, "m"], ["measurement", "1", "'=A1", "m"]]

    for out, words in [("controller.c", "--overwrite"), ("a.onnx", "in .c"), ("1 a.c", "letter")]:
        status, _, message = command("export", "run", "--to=c", "--out", out)
        assert (status, words in message) == (2, True), message


def test_a_sampled_controller_is_refused(command):
    assert command("train", "target-1d", "--steps=0", "--set=agent.critic.method=sa")[0] == 0
    status, _, message = command("export", "runs/target-1d", "--to=c", "--out=out")
    assert (status, "exact method" in message, Path("out").exists()) == (2, True, False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.einsum("abc,cbd->bda", x, jnp.cos(x).T),
        lambda x: (
            jnp.cumsum(x, 1) * jnp.pad(x[:, ::-2], ((0, 0), (1, 0), (0, 0)), constant_values=2)
        ),
        lambda x: x[(2 * x[0, 0, 0]).astype(int)].max(axis=0) + x.argmin(axis=1),
        lambda x: jnp.where((x > 0).any(axis=(0, 2))[:, None] & ~(x < -1), jnp.expm1(x), x[:1]),
        lambda x: x.at[1, :2].set(jnp.logaddexp(x[0, 1:], 1)),
    ],
)
def test_the_tracer_keeps_what_a_function_does(function):
    program = traced(lambda x: {"y": function(x.reshape(2, 3, 4)).ravel()}, {"x": 24})
    session = onnxruntime.InferenceSession(onnx_model(program, {}))
    for x in np.random.default_rng(0).standard_normal((20, 24), np.float32):
        wanted = np.ravel(function(jnp.asarray(x).reshape(2, 3, 4)))
        assert session.run(None, {"x": x})[0] == pytest.approx(wanted, abs=1e-5)


def test_margins_match_python_control_s():
    """An unstable pole, a late sensor, a supply that is 1.5 steps late, and a PI controller."""
    step, z = 1e-3, control.tf("z")
    sensors, gains = np.array([[[0.6]], [[0.4]]]), np.array([[1, 1], [-0.02, -1.5]])
    loop = ClosedLoop(
        LinearTwin(np.array([[1.03, 0.1]]), sensors, np.array([1.5]), 30), gains, step
    )
    around = 0.1 / (z - 1.03) * (0.6 + 0.4 / z) * (1.5 + 0.02 / (z - 1)) * (1 / z + z**-2) / 2
    theirs = control.feedback(around.minreal()).poles()
    assert np.sort_complex(np.exp(step * loop.poles())) == pytest.approx(np.sort_complex(theirs))

    turns = np.linspace(1e-3, 1, 20_000)
    response = control.frd(around(np.exp(1j * turns)), turns / step)
    gain, phase, _, _, crossing, _ = control.stability_margins(response, returnall=True)
    found = loop.margins(0.0)
    assert [found["least_gain"], found["greatest_gain"]] == pytest.approx(np.sort(gain), rel=0.02)
    assert found["delay_margin"] == pytest.approx(np.radians(phase[0]) / crossing[0], rel=0.03)
