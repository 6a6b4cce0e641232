"""The charts of how training went."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from magpilot.assessment.figures import ERROR_UNITS, panels
from magpilot.core.style import ACHIEVED, LIMIT, REQUESTED

_BOUNDS = {
    "temperature": "E-step",
    "penalty": "action penalty",
    "mean": "mean",
    "deviation": "deviation",
}


def learning(metrics: dict[str, np.ndarray], threshold: float | None) -> Figure:
    """The errors are the evaluator's, if there is one. Dotted lines part the stages."""
    prefix = "evaluator_" * ("evaluator_return" in metrics)
    columns = {"Loss": ("loss", 1.0), "Evaluator's return": ("evaluator_return", 1.0)}
    columns |= {title: (f"{prefix}{n}_rmse", factor) for n, (title, factor) in ERROR_UNITS.items()}
    columns |= {"Critic's loss": ("critic_loss", 1), "Policy's deviation": ("deviation", 1)}
    columns |= {f"KL over bound: {text}": (f"{n}_kl_over_bound", 1) for n, text in _BOUNDS.items()}
    columns = {t: c for t, c in columns.items() if np.isfinite(metrics.get(c[0], np.nan)).any()}
    if "episode" in metrics:  # A row is then one interaction, and those are what count.
        columns, clock = columns | {"Reward": ("reward", 1.0)}, metrics["steps"]
        figure, all_axes = panels(columns, "Interactions", 2)
    else:
        clock, (figure, all_axes) = metrics["seconds"], panels(columns, "Training time (s)")
    changes = clock[1:][np.diff(metrics.get("stage", 0 * clock)) > 0]
    for axes, (name, factor) in zip(all_axes, columns.values(), strict=True):
        known = np.isfinite(metrics[name])
        times, values = clock[known], factor * metrics[name][known]
        axes.plot(times, values, color=ACHIEVED, linewidth=0.7, marker="." * (len(times) < 40))
        axes.set_xlim(0, clock[-1])
        for time in changes:
            axes.axvline(time, color="grey", linestyle=":", linewidth=1)
        if name == "evaluator_return":
            if threshold is not None:
                axes.axhline(threshold, color=REQUESTED, linestyle="--", linewidth=1.2)
        elif name.endswith("_bound"):
            axes.axhline(1, color=LIMIT, linewidth=1)
            axes.set_ylim(0, 3)
        elif values.max() > 4 * values.min() > 0:
            axes.set_yscale("log")
            steps = (1,) if values.max() > 100 * values.min() else (1, 2, 5)
            axes.yaxis.set(major_locator=LogLocator(subs=steps), major_formatter="{x:g}")
            axes.minorticks_off()
    return figure
