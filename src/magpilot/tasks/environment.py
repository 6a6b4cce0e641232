"""An environment is stateful and batched. It starts a new episode wherever one has ended."""

from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.core import trees
from magpilot.tasks.task import Key, Outcome, Task


class Environment(Protocol):
    def reset(self) -> Any:
        """Start every episode, and return the observations."""

    def step(self, actions: Float[Array, "episode action"]) -> tuple[Any, Outcome]:
        """The observations to act on next, and this step's outcome.

        Where an episode ended, the outcome has its last observation, and the first result
        has the next episode's first.
        """


class TaskEnvironment(Environment):
    """Episodes of a pure `Task`. The nth that it starts depends only on the key and on n."""

    def __init__(
        self, task: Task, size: int, key: Key, anywhere: bool = False, repeats: bool = False
    ) -> None:
        """With `repeats`, each place runs its first episode again, which needs no solve."""
        self._task, self._size, self._key, self._anywhere = task, size, key, anywhere
        self._repeats, self._started = repeats, 0
        self._first: Any = None
        self._states: Any = None
        self._latest: Any = None  # the states before any restart

    def reset(self) -> Any:
        self._first = trees.stack([self._start() for _ in range(self._size)])
        self._states, observations = self._first
        self._latest = self._states
        return observations

    def step(self, actions: Float[Array, "episode action"]) -> tuple[Any, Outcome]:
        self._latest, outcome = _step_all(self._task, self._states, actions)
        running = self._latest, outcome.observation
        for index in np.flatnonzero(np.asarray(outcome.status)):
            fresh = trees.take(self._first, index) if self._repeats else self._start()
            running = put(running, np.asarray(index), fresh)
        self._states, observations = running
        return observations, outcome

    def trace(self) -> dict[str, Array]:
        """Of the states that the last step reached."""
        return _trace_all(self._task, self._latest)

    def _start(self) -> tuple[Any, Any]:
        self._started += 1
        return start(self._task, self._key, jnp.asarray(self._started), jnp.asarray(self._anywhere))


@eqx.filter_jit
def start(task: Task, key: Key, number: Array, anywhere: Array) -> tuple[Any, Any]:
    """One episode at a time: a reset is a full solve, and few episodes need one at once."""
    return task.reset(jax.random.fold_in(key, number), anywhere)


@jax.jit
def put(batch: Any, index: Array, one: Any) -> Any:
    return jax.tree.map(lambda leaves, leaf: leaves.at[index].set(leaf), batch, one)


@eqx.filter_jit
def _step_all(task: Task, states: Any, actions: Array) -> tuple[Any, Outcome]:
    return jax.vmap(lambda state, action: task.step(state, action))(states, actions)


@eqx.filter_jit
def _trace_all(task: Task, states: Any) -> dict[str, Array]:
    return jax.vmap(lambda state: task.trace(state))(states)
