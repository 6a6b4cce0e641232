"""A study's page: learning against interactions, with its controls."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from magpilot.assessment.figures import data_url, panels, write_page
from magpilot.assessment.study_results import Curve, Results, band
from magpilot.core.style import ACHIEVED, STYLE

_SNAPSHOTS = 4  # of the episodes' lengths
_MOST_ROWS = 4  # of agents there


def write_study_report(results: Results, path: Path) -> None:
    with mpl.rc_context(STYLE):
        figures = {"learning": _learning(results)}
        if any(np.count_nonzero(np.sum(c.length_counts, axis=0)) > 1 for c in results.agents):
            figures["lengths"] = _lengths(results, results.agents[:_MOST_ROWS])
        if coupled := [c for c in results.agents if np.size(c.couplings)]:
            figures["couplings"] = _couplings(results, coupled)
        charts = {name: data_url(figure) for name, figure in figures.items()}
    write_page(path, "study.html", results=results, charts=charts)


def _learning(results: Results) -> Figure:
    title = results.score.replace("_", " ").capitalize()
    figure, (true, negated) = panels([title, "The control: reward negated"], "Interactions", 2, 4)
    figure.subplots_adjust(right=0.8, wspace=0.12)
    negated.sharey(true)
    negated.sharex(true)
    for index, curve in enumerate(results.agents):
        style: Any = {"color": f"C{index}", "linestyle": "--" if index > 9 else "-"}
        for axes, drawn in ((true, curve), (negated, results.control(curve))):
            if drawn:
                values = results.values(drawn)
                axes.plot(results.interactions, values.mean(axis=1), marker=".", **style)
                axes.fill_between(results.interactions, *band(values), alpha=0.15, lw=0, **style)
    labels = [curve.label for curve in results.agents]
    figure.legend(true.lines, labels, loc="upper left", bbox_to_anchor=(0.81, 0.95), frameon=False)
    for axes in (true, negated):
        axes.set_xmargin(0.01)
        if results.goal is not None:
            axes.axhline(results.goal, color="grey", linestyle=":", linewidth=1)
    return figure


def _lengths(results: Results, curves: list[Curve]) -> Figure:
    rows = np.unique(np.linspace(0, len(results.interactions) - 1, _SNAPSHOTS).round().astype(int))
    shown = [(curve, row) for curve in curves for row in rows]
    titles = [f"{curve.label}, after {results.interactions[row]:,}" for curve, row in shown]
    figure, all_axes = panels(titles, "Steps in an episode", len(rows), 1.7)
    for axes, (curve, row) in zip(all_axes, shown, strict=True):
        counts = np.array(curve.length_counts[row])
        axes.stairs(counts / counts.sum(), results.length_edges, fill=True, color=ACHIEVED)
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _couplings(results: Results, curves: list[Curve]) -> Figure:
    columns = 2 if len(curves) <= 2 else 4
    figure, all_axes = panels([curve.label for curve in curves], "Interactions", columns)
    for axes, curve in zip(all_axes, curves, strict=True):
        axes.plot(results.interactions, curve.couplings, color=ACHIEVED, linewidth=0.6, alpha=0.6)
    return figure
