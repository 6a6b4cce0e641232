"""Where the solver converges, under a trained controller: python -m benchmarks.convergence RUN"""

import sys
from collections import Counter

import equinox as eqx
import jax
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from magpilot.core.style import ACHIEVED, LIMIT, STYLE
from magpilot.machine.grade import REFERENCE, TRAINING
from magpilot.runs.run import Run
from magpilot.tasks.environment import start
from magpilot.tasks.task import Status, evaluation_key

WIDE = {
    "profile": {"alpha": [0.5, 4], "beta": [0, 2], "gamma": [0.5, 3]},
    "resistivity": {"a": [1e-9, 2e-7], "b": [1.001, 1.05]},
}
SAMPLES = [
    ("wide", WIDE, TRAINING, 200),
    ("wide", WIDE, REFERENCE, 6),
    ("default", {}, TRAINING, 200),
    ("thesis's resistivity", {"resistivity": "thesis"}, TRAINING, 40),
    ("transport", {"model": "transport", "transport": {"heating": [0, 4e6]}}, TRAINING, 40),
]
PANELS = [("alpha", "gamma"), ("beta", "gamma"), ("a", "b")]


@eqx.filter_jit
def episode(task, controller, state, seen):
    def step(carry):
        state, seen, memory, _ = carry
        memory, volts = controller(memory, seen.measurements, seen.reference)
        state, outcome = task.step(state, volts)
        return state, outcome.observation, memory, outcome.status

    first = state, seen, controller.initial_memory(), jax.numpy.int32(Status.RUNNING)
    return jax.lax.while_loop(lambda carry: carry[-1] == Status.RUNNING, step, first)[-1]


def sample(run, changes, grade, count):
    """The plan stays that of the run, as it would if the plasma were not what was expected."""
    trained, controller = run.scenario(), run.controller()
    overrides = {f"plasma.{key}": value for key, value in changes.items()}
    scenario = run.scenario(overrides | {"variations.preset": "none"})
    vars(scenario)["plan"] = trained.plan
    with grade.precision():
        task = scenario.task(grade)

    def one(number):
        with grade.precision():
            state, seen = start(task, evaluation_key(7), number)
            plasma, status = state.plant.plasma, int(episode(task, controller, state, seen))
        a, b, _ = plasma.physics.resistivity.tolist()
        drawn = {
            name: float(value) for name, value in vars(plasma.equilibrium.profile.form).items()
        }
        return drawn | {"a": a, "b": b, "status": status}

    rows = [one(number) for number in range(count)]
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def main():
    run, figure = Run.open(sys.argv[1]), Figure((11, 3.1), layout="constrained")
    plasma, panels = run.scenario().settings.plasma, figure.subplots(1, 3)
    default = dict(plasma.profile) | dict(plasma.resistivity)
    for name, changes, grade, count in SAMPLES:
        drawn = sample(run, changes, grade, count)
        print(name, grade.name, dict(Counter(Status(s).name for s in drawn["status"])), flush=True)
        failed, completed = (
            drawn["status"] == s for s in (Status.SOLVER_FAILURE, Status.TIME_LIMIT)
        )
        groups = {
            "completed": (completed, ".", ACHIEVED),
            "hit a limit": (~completed & ~failed, ".", "#b5bcc6"),
            "solver failure": (failed, "x", LIMIT),
        }
        for axes, (x, y) in zip(
            panels if (name, grade) == ("wide", TRAINING) else [], PANELS, strict=False
        ):
            for label, (chosen, marker, colour) in groups.items():
                axes.plot(
                    drawn[x][chosen],
                    drawn[y][chosen],
                    marker,
                    color=colour,
                    markersize=4,
                    label=label,
                )
            corner, size = (default[x][0], default[y][0]), np.ptp([default[x], default[y]], axis=1)
            axes.add_patch(Rectangle(corner, *size, fill=False, zorder=3))
            axes.set(xlabel=x, ylabel=y, title=f"{grade.name} grade")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    figure.savefig("docs/pictures/convergence.png", dpi=100)


if __name__ == "__main__":
    with mpl.rc_context(STYLE):
        main()
