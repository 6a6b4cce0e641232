"""Whole episodes of a plain task, for one controller or for a batch of them."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from magpilot.control.controller import Controller, Parameters
from magpilot.core.errors import MagpilotError
from magpilot.core.progress import Progress
from magpilot.tasks.plain.copies import Batch, Copies, episode_seed
from magpilot.tasks.plain.scenario import PlainScenario
from magpilot.tasks.task import Key, Status

Act = Callable[[Batch], np.ndarray]


class Played(NamedTuple):
    """NaN after an episode's end."""

    rewards: Float[np.ndarray, "episode time"]
    status: Int[np.ndarray, " episode"]
    signals: dict[str, Any]  # as the variables of a dataset


def acting(controller: Controller, policies: Parameters | None = None) -> Act:
    """With `policies`, each has an equal share of the rows, in their order."""
    if policies is None:
        policies = jax.tree.map(lambda matrix: np.asarray(matrix)[None], controller.parameters)
    blank, policies = jax.device_put((controller.having({}), policies))
    return lambda seen: np.asarray(_actions(blank, policies, seen))


@jax.jit
def _actions(blank: Controller, policies: Parameters, seen: Array) -> Array:
    def answer(policy: Parameters, rows: Array) -> Array:
        return jax.vmap(lambda row: blank.having(policy)(None, row, None)[1])(rows)

    count = len(jax.tree.leaves(policies)[0])
    actions = jax.vmap(answer)(policies, seen.reshape(count, -1, seen.shape[1]))
    return actions.reshape(len(seen), *actions.shape[2:])


def play(copies: Copies, act: Act, seeds: list[int], with_signals: bool = False) -> Played:
    running, status = np.arange(len(seeds)), np.zeros(len(seeds), np.int32)
    seen = copies.reset(running, seeds)
    signals = {f"first_{n}": (("episode", *d), v) for n, (d, v) in copies.trace().items()}
    if with_signals:
        signals["first_measurements"] = ("episode", "measurement"), seen.copy()
    columns: dict[str, list[np.ndarray]] = {"reward": [], "measurements": [], "actions": []}
    while len(running):
        # A controller that has diverged must still send nothing wild.
        actions = np.nan_to_num(act(seen)[running])
        seen[running], rewards, status[running] = copies.step(running, actions)
        if not (np.isfinite(rewards).all() and np.isfinite(seen).all()):
            raise MagpilotError("A reward or an observation is not finite. Mend the task.")
        found = [rewards, *[seen[running], actions.reshape(len(running), -1)] * with_signals]
        for column, values in zip(columns.values(), found, strict=False):
            kind = float if values is rewards else np.float32
            column.append(np.full((len(seeds), *values.shape[1:]), np.nan, kind))
            column[-1][running] = values
        running = running[status[running] == Status.RUNNING]
    signals |= {f"last_{n}": (("episode", *d), v) for n, (d, v) in copies.trace().items()}
    for name in ("measurements", "actions") * with_signals:
        signals[name] = ("episode", "time", name[:-1]), np.stack(columns[name], axis=1)
    return Played(np.stack(columns["reward"], axis=1), status, signals)


def run_plain_episodes(
    scenario: PlainScenario,
    controller: Controller,
    count: int,
    key: Key,
    progress: Progress,
    with_signals: bool = False,
) -> xr.Dataset:
    """Traces by episode and time. What may be a real machine runs one episode at a time."""
    size, act, parts = count if scenario.is_simulated else 1, acting(controller), []
    with closing(scenario.copies(size)) as copies:
        for first in range(0, count, size):
            seeds = [episode_seed(key, first + number) for number in range(size)]
            rewards, status, signals = play(copies, act, seeds, with_signals)
            signals |= {"reward": (("episode", "time"), rewards), "status": ("episode", status)}
            parts.append(xr.Dataset(signals, {"time": np.arange(1.0, rewards.shape[1] + 1)}))
            progress.advance((first + size) / count, {})
    return xr.concat(parts, "episode", join="outer")
