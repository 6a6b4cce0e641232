"""Progress and results, as a terminal shows them."""

import math
import time
from collections import deque
from typing import Any

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.status import Status
from rich.table import Table
from rich.text import Text

from magpilot import Progress

_LOG_EVERY = 10.0  # s, where there is no terminal to redraw
_UNITS = {
    "boundary_rmse": ("boundary", 1e3, " mm"),
    "plasma_current_rmse": ("current", 1e-3, " kA"),
    "x_point_rmse": ("X-point", 1e3, " mm"),
    "elongation_rmse": ("elongation", 1, ""),
    "minor_radius_rmse": ("minor radius", 1e3, " mm"),
}
_SHARES = {
    "rejected_share": "Drawn scenarios that were out of reach",
    "success_rate": "Success",
    "one_step_success_rate": "Success in one step",
    "optimality": "States with the best choice",
    "fidelity": "States with the best choice",
}


class TerminalProgress(Progress):
    """Writes to standard error. Use it as a context manager."""

    def __init__(self) -> None:
        self._console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._status = Status("", console=self._console, refresh_per_second=5)
        self._stage = ""
        self._logged = time.monotonic()
        self._first: tuple[float, float] | None = None  # the time and the share
        self._recent: deque[dict[str, float]] = deque(maxlen=20)
        self._return: list[str] = []  # the evaluator's latest

    def __enter__(self) -> "TerminalProgress":
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def stage(self, name: str) -> None:
        self._stage, self._first, self._logged = name, None, time.monotonic()
        self._return = []
        if self._console.is_terminal:
            self._status.update(Text(name))
            self._status.start()
        else:
            self._console.print(name)

    def advance(self, share: float, metrics: dict[str, float]) -> None:
        now, share = time.monotonic(), min(share, 1)
        self._recent.append(metrics)
        self._first = began, first_share = self._first or (now, share)
        parts = [f"{share:.0%}"]
        if share > first_share:
            left = round((1 - share) * (now - began) / (share - first_share))
            parts.append(f"{left // 60}:{left % 60:02d} left")
        parts += _errors({name: self._typical(name) for name in metrics})
        if math.isfinite(metrics.get("evaluator_return", math.nan)):
            self._return = [f"return {metrics['evaluator_return']:.4g}"]
        line = ", ".join(parts + self._return)
        is_due = not self._console.is_terminal and now - self._logged > _LOG_EVERY
        if is_due or (share >= 1 and metrics):
            self._console.print(f"{self._stage}: {line}")
            self._logged = now
        row = Table.grid(padding=(0, 1))
        row.add_row(self._stage, ProgressBar(1, share, width=12), line)
        self._status.update(row)

    def at_best(self, errors: dict[str, float]) -> None:
        named = {f"{name}_rmse": error for name, error in errors.items()}
        self._console.print(f"At best, by inverse evolution: {', '.join(_errors(named))}")

    def note(self, message: str) -> None:
        self._console.print(message)

    def warn(self, message: str) -> None:
        self._console.print(f"Warning: {message}", style="yellow")

    def _typical(self, name: str) -> float | None:
        values = [row[name] for row in self._recent if math.isfinite(row.get(name, math.nan))]
        return math.hypot(*values) / len(values) ** 0.5 if values else None


def _errors(values: dict[str, Any]) -> list[str]:
    return [
        f"{label} {factor * values[name]:.3g}{unit}"
        for name, (label, factor, unit) in _UNITS.items()
        if values.get(name) is not None
    ]


def describe_scores(scores: dict[str, Any]) -> str:
    failures = (
        f"{count} failed: {cause.replace('_', ' ')}" for cause, count in scores["failures"].items()
    )
    errors = ", ".join(_errors(scores))
    return "\n".join(
        [
            "; ".join(
                [f"{scores['completed']} of {scores['episodes']} episodes completed", *failures]
            ),
            *[f"Root-mean-square errors: {errors}"] * bool(errors),
            *(f"{label}: {scores[name]:.1%}" for name, label in _SHARES.items() if name in scores),
            f"Mean return: {scores['mean_return']:.4g}",
        ]
    )


