"""The state-space model, against the nonlinear evolution."""

import control
import numpy as np
import pytest
from west_cases import PLASMA, SHOT, inverse

import magpilot

STEP, STEPS = 1e-3, 6


@pytest.mark.parametrize(
    ("model", "coil_a"),
    [pytest.param("lumped", 8000, marks=pytest.mark.slow), ("diffusion", -2000)],
)
def test_it_predicts_a_small_kick(model, coil_a):
    start = inverse(SHOT, coil_a).slices[0]

    def evolved(kick):
        evolution = {"duration": STEP * STEPS, "voltages": [{"start": 0, "values": kick}]}
        return magpilot.solve(
            {
                "machine": "west",
                "mode": "evolution",
                "plasma": PLASMA | {"model": model, "resistivity": {"a": 2e-8}},
                "coil_currents": start.coil_currents,
                "evolution": evolution,
            }
        )

    kick = {"Xb": 2.0, "Fh": -20.0, "A": 10.0}
    plain, kicked = evolved({}), evolved(kick)
    linear = plain.linearise(STEPS // 2)
    system = control.sample_system(linear.to_control(), STEP, "backward_diff")
    inputs = np.array([kick.get(name.split()[0], 0) for name in linear.inputs])
    outputs = control.forced_response(system, U=np.tile(inputs[:, None], STEPS)).outputs[:, -1]
    readers = {
        "plasma_current": lambda piece: piece.plasma_current,
        "Xb current": lambda piece: piece.coil_currents["Xb"],
        "axis_r": lambda piece: piece.axis[0],
        "centroid_z": lambda piece: piece.centroid[1],
        "lower_x_point_z": lambda piece: piece.x_points[0, 1],
        "outer gap": lambda piece: piece.gaps["outer"],
        "inner-6@90": lambda piece: piece.probes[53],
        "loop-3": lambda piece: piece.flux_loops[2],
    }
    for name, read in readers.items():
        change = read(kicked.slices[-1]) - read(plain.slices[-1])
        assert outputs[linear.outputs.index(name)] == pytest.approx(change, rel=0.05), name
    assert linear.growth_rate == pytest.approx(linear.to_control().poles().real.max())
