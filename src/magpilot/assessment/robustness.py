"""Error and survival against each variation in turn. See docs/robustness.md."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from magpilot.control.controller import Controller
from magpilot.core import trees
from magpilot.core.progress import Progress
from magpilot.core.threads import OnShare, in_threads
from magpilot.core.traces import kept
from magpilot.machine.grade import Grade
from magpilot.tasks import environment
from magpilot.tasks.task import Key, Status
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.task import TokamakTask
from magpilot.tasks.tokamak.variations import NEUTRAL, VariationSettings

_PLASMAS = 4  # The same ones meet every level.
_ERRORS = ("boundary", "plasma_current")
_LEVELS = {
    name: [0.25, 0.5, 2.0, 4.0] if NEUTRAL[name] else [round(n * top, 9) for n in (0.5, 1, 2, 3)]
    for name, (_, top) in VariationSettings()
}
_CASES = [NEUTRAL, *(NEUTRAL | {name: level} for name in _LEVELS for level in _LEVELS[name])]


def robustness(
    scenario: Scenario, controller: Controller, grade: Grade, key: Key, progress: Progress
) -> dict[str, Any]:
    """In SI units. Each map has the level that changes nothing too."""
    progress.stage(f"Mapping robustness at {grade.name} grade")
    widest = {name: max(levels) for name, levels in _LEVELS.items()}
    with grade.precision():
        task = scenario.with_settings(variations=VariationSettings(**widest)).task(grade)

    def run(plasma: int, on_share: OnShare) -> Any:
        with grade.precision():
            starts = [environment.start(at_levels(task, case), key, plasma) for case in _CASES]
            count = len(starts)
            running = *trees.stack(starts), trees.stack(count * [controller.initial_memory()])
            totals = np.full(count, Status.RUNNING, np.int32), np.zeros((count, 3), np.float32)
            for step in range(task.steps):
                running, totals = _step(
                    task, controller, controller.reference(step), running, totals
                )
                on_share((step + 1) / task.steps)
                if np.all(totals[0]):
                    break
            return jax.device_get(totals)

    status, sums = trees.stack(in_threads(run, _PLASMAS, progress))
    nominal, *others = map(_point, status.T, sums.sum(axis=0))
    maps: dict[str, Any] = {}
    for name, levels in _LEVELS.items():
        points = {NEUTRAL[name]: nominal} | {level: others.pop(0) for level in levels}
        maps[name] = [{"level": level} | points[level] for level in sorted(points)]
    return {"grade": grade.name, "episodes": _PLASMAS, "maps": maps}


def at_levels(task: TokamakTask, levels: dict[str, float]) -> TokamakTask:
    ranges = {name: jnp.asarray(np.full(2, level)) for name, level in levels.items()}
    return eqx.tree_at(lambda t: t.plant.variations.ranges, task, ranges)


@jax.jit
@kept
def _step(
    task: TokamakTask, controller: Controller, reference: Any, running: Any, totals: Any
) -> Any:
    """The totals are each episode's status, and its count of steps and sums of squared errors."""

    def one(running: Any, totals: Any) -> Any:
        (state, seen, memory), (status, sums) = running, totals
        memory, volts = controller(memory, seen.measurements, reference)
        state, outcome = task.step(state, volts)
        traces, is_running = task.trace(state), status == Status.RUNNING
        squares = jnp.array([1, *(traces[f"{name}_error"] ** 2 for name in _ERRORS)], sums.dtype)
        sums += jnp.where(is_running & (outcome.status != Status.SOLVER_FAILURE), squares, 0)
        # One that has ended stays where it was, since a lost plasma is slow to give up on.
        running = trees.choose(
            is_running & ~outcome.ended, (state, outcome.observation, memory), running
        )
        return running, (jnp.where(is_running, outcome.status, status), sums)

    return jax.vmap(one)(running, totals)


def _point(status: np.ndarray, sums: np.ndarray) -> dict[str, Any]:
    steps, *squares = sums.tolist()
    errors = {
        f"{name}_rmse": (square / steps) ** 0.5 if steps else None
        for name, square in zip(_ERRORS, squares, strict=True)
    }
    return {"completed": int((status == Status.TIME_LIMIT).sum())} | errors