def describe_study(found: dict[str, Any]) -> str:
    columns = {"trained": "Mean", "worst_seed": "Worst seed", "untrained": "Untrained"}
    columns["negated"] = "Negated"
    width = max(len(row["label"]) for row in found["agents"])
    lines = [
        "{score}, over {seeds} seeds, after {interactions:,} interactions".format(**found),
        " " * width + "".join(f"{title:>12}" for title in columns.values()),
    ]
    for row in found["agents"]:
        cells = ("" if row[key] is None else f"{row[key]:.3g}" for key in columns)
        faults = [f"  {row[key]} {key}" for key in ("aborted", "diverged") if row[key]]
        lines.append("".join([row["label"].ljust(width), *(f"{c:>12}" for c in cells), *faults]))
    return "\n".join([*lines, f"Report: {found['report']}"])


def describe_margins(found: dict[str, Any]) -> str:
    columns = {
        "time": ("Time (ms)", 1e3),
        "open_loop_growth_rate": ("Open loop (/s)", 1),
        "growth_rate": ("Closed loop (/s)", 1),
        "least_gain": ("Least gain", 1),
        "greatest_gain": ("Greatest gain", 1),
        "delay_margin": ("Extra delay (ms)", 1e3),
    }
    lines = ["  ".join(title for title, _ in columns.values())]
    for moment in found["moments"]:
        cells = (
            ("-" if moment[key] is None else f"{factor * moment[key]:.3g}").rjust(len(title))
            for key, (title, factor) in columns.items()
        )
        lines.append("  ".join([*cells, *["UNSTABLE"] * (not moment["is_stable"])]))
    limit = f"Growth under {found['tolerated_growth_rate']:.3g} /s counts as stable."
    return "\n".join([*lines, f"{limit} A dash means that no edge was found."])


def _points(points: Any) -> str:
    return ", ".join(f"({r:.4f}, {z:.4f}) m" for r, z in points) or "none"


def describe_solution(solution: Any) -> str:
    last, rate = solution.slices[-1], solution.growth_rate
    rows = {"Time": f"{solution.time[-1]:g} s"} if solution.time is not None else {}
    rows |= {
        "Plasma": f"{last.plasma_current / 1e3:.1f} kA",
        "Boundary": "limited" if last.limited else "diverted",
        "Axis": "({:.4f}, {:.4f}) m".format(*last.axis),
        "X-points": _points(last.x_points),
        "Minor radius": f"{last.minor_radius:.4f} m",
        "Elongation": f"{last.elongation:.3f}",
        "Triangularity": f"{last.upper_triangularity:.2f} up, {last.lower_triangularity:.2f} down",
        "Gaps": ", ".join(f"{name} {1e3 * gap:.1f} mm" for name, gap in last.gaps.items()),
        "Strike points": _points(last.strike_points),
        "q95": f"{last.q95:.3f}",
        "li3": f"{last.li3:.3f}",
        "Poloidal beta": f"{last.poloidal_beta:.3f}",
        "Growth rate": f"{rate:.3g} /s" if rate != math.inf else "too fast for any wall to slow",
    }
    if solution.time is not None:
        rows["Growth rate"] += ", at the start"
    if solution.boundary_error is not None:
        rows["Boundary error"] = f"{1e3 * solution.boundary_error:.2f} mm"
    if solution.plasma_current_error is not None:
        rows["Current error"] = f"{solution.plasma_current_error / 1e3:.2f} kA"
    if last.electron_temperature is not None:
        rows["Te on axis"] = f"{last.electron_temperature[0]:.0f} eV"
    if fit := solution.fit:
        rows["Misfit"] = f"{fit.misfit:.2f} times the noise"
        rows["Not used"] = ", ".join(fit.dead_sensors + fit.rejected_sensors) or "none"
    rows |= {f"Coil {name}": f"{current:.0f} A" for name, current in last.coil_currents.items()}
    return "\n".join(f"{name:<15} {value}" for name, value in rows.items())
