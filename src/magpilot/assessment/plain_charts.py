"""The charts of how a controller steers, or crosses the grid."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from magpilot.assessment.figures import panels
from magpilot.assessment.plain_episodes import acting
from magpilot.assessment.plain_evaluation import PlainEvaluation, lengths
from magpilot.core.style import ACHIEVED, LIMIT, REQUESTED
from magpilot.tasks.plain import gridworld, target
from magpilot.tasks.plain.steering import SteeringScenario, rms

_MOST_LINES = 100


def plain_chart(evaluation: PlainEvaluation) -> Figure | None:
    if isinstance(evaluation.scenario, SteeringScenario):
        return _trajectories(evaluation, evaluation.scenario)
    if isinstance(evaluation.scenario, target.TargetScenario):
        return _target(evaluation)
    return _grid(evaluation) if isinstance(evaluation.scenario, gridworld.GridScenario) else None


def _trajectories(evaluation: PlainEvaluation, scenario: SteeringScenario) -> Figure:
    traces, line = evaluation.traces, scenario.line
    before, after = (1e3 * traces[f"{when}_orbit"].to_numpy() for when in ("first", "last"))
    rewards, goals = traces["reward"].to_numpy(), 1e3 * traces["first_goal"].to_numpy()
    ranked, places = np.argsort(rms(after) / goals), line.optics.column("s")
    typical, worst = ranked[len(ranked) // 2], ranked[-1]
    titles = [
        f"{name} episode: {rms(before[n]):.2g} to {rms(after[n]):.2g} mm rms, after step {steps}"
        for name, n in (("Median", typical), ("Worst", worst))
        for steps in [lengths(rewards[n])]
    ]
    titles += ["What the correctors added (\N{MICRO SIGN}rad)", "Rms orbit of each episode (mm)"]
    along = "Monitor" if line.optics.matrix else "Distance along the beam (m)"
    figure, (*orbits, kicks, sizes) = panels(titles, along, 2, 3)
    style = "o-" if len(line.monitors) <= 40 else "-"
    for axes, n in zip(orbits, (typical, worst), strict=True):
        axes.axhspan(-goals[n], goals[n], color="grey", alpha=0.15, lw=0, label="The goal's rms")
        for orbit, colour, label in ((before, REQUESTED, "Before"), (after, ACHIEVED, "After")):
            axes.plot(places[line.monitors], orbit[n], style, ms=3.5, lw=1, c=colour, label=label)
        axes.set(xlabel=along, ylabel="mm", xmargin=0.02)
    orbits[0].legend(ncols=3, frameon=False, loc="upper left")
    orbits[0].set_ymargin(0.25)
    added = 1e6 * (traces["last_kicks"] - traces["first_kicks"]).to_numpy()
    for n, colour, label in ((typical, ACHIEVED, "Median"), (worst, LIMIT, "Worst")):
        kicks.plot(places[line.correctors], added[n], "o", ms=3.5, color=colour, label=label)
    kicks.axhline(0, color="grey", linewidth=0.6)
    kicks.set(xmargin=0.02, ymargin=0.25)
    kicks.legend(ncols=2, frameon=False, loc="upper left")
    shown = np.c_[rms(before), -1e3 * rewards][:_MOST_LINES]
    sizes.plot(shown.T, color=ACHIEVED, linewidth=0.6, alpha=0.4)
    sizes.axhline(np.median(goals), color="grey", linestyle="--", linewidth=1.2)
    sizes.set(xlabel=f"Step, of the first {len(shown)} episodes", ylim=(0, None))
    sizes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _target(evaluation: PlainEvaluation) -> Figure:
    titles = ["Share of the beam on the target, by what is chosen", "Kick at the episode's end"]
    figure, (choices, ends) = panels(titles, "Kick (\N{MICRO SIGN}rad)", 2, 3)
    kicks = np.linspace(-target.RANGE, target.RANGE, 71)
    seen = evaluation.scenario.measured(kicks[:, None]).astype("f")  # type: ignore[attr-defined]
    chosen = acting(evaluation.controller)(seen)
    for choice, (marker, colour) in enumerate([("<", REQUESTED), (">", ACHIEVED)]):
        at, label = kicks[chosen == choice], evaluation.scenario.signal_names[1][choice].title()
        choices.plot(1e6 * at, target.intensity(at), marker, ms=4, color=colour, label=label)
    choices.axhline(target.SUCCESS * target.intensity(0.0), color="grey", ls="--", label="Success")
    choices.legend(frameon=False, loc="lower center")
    first, last = (1e6 * evaluation.traces[f"{when}_kick"] for when in ("first", "last"))
    ends.plot(first, last, ".", markersize=2, color=ACHIEVED)
    ends.set(xlabel="Kick at its start (\N{MICRO SIGN}rad)", ylabel="\N{MICRO SIGN}rad")
    choices.set_xmargin(0.02)
    return figure


def _grid(evaluation: PlainEvaluation) -> Figure:
    figure, (axes,) = panels(["The choice in each cell. Red is not optimal"], "", 1, 3.4)
    known = evaluation.scenario.answers
    assert known
    chosen = acting(evaluation.controller)(known.measurements.astype("f"))
    for (row, column), choice, is_best in zip(gridworld.CELLS, chosen, known.is_best, strict=True):
        colour = ACHIEVED if is_best[choice] else LIMIT
        axes.plot(column, row, "^v<>o"[choice], markersize=11, color=colour)
    for name, (row, column) in gridworld.LANDMARKS.items():
        axes.fill_between([column - 0.5, column + 0.5], row - 0.5, row + 0.5, color="0.9", lw=0)
        axes.text(column - 0.45, row - 0.3, name)
    axes.set(xlim=(-0.5, 4.5), ylim=(2.5, -0.5), aspect=1, xticks=range(5), yticks=range(3))
    return figure
