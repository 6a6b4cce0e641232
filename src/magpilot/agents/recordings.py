"""Recorded episodes, as rows for the replay. docs/mpo.md has the format."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array

from magpilot.agents.acting import Rows
from magpilot.agents.replay import Row, Steps
from magpilot.core.errors import InputError
from magpilot.tasks.catalogue import AnyScenario

FORMAT = 1
MAX_BYTES = 2_000_000_000


def recorded_rows(
    path: str, scenario: AnyScenario, controller: Any, places: int, labels: int
) -> Rows:
    """The episodes are dealt out to the places in turn."""
    recording, rows = _read(Path(path), scenario), []
    for first in range(0, recording.sizes["episode"], places):
        part = recording.isel(episode=slice(first, first + places))
        seen, driven = (
            np.nan_to_num(part[name].to_numpy()) for name in ("measurements", "actions")
        )
        inputs, actions = map(np.asarray, _preprocessed(controller, seen, driven))
        rewards, lengths = part["reward"].to_numpy(), part["reward"].count("step").to_numpy()
        ends = np.where(part["terminated"], Row.TERMINAL, Row.CUT)
        for step in range(lengths.max() + 1):
            alive = np.flatnonzero(step <= lengths)
            kinds = np.where(step < lengths, Row.ACTED, ends)[alive]
            paid = np.tile(np.nan_to_num(rewards[alive, step, None]), labels)
            rows.append((alive, Steps(inputs[alive, step], actions[alive, step], paid, kinds)))
    return rows


def _read(path: Path, scenario: AnyScenario) -> xr.Dataset:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(path, "", f"is over {MAX_BYTES:,} bytes. Keep fewer episodes.")
        recording = xr.load_dataset(path, engine="scipy")
    except (OSError, TypeError, ValueError):
        problem = "cannot be read as netCDF 3. Give a file that `magpilot record` wrote."
        raise InputError(path, "", problem) from None
    if recording.attrs.get("format", FORMAT) != FORMAT:
        raise InputError(path, "format", f"this release reads format {FORMAT}. Upgrade magpilot.")
    seen, supplies = scenario.signal_names
    axes = {
        "measurements": ("episode", "step", "measurement"),
        "actions": ("episode", "step", "action"),
        "reward": ("episode", "step"),
        "terminated": ("episode",),
    }
    for name, wanted in axes.items():
        if (
            name not in recording
            or {*recording[name].dims} != {*wanted}
            or not recording[name].size
        ):
            raise InputError(path, name, f"give it, by {', '.join(wanted)}.")
    recording = recording[[*axes]].transpose("episode", "step", ...)
    is_choice = getattr(scenario.blank_controller("none"), "kind", "") == "choice"
    sizes = {"measurement": len(seen), "action": 1 if is_choice else len(supplies)}
    for axis, size in sizes.items():
        if recording.sizes[axis] != size:
            problem = f"has {recording.sizes[axis]}, and the task has {size}. Record this task."
            raise InputError(path, f"{axis}s", problem)
    steps = np.arange(recording.sizes["step"])
    lengths = recording["reward"].count("step").to_numpy()[:, None]
    needed = {"reward": steps < lengths, "actions": steps < lengths}
    for name, is_needed in (needed | {"measurements": steps <= lengths}).items():
        if lengths.max() == len(steps) or not np.isfinite(recording[name].values[is_needed]).all():
            problem = "has a gap. Give every step's, and the measurements after the last too."
            raise InputError(path, name, problem)
    return recording.astype(np.float32)


@jax.jit
def _preprocessed(controller: Any, measurements: Array, driven: Array) -> tuple[Array, Array]:
    """The inputs and the actions that the controller's network would have had."""

    def step(memory: Any, row: tuple[Array, Array, Array]) -> tuple[Any, tuple[Array, Array]]:
        index, seen, driven = row
        reference = controller.reference(index)
        memory, inputs = controller.sense(memory, seen, reference)
        action = controller.action(driven, reference)
        return controller.drive(memory, action, reference)[0], (inputs, action)

    def episode(seen: Array, driven: Array) -> Any:
        rows = jnp.arange(len(seen)), seen, driven
        return jax.lax.scan(step, controller.initial_memory(), rows)[1]

    return jax.vmap(episode)(measurements, driven)
