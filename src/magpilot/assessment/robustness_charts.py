"""The charts of a tokamak's error against what varies between episodes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from magpilot.assessment import figures
from magpilot.core.style import ACHIEVED, LIMIT, REQUESTED
from magpilot.tasks.tokamak.settings import TokamakSettings

# The title, and the factor from SI.
_VARIATIONS = {
    "wall_resistance": ("Wall resistance (factor)", 1),
    "supply_delay": ("Extra delay (ms)", 1e3),
    "supply_offset": ("Supply offsets (%)", 100),
    "sensor_gain": ("Sensor gains (%)", 100),
    "sensor_offset": ("Sensor offsets (%)", 100),
    "dead_probes": ("Dead probes (%)", 100),
    "displacement": ("Displaced start (mm)", 1e3),
    "kick": ("Vertical kick (mm)", 1e3),
    "pressure_jump": ("Pressure jump (%)", 100),
    "li_jump": ("li jump (%)", 100),
}
_REQUESTS = {
    "current": ("Plasma current (kA)", 1e-3),
    "elongation": ("Elongation", 1),
    "minor_radius": ("Minor radius (m)", 1),
}


def comparison_charts(
    scores: dict[str, Any], agent: str, settings: TokamakSettings
) -> dict[str, Figure]:
    charts = {"scenarios": _scenarios(scores["by_episode"])} if "rejected" in scores else {}
    if "robustness" in scores:
        columns = [scores | {"agent": agent}, *[scores.get("beside")] * ("beside" in scores)]
        charts["robustness"] = _maps(columns, settings)
    return charts


def _maps(columns: list[Any], settings: TokamakSettings) -> Figure:
    figure, all_axes = figures.panels([title for title, _ in _VARIATIONS.values()], "", 5)
    for axes, (name, (_, factor)) in zip(all_axes, _VARIATIONS.items(), strict=True):
        axes.axvspan(*factor * np.array(getattr(settings.variations, name)), color="0.92")
        for column, colour in zip(columns, (ACHIEVED, REQUESTED), strict=False):
            _map(axes, column, name, factor, colour)
        axes.margins(x=0.1)
        axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
    all_axes[0].set_xscale("log")
    all_axes[0].set_xticks([0.25, 0.5, 1, 2, 4], ["0.25", "0.5", "1", "2", "4"])
    all_axes[0].xaxis.set_minor_locator(NullLocator())
    all_axes[-1].legend(frameon=False, loc="lower right")
    return figure


def _map(axes: Axes, column: dict[str, Any], name: str, factor: float, colour: str) -> None:
    episodes, points = column["robustness"]["episodes"], column["robustness"]["maps"][name]
    levels = factor * np.array([point["level"] for point in points])
    errors = 1e3 * np.array([point["boundary_rmse"] for point in points], float)
    axes.plot(levels, errors, ".-", color=colour, label=column["agent"])
    for level, error, point in zip(levels, np.nan_to_num(errors), points, strict=True):
        if point["completed"] < episodes:
            axes.plot(level, error, "x", color=LIMIT)
            text, place = f"{point['completed']}/{episodes}", (level, error)
            axes.annotate(
                text, place, (0, 5), textcoords="offset points", ha="center", color=colour
            )


def _scenarios(episodes: list[dict[str, Any]]) -> Figure:
    figure, all_axes = figures.panels([title for title, _ in _REQUESTS.values()], "", 3, 2.8)
    for axes, (name, (_, factor)) in zip(all_axes, _REQUESTS.items(), strict=True):
        for episode in episodes:
            ends, error = (
                factor * np.array(episode["scenario"][name]),
                episode["boundary_rmse"] or 0,
            )
            style, colour = (".-", ACHIEVED) if episode["outcome"] == "completed" else ("x-", LIMIT)
            axes.plot(ends, 2 * [1e3 * error], style, color=colour, linewidth=0.6, alpha=0.7)
        axes.margins(0.03)
        axes.set_ylim(bottom=0)
    all_axes[0].set_ylabel(figures.ERROR_UNITS["boundary"][0])
    return figure
