"""Running a controller on the reference-grade solver, and keeping what happened."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import jax
import numpy as np
import xarray as xr

from magpilot.control.controller import Controller
from magpilot.core import trees
from magpilot.core.files import Arrays
from magpilot.core.progress import Progress
from magpilot.machine.grade import REFERENCE
from magpilot.tasks.environment import TaskEnvironment
from magpilot.tasks.task import Key, Status
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.task import TokamakTask

_BATCH = 10  # episodes
_FRAMES = 100  # at most, at which the boundary is kept
_DIMENSIONS = {
    "axis": ("rz",),
    "centre": ("rz",),
    "x_points": ("side", "rz"),
    "coil_currents": ("coil",),
    "voltages": ("supply",),
    "measurements": ("measurement",),
    "actions": ("action",),
}


def run_episodes(
    scenario: Scenario,
    controller: Controller,
    count: int,
    key: Key,
    progress: Progress,
    with_signals: bool = False,
) -> xr.Dataset:
    """Traces by episode and time, which are NaN after an episode's end."""
    with REFERENCE.precision():
        task = scenario.task(REFERENCE)
    frames = np.unique(np.linspace(0, task.steps - 1, _FRAMES).round().astype(int))
    sizes = np.diff(np.r_[0:count:_BATCH, count])
    done, is_cancelled = np.zeros(len(sizes)), Event()

    def run_batch(batch: int) -> Arrays:
        def on_step(step: int) -> None:
            if is_cancelled.is_set():
                raise KeyboardInterrupt
            done[batch] = step / task.steps
            progress.advance(float(done.mean()), {})

        own = jax.random.fold_in(key, batch)
        with REFERENCE.precision():  # Each thread has its own setting.
            return _run_batch(
                task, controller, own, int(sizes[batch]), frames, on_step, with_signals
            )

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        try:
            batches = list(threads.map(run_batch, range(len(sizes))))
        finally:
            is_cancelled.set()
    arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    first = arrays.pop("first_measurements")
    variables: dict[str, Any] = {
        "status": ("episode", arrays.pop("status")),
        "boundary": (("episode", "frame", "point", "rz"), arrays.pop("boundary")),
        **{n: (("episode", "time", *_DIMENSIONS.get(n, ())), a) for n, a in arrays.items()},
    }
    if with_signals:
        variables["first_measurements"] = ("episode", "measurement"), first
    times = scenario.times[1:]
    labels = {"coil": scenario.machine.coil_names, "rz": ["R", "Z"], "side": ["lower", "upper"]}
    labels["supply"] = scenario.machine.supply_names
    return xr.Dataset(variables, {"time": times, "frame": times[frames], **labels})


def _run_batch(
    task: TokamakTask,
    controller: Controller,
    key: Key,
    size: int,
    frames: np.ndarray,
    on_step: Callable[[int], None],
    with_signals: bool,
) -> Arrays:
    """The first episode in each place of an environment. Those that follow it are ignored."""
    environment = TaskEnvironment(task, size, key, distinct=size)
    seen, memory = environment.reset(), trees.stack(size * [controller.initial_memory()])
    status, arrays = (
        np.full(size, Status.RUNNING, np.int32),
        {"first_measurements": seen.measurements},
    )
    for step in range(task.steps):
        memory, volts = _act(controller, memory, seen.measurements, controller.reference(step))
        seen, outcome = environment.step(volts)
        is_running = status == Status.RUNNING
        status = np.where(is_running, outcome.status, status)
        is_solved = is_running & (status != Status.SOLVER_FAILURE)
        traces = environment.trace() | {"reward": outcome.reward}
        if with_signals:
            traces |= {"measurements": outcome.observation.measurements, "actions": volts}
        for name, values in traces.items():
            times = frames if name == "boundary" else np.arange(task.steps)
            if name not in arrays:
                arrays[name] = np.full(
                    (size, len(times), *values.shape[1:]),
                    np.nan,
                    np.float32 if name == "boundary" else float,
                )
            counts = is_running if name in ("reward", "actions") else is_solved
            arrays[name][np.ix_(counts, times == step)] = np.asarray(values)[counts, None]
        on_step(step + 1)
        if (status != Status.RUNNING).all():
            break
    return arrays | {"status": status}


_act = jax.jit(jax.vmap(lambda controller, *inputs: controller(*inputs), (None, 0, 0, None)))
