"""One HTML file that shows a run, and needs no network."""

import json
from pathlib import Path
from typing import Any

import matplotlib as mpl

from magpilot.assessment.animation import animation
from magpilot.assessment.charts import episode_charts, pole_chart
from magpilot.assessment.evaluation import Evaluation, Sample, score
from magpilot.assessment.figures import ERROR_UNITS, data_url, write_page
from magpilot.assessment.learning_charts import learning
from magpilot.assessment.plain_charts import plain_chart
from magpilot.assessment.stability import stability
from magpilot.assessment.transfer import default_threshold, transfer_measures
from magpilot.core.files import replacing, write_text
from magpilot.core.progress import Progress
from magpilot.core.style import STYLE
from magpilot.runs.metrics import read_metrics
from magpilot.runs.run import Run

FORMAT = 1  # of evaluation.json and episodes.nc


def report(
    run: str | Path,
    *,
    episodes: int | None = None,
    seed: int = 0,
    margins: bool = False,
    progress: Progress | None = None,
) -> Path:
    """Score a run's latest controller, write its report, and return that file's path.

    The scores and the traces go beside it, in evaluation.json and episodes.nc.
    """
    opened, progress = Run.open(run), progress or Progress()
    checkpoint = opened.checkpoint()
    scenario = opened.scenario()
    sample = Sample.of(scenario, episodes, seed, "report")
    loop = stability(opened, checkpoint, scenario, progress) if margins else None
    evaluation = score(opened, checkpoint, scenario, sample, progress)
    progress.stage("Drawing the report")
    about = {"format": FORMAT, "training_steps": checkpoint.steps, "seed": sample.seed}
    scores, metrics = evaluation.to_json(), read_metrics(opened.metrics)
    threshold = scenario.settings.agent.get("threshold", default_threshold(scenario.settings))
    if training := transfer_measures(metrics, threshold):
        scores["training"] = training
    write_text(opened.folder / "evaluation.json", json.dumps(about | scores, indent=2) + "\n")
    with replacing(opened.folder / "episodes.nc") as partial:
        attributes = {name: float(value) for name, value in about.items()}  # netCDF 3 has no int64.
        evaluation.traces.assign_attrs(attributes).to_netcdf(partial, engine="scipy")

    with mpl.rc_context(STYLE):
        figures = {"learning": learning(metrics, threshold)} if metrics else {}
        particulars: dict[str, Any]
        if isinstance(evaluation, Evaluation):
            template, figures = "tokamak.html", episode_charts(evaluation) | figures
            figures |= {"poles": pole_chart(loop)} if loop else {}
            particulars = {
                "margins": loop,
                "subject": evaluation.scenario.machine.name,
                "at_best": evaluation.scenario.at_best,
                "error_units": ERROR_UNITS,
                "animation": animation(evaluation, scores["by_episode"]),
            }
        else:
            template, chart = "plain.html", plain_chart(evaluation)
            figures |= {"episodes": chart} if chart else {}
            particulars = {"subject": evaluation.scenario.subject, "error_units": {}}
        charts = {name: data_url(figure) for name, figure in figures.items()}
    write_page(
        opened.folder / "report.html",
        template,
        record=opened.record,
        checkpoint=checkpoint,
        sample=sample,
        scenario=evaluation.scenario,
        scores=scores,
        training=training,
        charts=charts,
        error=lambda value, factor: "\N{EN DASH}" if value is None else f"{value * factor:.3g}",
        **particulars,
    )
    return opened.folder / "report.html"
