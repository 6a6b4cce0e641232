"""The data behind the report's moving cross-section."""

from typing import Any

import numpy as np

from magpilot.assessment.evaluation import Evaluation


def animation(evaluation: Evaluation) -> dict[str, Any]:
    """The machine's section, and the worst, the median and the best episode. Lengths in mm."""
    machine, scenario = evaluation.scenario.machine, evaluation.scenario
    ranked = evaluation.ranked()
    shown = {ranked[-1]: "best", ranked[len(ranked) // 2]: "median", ranked[0]: "worst"}
    frames = evaluation.traces.sel(time=evaluation.traces["frame"])
    steps = np.searchsorted(scenario.times, frames["frame"])
    target = scenario.requests.target
    asked = np.where(target.has_x_points[steps, :, None], target.x_points[steps], np.nan)
    return {
        "times": (1e3 * frames["frame"]).round(3).to_numpy().tolist(),
        "wall": _millimetres(machine.wall_polygon),
        "coils": [_millimetres(w.corners()) for coil in machine.coils for w in coil.windings],
        "shells": [_millimetres(part.shell) for part in machine.passives if part.shell],
        "solids": [_millimetres(part.solid()) for part in machine.passives if not part.shell],
        "requested": [_millimetres(points) for points in target.boundary[steps]],
        "requestedX": [_millimetres(points) for points in asked],
        "episodes": [
            {
                "label": f"Episode {int(frames['episode'][index]) + 1}: the {rank}",
                "boundary": [
                    _millimetres(points[::2]) for points in frames["boundary"][index].to_numpy()
                ],
                "axis": [_millimetres([point]) for point in frames["axis"][index].to_numpy()],
                "xPoints": [
                    _millimetres(points) for points in frames["x_points"][index].to_numpy()
                ],
                "error": np.nan_to_num(1e3 * frames["boundary_error"][index]).round(1).tolist(),
            }
            for index, rank in reversed(shown.items())
        ],
    }


def _millimetres(points: Any) -> list[list[int]]:
    """Without the points that are missing."""
    points = np.asarray(points)
    return np.rint(1e3 * points[np.isfinite(points).all(axis=1)]).astype(int).tolist()
