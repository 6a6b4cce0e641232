"""The report's charts, drawn with Matplotlib."""

import base64
import io
from collections.abc import Iterable

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from numpy.typing import ArrayLike

from magpilot.assessment.evaluation import Evaluation
from magpilot.core import polygons
from magpilot.core.style import ACHIEVED, LIMIT, REQUESTED, STYLE

# Title, and the factor from SI, of each error.
ERROR_UNITS = {
    "boundary": ("Boundary error (mm)", 1e3),
    "plasma_current": ("Current error (kA)", 1e-3),
    "x_point": ("X-point error (mm)", 1e3),
    "elongation": ("Elongation error", 1.0),
    "minor_radius": ("Minor radius error (mm)", 1e3),
}


def charts(evaluation: Evaluation, metrics: dict[str, np.ndarray]) -> dict[str, str]:
    """Each as a data URL, by name."""
    with mpl.rc_context(STYLE):
        figures = {
            "traces": _traces(evaluation),
            "coil_currents": _coils(evaluation, "coil_currents"),
            "voltages": _coils(evaluation, "voltages"),
            "rewards": _rewards(evaluation),
        }
        if metrics:
            figures["learning"] = _learning(metrics)
        return {name: _data_url(figure) for name, figure in figures.items()}


def draw_episodes(axes: Axes, times: np.ndarray, values: ArrayLike) -> None:
    """One line for each episode, against time in ms."""
    lines = np.asarray(values)
    alpha = max(0.15, len(lines) ** -0.35)
    axes.plot(1e3 * times, lines.T, color=ACHIEVED, linewidth=0.7, alpha=alpha)
    axes.set_xlim(0, 1e3 * times[-1])


def _traces(evaluation: Evaluation) -> Figure:
    traces, scenario = evaluation.traces, evaluation.scenario
    goals, times = scenario.goals(), scenario.times
    width, height = np.transpose(goals.extent)
    centres = np.array(
        [polygons.centroid(outline) for outline in np.asarray(goals.target.boundary)]
    )
    panels = {
        "Plasma current (kA)": (traces["plasma_current"] / 1e3, goals.plasma_current / 1e3),
        "Boundary error (mm)": (1e3 * traces["boundary_error"], None),
        "X-point error (mm)": (1e3 * traces["x_point_error"], None),
        "Centre of the boundary, R (m)": (traces["centre"][..., 0], centres[:, 0]),
        "Centre of the boundary, Z (m)": (traces["centre"][..., 1], centres[:, 1]),
        "Elongation": (traces["elongation"], height / width),
        "Minor radius (m)": (traces["minor_radius"], width / 2),
        "q95": (traces["q95"], None),
    }
    if not traces["x_point_error"].count():
        del panels["X-point error (mm)"]
    figure, all_axes = _panels(panels, "Time (ms)")
    for axes, (achieved, requested) in zip(all_axes, panels.values(), strict=True):
        draw_episodes(axes, times[1:], achieved)
        if requested is not None:
            axes.plot(1e3 * times, requested, "--", color=REQUESTED, linewidth=1.2)
        else:
            axes.set_ylim(bottom=0)
    all_axes[-1].axhline(scenario.settings.limits.q95, color=LIMIT, linewidth=1)
    return figure


def _coils(evaluation: Evaluation, name: str) -> Figure:
    scenario, goals = evaluation.scenario, evaluation.scenario.goals()
    unit, factor, limits = "kA", 1e-3, np.asarray(goals.coil_limits[0])
    names = scenario.machine.coil_names
    if name == "voltages":
        names = scenario.machine.supply_names
        unit, factor, limits = "V", 1.0, np.outer([-1, 1], scenario.voltage_limits)
    figure, all_axes = _panels([f"{coil} ({unit})" for coil in names], "Time (ms)")
    for coil, axes in enumerate(all_axes):
        draw_episodes(axes, scenario.times[1:], factor * evaluation.traces[name][..., coil])
        planned = factor * getattr(goals, name)[:, coil]
        axes.plot(1e3 * scenario.times, planned, "--", color=REQUESTED, linewidth=1.2)
        for limit in limits[:, coil]:
            axes.axhline(factor * limit, color=LIMIT, linewidth=1)
    return figure


def _rewards(evaluation: Evaluation) -> Figure:
    traces, reward = evaluation.traces, evaluation.scenario.settings.reward
    panels = {"Reward": traces["reward"]} | {
        f"{name}, weight {part.weight:g}": traces[f"{name}_score"]
        for name, part in reward.in_use.items()
        if traces[f"{name}_score"].count()
    }
    figure, all_axes = _panels(panels, "Time (ms)")
    for axes, values in zip(all_axes, panels.values(), strict=True):
        draw_episodes(axes, evaluation.scenario.times[1:], values)
    for axes in all_axes[1:]:
        axes.set_ylim(0, 1.03)
    return figure


def _learning(metrics: dict[str, np.ndarray]) -> Figure:
    panels = {"Loss": metrics["loss"]} | {
        title: factor * metrics[f"{name}_rmse"]
        for name, (title, factor) in ERROR_UNITS.items()
        if np.isfinite(metrics.get(f"{name}_rmse", np.nan)).any()
    }
    figure, all_axes = _panels(panels, "Training time (s)")
    for axes, values in zip(all_axes, panels.values(), strict=True):
        axes.semilogy(
            metrics["seconds"],
            values,
            color=ACHIEVED,
            linewidth=0.7,
            marker="." if len(values) < 30 else "",
        )
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
        axes.minorticks_off()
    return figure


def _panels(titles: Iterable[str], x_label: str) -> tuple[Figure, list[Axes]]:
    titles = list(titles)
    rows = -(-len(titles) // 4)
    figure = Figure((11.5, 2.3 * rows))
    # Fixed margins: a layout engine would draw everything twice.
    figure.subplots_adjust(0.05, 0.2 / rows, 0.985, 1 - 0.12 / rows, 0.3, 0.5)
    all_axes = [figure.add_subplot(rows, 4, n + 1, title=title) for n, title in enumerate(titles)]
    for axes in all_axes[-4:]:
        axes.set_xlabel(x_label)
    return figure, all_axes


def _data_url(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=140, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
