"""One HTML file that shows a run, and needs no network."""

import json
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from magpilot.assessment.charts import ERROR_UNITS, charts
from magpilot.assessment.evaluation import DEFAULT_EPISODES, Evaluation, Sample, score
from magpilot.core.files import replacing, write_text
from magpilot.core.progress import Progress
from magpilot.core.settings import validate
from magpilot.runs.metrics import read_metrics
from magpilot.runs.run import Run

FORMAT = 1  # of evaluation.json and episodes.nc


def report(
    run: str | Path,
    *,
    episodes: int = DEFAULT_EPISODES,
    seed: int = 0,
    progress: Progress | None = None,
) -> Path:
    """Score a run's latest controller, write its report, and return that file's path.

    The scores and the traces go beside it, in evaluation.json and episodes.nc.
    """
    sample = validate(Sample, {"episodes": episodes, "seed": seed}, "report")
    opened, progress = Run.open(run), progress or Progress()
    checkpoint = opened.checkpoint()
    scenario = opened.scenario()
    evaluation = score(opened.controller(checkpoint), scenario, scenario, sample, progress)
    progress.stage("Drawing the report")
    about = {"format": FORMAT, "training_steps": checkpoint.steps, "seed": sample.seed}
    scores = evaluation.to_json()
    write_text(opened.folder / "evaluation.json", json.dumps(about | scores, indent=2) + "\n")
    with replacing(opened.folder / "episodes.nc") as partial:
        attributes = {name: float(value) for name, value in about.items()}  # netCDF 3 has no int64.
        evaluation.traces.assign_attrs(attributes).to_netcdf(partial, engine="scipy")

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("magpilot.assessment", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = pages.get_template("report.html").render(
        record=opened.record,
        checkpoint=checkpoint,
        sample=sample,
        scenario=evaluation.scenario,
        scores=scores,
        at_best=evaluation.scenario.at_best,
        error_units=ERROR_UNITS,
        charts=charts(evaluation, read_metrics(opened.metrics)),
        animation=_animation(evaluation, scores["by_episode"]),
    )
    write_text(opened.folder / "report.html", page)
    return opened.folder / "report.html"


def _animation(evaluation: Evaluation, episodes: list[dict[str, Any]]) -> dict[str, Any]:
    """The machine's section, and the worst, the median and the best episode. Lengths in mm."""
    machine, scenario = evaluation.scenario.machine, evaluation.scenario
    ranked = sorted(
        range(len(episodes)),
        key=lambda n: (episodes[n]["outcome"] == "completed", -(episodes[n]["boundary_rmse"] or 0)),
    )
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
                "label": f"Episode {index + 1}: the {rank}",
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
