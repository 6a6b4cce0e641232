"""Plasma and controller, linearised together along a scenario. See docs/deployment.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from magpilot.assessment.closed_loop import ClosedLoop
from magpilot.control.controller import MagnetController
from magpilot.core import trees
from magpilot.core.errors import ConvergenceError, InputError
from magpilot.core.progress import Progress
from magpilot.machine.grade import REFERENCE
from magpilot.runs.checkpoints import Checkpoint
from magpilot.runs.run import Run
from magpilot.tasks.catalogue import AnyScenario
from magpilot.tasks.environment import TaskEnvironment
from magpilot.tasks.task import Status, evaluation_key
from magpilot.tasks.tokamak.linear_twin import LinearTwin
from magpilot.tasks.tokamak.scenario import Scenario

_MOMENTS = 5
_POLES = 40  # that are reported, at each moment
_MOST_TOLERATED = 5.0  # 1/s, however short the scenario is


def margins(
    run: str | Path,
    *,
    task: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """The closed loop's poles and its margins, at moments along the scenario. In SI units."""
    opened = Run.open(run)
    scenario = opened.scenario_for(task, overrides)
    return stability(opened, opened.checkpoint(), scenario, progress or Progress())


def stability(
    run: Run, checkpoint: Checkpoint, scenario: AnyScenario, progress: Progress
) -> dict[str, Any]:
    if not isinstance(scenario, Scenario):
        raise InputError(run.folder, "", "is not a tokamak's run, so it has no margins to find.")
    scenario = scenario.with_settings(supervisor=None).planned(progress)
    controller: Any = run.deployed(scenario, progress, checkpoint)
    progress.stage("Finding the margins")
    # Flux is used up, so some poles always lie near zero. They matter if they can grow e-fold.
    tolerated, moments = min(1 / scenario.settings.duration, _MOST_TOLERATED), []
    for time, loop in _loops(scenario, controller.inner):
        poles, open_loop = loop.poles(), loop.twin.growth_rate
        poles = poles[poles.imag >= 0][:_POLES]
        moment = {
            "time": time,
            "open_loop_growth_rate": open_loop if np.isfinite(open_loop) else None,
        }
        moment |= {"growth_rate": poles[0].real, "is_stable": bool(poles[0].real < tolerated)}
        moments.append(moment | loop.margins(tolerated))
        moments[-1]["poles"] = np.c_[poles.real, poles.imag].tolist()
        progress.advance(len(moments) / _MOMENTS, {})
    return {"tolerated_growth_rate": tolerated, "moments": moments}


def _loops(scenario: Scenario, controller: MagnetController) -> list[tuple[float, ClosedLoop]]:
    """Each with its time."""
    steps = np.unique((scenario.steps * np.linspace(0.1, 0.9, _MOMENTS)).round())
    with REFERENCE.precision():
        task: Any = scenario.nominal_task(REFERENCE)
        memory = controller.initial_memory()
        environment = TaskEnvironment(task, 1, evaluation_key(0), distinct=1)
        seen, points = trees.take(environment.reset(), 0), []
        for step in range(int(steps[-1]) + 1):
            if step in steps:
                plasma = trees.take(environment.snapshot()["states"], 0).plant.plasma
                slopes = _slopes(controller, memory, seen.measurements, controller.reference(step))
                twin = LinearTwin.about(scenario.machine, task.plant, plasma)
                loop = ClosedLoop(twin, np.asarray(slopes, float), scenario.settings.time_step)
                points.append((float(scenario.times[step]), loop))
            memory, volts = controller(memory, seen.measurements, controller.reference(step))
            seen, outcome = trees.take(environment.step(volts[None]), 0)
            if outcome.status > Status.TIME_LIMIT:
                cause, time = Status(int(outcome.status)).name.lower(), scenario.times[step + 1]
                problem = f"the episode ended with {cause} at t = {time:g} s, so it has no margins."
                raise ConvergenceError(f"{scenario.source}: {problem} Train the controller more.")
    return points


@jax.jit
def _slopes(controller: MagnetController, memory: Any, measurements: Any, reference: Any) -> Any:
    """Of the next memory and the request, by the memory and the measurements."""
    point, unflattened = ravel_pytree((memory, measurements.astype(jnp.float32)))
    return jax.jacrev(lambda x: ravel_pytree(controller(*unflattened(x), reference))[0])(point)
