"""Copies of a plain task, as a neural network meets them."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from magpilot.control.scaled import ScaledController
from magpilot.core.errors import TrainingError
from magpilot.tasks.environment import Environment
from magpilot.tasks.plain.copies import Batch, Copies, Places, episode_seed
from magpilot.tasks.scaled import View
from magpilot.tasks.task import Key, Outcome


class PlainEnvironment(Environment):
    """Observations are `View`s, and actions are from -1 to 1. Every episode has its own seed."""

    def __init__(
        self,
        copies: Copies,
        size: int,
        controller: ScaledController,
        key: Key,
        teacher: ScaledController | None = None,
    ) -> None:
        self._copies, self._places, self._teacher = copies, np.arange(size), teacher
        self._controller, self._key = jax.tree.map(np.asarray, (controller, key))
        # Looking up a module's method takes longer than these do.
        self._sense, self._drive = self._controller.sense, self._controller.drive
        self._started, self._steps = 0, 0
        self._view: Any = None

    def reset(self) -> View:
        self._view = self._viewed(self._start(self._places))
        return self._view

    def step(self, actions: Float[np.ndarray, "episode action"]) -> tuple[View, Outcome]:
        self._steps += 1
        driven = self._drive(None, np.asarray(actions), None)[1]
        seen, rewards, status = self._copies.step(self._places, driven)
        self._view = last = self._viewed(seen)
        if len(ended := np.flatnonzero(status)):
            seen[ended] = self._start(ended)
            self._view = self._viewed(seen)
        rewards = rewards.astype(np.float32)
        fields: Any = last, rewards, np.zeros((len(seen), 0), np.float32), -rewards, status, {}
        return self._view, Outcome(*fields)

    def snapshot(self) -> Any:
        return np.array([self._started, self._steps])

    def can_restore(self, snapshot: Any) -> bool:
        return np.array_equal(snapshot, self.snapshot())

    def restore(self, snapshot: Any) -> View:
        if self.can_restore(snapshot):
            return self._view
        self._started, self._steps = int(snapshot[0]) - len(self._places), int(snapshot[1])
        return self.reset()

    def prepare(self) -> None:
        """There is nothing to compile."""

    def close(self) -> None:
        self._copies.close()

    def _start(self, places: Places) -> Batch:
        numbers = range(self._started + 1, self._started + len(places) + 1)
        self._started += len(places)
        return self._copies.reset(places, [episode_seed(self._key, n) for n in numbers])

    def _viewed(self, seen: Batch) -> View:
        if not np.isfinite(seen).all():
            raise TrainingError("the environment gave an observation that is not finite")
        advice = None
        if self._teacher:
            advice = self._controller.action(np.asarray(_answers(self._teacher, seen)), None)
        return View(self._sense(None, seen, None)[1], advice)


@jax.jit
def _answers(controller: ScaledController, seen: Array) -> Array:
    return jax.vmap(lambda one: controller(None, one, None)[1])(seen)
