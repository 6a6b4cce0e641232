"""Copies of a Gymnasium environment, as a neural network meets them."""

from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.control.plain import PlainController
from magpilot.core.errors import TrainingError
from magpilot.tasks.environment import Environment
from magpilot.tasks.scaled import View
from magpilot.tasks.task import Key, Outcome, Status


def episode_seed(key: Key, number: int) -> int:
    return int(
        np.random.SeedSequence([*np.asarray(key).tolist(), number]).generate_state(1)[0] // 2
    )


def flattened(copy: gym.Env, observation: Any) -> Float[np.ndarray, " measurement"]:
    return np.asarray(gym.spaces.flatten(copy.observation_space, observation), np.float32)


def acted(copy: gym.Env, action: np.ndarray) -> tuple[np.ndarray, float, Status]:
    """One step: the flattened observation, the reward and the status."""
    space = copy.action_space
    given = action.astype(space.dtype)[()]
    if isinstance(space, gym.spaces.Box):  # float32 may have rounded a bound outward.
        given = np.clip(given, space.low, space.high)
    observation, reward, terminated, truncated, _ = copy.step(given)
    status = Status.TERMINATED if terminated else Status(int(truncated))
    return flattened(copy, observation), float(reward), status


class GymEnvironment(Environment):
    """Observations are `View`s, and actions are from -1 to 1. Every episode has its own seed."""

    def __init__(
        self,
        copies: list[gym.Env],
        controller: PlainController,
        key: Key,
        teacher: PlainController | None,
    ) -> None:
        self._copies, self._controller, self._teacher = copies, controller.having({}), teacher
        self._key, self._started, self._steps = key, 0, 0
        self._view: Any = None

    def reset(self) -> View:
        self._view = self._viewed(np.array([self._start(copy) for copy in self._copies]))
        return self._view

    def step(self, actions: Float[np.ndarray, "episode action"]) -> tuple[View, Outcome]:
        self._steps += 1
        results = map(acted, self._copies, np.asarray(_driven(self._controller, actions)))
        seen, rewards, status = map(np.array, zip(*results, strict=True))
        self._view = last = self._viewed(seen)
        for index in np.flatnonzero(status):
            seen[index] = self._start(self._copies[index])
        if status.any():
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
        self._started, self._steps = int(snapshot[0]) - len(self._copies), int(snapshot[1])
        return self.reset()

    def prepare(self) -> None:
        _driven(self._controller, np.zeros((len(self._copies), self._controller.sizes[1]), "f"))

    def close(self) -> None:
        for copy in self._copies:
            copy.close()

    def _start(self, copy: gym.Env) -> np.ndarray:
        self._started += 1
        return flattened(copy, copy.reset(seed=episode_seed(self._key, self._started))[0])

    def _viewed(self, seen: Float[np.ndarray, "episode measurement"]) -> View:
        if not np.isfinite(seen).all():
            raise TrainingError("the environment gave an observation that is not finite")
        return jax.device_get(_view(self._controller, self._teacher, seen))


@jax.jit
def _driven(controller: PlainController, actions: Array) -> Array:
    return jax.vmap(lambda action: controller.drive(None, action, None)[1])(actions)


@jax.jit
def _view(controller: PlainController, teacher: PlainController | None, seen: Array) -> View:
    def view(one: Array) -> View:
        advice = controller.action(teacher(None, one, None)[1], None) if teacher else None
        return View(controller.sense(None, one, None)[1], advice)

    return jax.vmap(view)(jnp.asarray(seen))
