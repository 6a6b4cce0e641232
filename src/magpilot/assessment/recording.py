"""Recording a controller's episodes, for another training to learn from."""

from pathlib import Path

import xarray as xr

from magpilot.agents.recordings import FORMAT, MAX_BYTES
from magpilot.assessment.evaluation import DEFAULT_EPISODES, Sample, traced
from magpilot.core.errors import InputError
from magpilot.core.files import replacing, user_path
from magpilot.core.progress import Progress
from magpilot.core.settings import validate
from magpilot.runs.run import Run
from magpilot.tasks.task import is_terminal, watching_key


def record(
    run: str | Path,
    out: str | Path,
    *,
    episodes: int = DEFAULT_EPISODES,
    seed: int = 0,
    progress: Progress | None = None,
) -> None:
    """Save episodes of a run's controller as netCDF. Scores never use these episodes."""
    sample = validate(Sample, {"episodes": episodes, "seed": seed}, "record")
    opened, path, progress = Run.open(run), user_path(out), progress or Progress()
    if path.exists():
        raise InputError(out, "", "already exists. Choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scenario = opened.scenario()
    sample.check_size(
        scenario, "record", MAX_BYTES // (8 * sum(map(len, scenario.signal_names)) + 8)
    )
    scenario = scenario.planned(progress)
    progress.stage("Recording")
    key = watching_key(sample.seed)
    traces = traced(scenario, opened.controller(), sample.episodes, key, progress, True)
    steps = traces[["measurements", "actions", "reward"]].drop_vars("time").rename(time="step")
    # What a lost plasma shows is never acted on, but the format has no gaps.
    after = steps["measurements"].fillna(0).where(steps["reward"].notnull())
    seen = xr.concat([traces["first_measurements"], after], "step")
    recording = steps[["actions", "reward"]].pad(step=(0, 1))
    recording["measurements"] = seen.transpose("episode", "step", "measurement")
    recording["terminated"] = is_terminal(traces["status"]).astype("int8")
    with replacing(path) as partial:
        recording.assign_attrs(format=FORMAT).to_netcdf(partial, engine="scipy")
