"""Draw the README's picture from a run that has a report: python -m benchmarks.picture RUN"""

import sys

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from magpilot.assessment.charts import draw_episodes
from magpilot.core.style import ACHIEVED, REQUESTED, STYLE
from magpilot.runs.run import Run


def draw(run):
    scenario, traces = run.scenario(), xr.load_dataset(run.folder / "episodes.nc")
    figure = Figure((11, 4.6), layout="constrained")
    panels = figure.subplot_mosaic("abcd;eeff", height_ratios=[2.4, 1])
    worst = traces.isel(episode=int((traces["boundary_error"] ** 2).mean("time").argmax("episode")))
    for name, time in zip("abcd", (0, 0.13, 0.24, 0.4), strict=True):
        axes, outline = panels[name], worst["boundary"].sel(frame=time, method="nearest")
        step = np.searchsorted(scenario.times, float(outline["frame"]))
        axes.fill(*scenario.machine.wall_polygon.T, fill=False, linewidth=1)
        axes.fill(*outline.to_numpy().T, facecolor=ACHIEVED + "22", edgecolor=ACHIEVED)
        axes.plot(*scenario.requests.target.boundary[step].T, ".", color=REQUESTED, markersize=4)
        axes.set(aspect=1, title=f"{1e3 * scenario.times[step]:.0f} ms")
        axes.set_axis_off()
    draw_episodes(panels["e"], scenario.times[1:], 1e3 * traces["boundary_error"])
    panels["e"].set(title="Boundary error (mm)", xlabel="Time (ms)", ylim=(0, None))
    draw_episodes(panels["f"], scenario.times[1:], traces["plasma_current"] / 1e3)
    panels["f"].set(title="Plasma current (kA)", xlabel="Time (ms)")
    return figure


if __name__ == "__main__":
    with mpl.rc_context(STYLE):
        draw(Run.open(sys.argv[1])).savefig("docs/pictures/xpoint-evolve.png", dpi=110)
