"""Our own tokamak, as a simulator on the link."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from magpilot.core import trees
from magpilot.core.errors import InputError
from magpilot.core.progress import Progress
from magpilot.core.traces import kept
from magpilot.link import protocol, serving
from magpilot.link.declaration import Declaration
from magpilot.link.protocol import LinkError, Values
from magpilot.machine.grade import Grade, grade_named
from magpilot.tasks.catalogue import load_scenario
from magpilot.tasks.task import Key
from magpilot.tasks.tokamak.plant import Start
from magpilot.tasks.tokamak.reported import declaration_for, outputs_of
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.twin import Twin


def serve(
    task: str | Path,
    *,
    listen: str | None = None,
    grade: str = "reference",
    overrides: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> None:
    """Simulate a tokamak task's plant for each controller that connects, until interrupted.

    If a task's `link.command` launched this, and there is no `listen`, it serves just that task.
    """
    progress, chosen = progress or Progress(), grade_named(grade, "serve", "--grade")
    scenario, launcher = load_scenario(task, overrides), os.environ.get(protocol.ADDRESS_VARIABLE)
    if not isinstance(scenario, Scenario):
        raise InputError(task, "", "is not a tokamak's task. Only those can be served.")
    with ExitStack() as cleanup:
        if listen or not launcher:
            try:
                listener, address = protocol.listening(listen or "0")
            except (OSError, ValueError) as error:
                raise InputError("serve", "--listen", f"{error} Choose another.") from None
            cleanup.enter_context(listener)
            if address.startswith("unix:"):
                cleanup.callback(Path(address.removeprefix("unix:")).unlink, missing_ok=True)
        new_simulator = _simulators(scenario.planned(progress), chosen, progress)
        if listen or not launcher:
            progress.stage(f"Serving at {address}")
            serving.answer_all(listener, new_simulator)
        try:
            serving.answer(protocol.connected(str(launcher), None), new_simulator())
        except (LinkError, ValueError) as error:
            raise InputError(protocol.ADDRESS_VARIABLE, "", str(error)) from None


def _simulators(scenario: Scenario, grade: Grade, progress: Progress) -> Any:
    """What makes one for each connection. All is compiled first, or a step might time out."""
    progress.stage("Compiling")
    with grade.precision():
        task: Any = scenario.task(grade)
        rows, columns = task.plant.operators.open_cells.shape
        step, key = np.int32(0), np.zeros(2, np.uint32)
        state = jax.eval_shape(_reset, task, key, step)[0]
        points = len(jax.eval_shape(Twin.signals, task.plant, state).boundary)
    new_simulator = partial(_Served, task, grade, declaration_for(scenario, points, columns, rows))
    first = new_simulator()
    first.reset(0, 0.0)
    first.step(np.zeros(task.action_size))
    return new_simulator


class _Served:
    def __init__(self, task: Any, grade: Grade, declaration: Declaration) -> None:
        self._task, self._grade, self.declaration = task, grade, declaration
        self._state: Any = None

    def reset(self, seed: int, time: float) -> Values | str:
        step = time / (self.declaration.time_step or 1)
        if not 0 <= step <= self._task.steps + 0.5:
            return f"the task has no time {time:g} s"
        key = np.array(divmod(seed, 2**32), np.uint32)
        return self._answer(_reset, self._task, key, np.int32(round(step)))

    def step(self, inputs: Values) -> Values | str:
        return self._answer(_step, self._task.plant, self._state, inputs)

    def _answer(self, job: Any, *arguments: Any) -> Values | str:
        with self._grade.precision():
            self._state, outputs = job(*arguments)
        outputs = np.asarray(outputs)
        is_sound = np.asarray(self._state.solved) and np.isfinite(outputs).all()
        return outputs if is_sound else "the equilibrium did not converge"


def _with_outputs(twin: Twin, state: Any) -> tuple[Any, Array]:
    operators, equilibrium = twin.operators, state.plasma.equilibrium
    upright = jnp.sign(equilibrium.plasma_current) * equilibrium.flux
    return state, outputs_of(twin.signals(state), operators.r, operators.z, upright)


@jax.jit
@kept
def _reset(task: Any, key: Key, step: Array) -> tuple[Any, Array]:
    goal = trees.take(task.goals, step)
    start = Start(step, task.steps - step, goal.plasma_current, goal.target)
    return _with_outputs(task.plant, task.plant.reset(key, start))


@jax.jit
@kept
def _step(twin: Twin, state: Any, request: Array) -> tuple[Any, Array]:
    return _with_outputs(twin, twin.step(state, request))
