"""The charts of a tokamak's episodes."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from magpilot.assessment import figures
from magpilot.assessment.evaluation import Evaluation
from magpilot.core import polygons
from magpilot.core.style import ACHIEVED, LIMIT, REQUESTED


def episode_charts(evaluation: Evaluation) -> dict[str, Figure]:
    traces = evaluation.traces
    within = replace(evaluation, traces=traces.isel(time=slice(evaluation.scenario.steps)))
    charts = {
        "traces": _traces(within),
        "coil_currents": _coils(within, "coil_currents"),
        "voltages": _coils(within, "voltages"),
        "rewards": _rewards(within),
    }
    if "segment" in traces and (traces["segment"] > 0).any():
        charts["segments"] = _segments(evaluation)
    return charts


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
    figure, all_axes = figures.panels(panels, "Time (ms)")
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
    figure, all_axes = figures.panels([f"{coil} ({unit})" for coil in names], "Time (ms)")
    for coil, axes in enumerate(all_axes):
        draw_episodes(axes, scenario.times[1:], factor * evaluation.traces[name][..., coil])
        planned = factor * getattr(goals, name)[:, coil]
        axes.plot(1e3 * scenario.times, planned, "--", color=REQUESTED, linewidth=1.2)
        for limit in limits[:, coil]:
            axes.axhline(factor * limit, color=LIMIT, linewidth=1)
    return figure


def _segments(evaluation: Evaluation) -> Figure:
    """Of the episodes that the supervisor took out of the scenario."""
    traces = evaluation.traces.isel(episode=(evaluation.traces["segment"] > 0).any("time"))
    lower, upper = np.asarray(evaluation.scenario.goals().coil_limits[0])
    shares = np.abs(2 * traces["coil_currents"].to_numpy() - upper - lower) / (upper - lower)
    panels = {
        "Segment": traces["segment"],
        "Plasma current (kA)": traces["plasma_current"] / 1e3,
        "Centre of the boundary, Z (m)": traces["centre"][..., 1],
        "The coil that is nearest its limit": shares.max(axis=2),
    }
    figure, all_axes = figures.panels(panels, "Time (ms)")
    for axes, values in zip(all_axes, panels.values(), strict=True):
        draw_episodes(axes, traces["time"].to_numpy(), values)
    all_axes[0].set_yticks(range(int(traces["segment"].max()) + 1))
    all_axes[-1].axhline(1, color=LIMIT, linewidth=1)
    all_axes[-1].set_ylim(0, 1.05)
    return figure


def pole_chart(margins: dict[str, Any]) -> Figure:
    titles = [f"Poles at {1e3 * moment['time']:g} ms" for moment in margins["moments"]]
    figure, all_axes = figures.panels(titles, "Growth rate (/s)", min(len(titles), 5))
    for axes, moment in zip(all_axes, margins["moments"], strict=True):
        growth, turning = np.transpose(moment["poles"])
        axes.plot(growth, turning / (2 * np.pi), "x", color=ACHIEVED, markersize=4)
        axes.axvline(0, color=LIMIT, linewidth=1)
        axes.set_xscale("symlog", linthresh=10)
        axes.set_xlim(min(-10, 1.5 * growth.min()), max(10, 2 * growth.max()))
        axes.xaxis.set_major_formatter("{x:g}")
    all_axes[0].set_ylabel("Hz")
    return figure


def _rewards(evaluation: Evaluation) -> Figure:
    traces, reward = evaluation.traces, evaluation.scenario.settings.reward
    panels = {"Reward": traces["reward"]} | {
        f"{name}, weight {part.weight:g}": traces[f"{name}_score"]
        for name, part in reward.in_use.items()
        if traces[f"{name}_score"].count()
    }
    figure, all_axes = figures.panels(panels, "Time (ms)")
    for axes, values in zip(all_axes, panels.values(), strict=True):
        draw_episodes(axes, evaluation.scenario.times[1:], values)
    for axes in all_axes[1:]:
        axes.set_ylim(0, 1.03)
    return figure
