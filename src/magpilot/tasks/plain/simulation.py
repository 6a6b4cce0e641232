"""Plain tasks that we simulate. An episode's state is one row of numbers."""

import abc
import functools
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from jaxtyping import Bool, Float
from pydantic import Field

from magpilot.core.files import Arrays
from magpilot.tasks.plain.copies import Batch, Copies, Places, Rewards, Statuses
from magpilot.tasks.plain.scenario import PlainScenario
from magpilot.tasks.task import Status

MaxSteps = Annotated[int, Field(ge=1, le=10_000, description="of an episode")]
State = Float[np.ndarray, " value"]


class Simulated(PlainScenario):
    noise: ClassVar[Any] = 0.0  # the standard deviation of each measurement

    @abc.abstractmethod
    def first_state(self, random: np.random.Generator) -> State: ...

    @abc.abstractmethod
    def moved(self, states: Batch, actions: np.ndarray) -> tuple[Batch, Rewards, Statuses]: ...

    @abc.abstractmethod
    def measured(self, states: Batch) -> Batch: ...

    def trace(self, states: Batch) -> dict[str, Any]:
        return {}

    @functools.cached_property
    def seeded(self) -> Callable[[int], State]:
        """A study starts every agent, each time that it scores it, from the same states."""
        return functools.lru_cache(2048)(lambda seed: self.first_state(np.random.default_rng(seed)))

    def copies(self, size: int) -> Copies:
        return Simulation(self, size)


class Simulation(Copies):
    def __init__(self, task: Simulated, size: int) -> None:
        self._task, self._states = task, np.zeros((size, len(task.seeded(0))))
        self._seeds, self._steps = np.zeros((2, size), int)

    def reset(self, places: Places, seeds: list[int]) -> Batch:
        self._states[places] = [self._task.seeded(seed) for seed in seeds]
        self._seeds[places], self._steps[places] = seeds, 0
        return self._measured(places)

    def step(self, places: Places, actions: np.ndarray) -> tuple[Batch, Rewards, Statuses]:
        self._states[places], rewards, status = self._task.moved(self._states[places], actions)
        self._steps[places] += 1
        is_late = (status == Status.RUNNING) & (self._steps[places] >= self._task.steps)
        return self._measured(places), rewards, np.where(is_late, int(Status.TIME_LIMIT), status)

    def snapshot(self) -> Arrays:
        named = {"states": self._states, "seeds": self._seeds, "steps": self._steps}
        return {name: array.copy() for name, array in named.items()}

    def restore(self, snapshot: Arrays) -> Bool[np.ndarray, " place"]:
        self._states[:], self._seeds[:] = snapshot["states"], snapshot["seeds"]
        self._steps[:] = snapshot["steps"]
        return np.ones(len(self._steps), bool)

    def trace(self) -> dict[str, Any]:
        return self._task.trace(self._states.copy())

    def _measured(self, places: Places) -> Batch:
        seen = self._task.measured(self._states[places])
        if self._task.noise:  # It depends on the episode and the step, and not on the batch.
            moments = np.c_[self._seeds[places], 1 + self._steps[places]]
            distinct, which = np.unique(moments, axis=0, return_inverse=True)
            draws = [np.random.default_rng(m).standard_normal(seen.shape[1]) for m in distinct]
            seen = seen + self._task.noise * np.array(draws)[which.ravel()]
        return seen.astype(np.float32)


def ending(is_solved: np.ndarray, is_lost: np.ndarray) -> Statuses:
    return np.where(is_lost, int(Status.ABORTED), is_solved * int(Status.SUCCESS))
