"""An environment is stateful and batched. It starts a new episode wherever one has ended."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Float

from magpilot.core import trees
from magpilot.core.traces import kept
from magpilot.tasks.task import Key, Outcome, Span, Status, Task

START = (0.0, 0.0)
ANYWHERE = (-1 / 3, 1.0)  # A quarter still begin at the start.
_MOST_AHEAD = 256


class Environment(Protocol):
    def reset(self) -> Any:
        """Start every episode, and return the observations."""

    def step(self, actions: Float[np.ndarray, "episode action"]) -> tuple[Any, Outcome]:
        """The observations to act on next, and this step's outcome.

        Where an episode ended, the outcome has its last observation, and the first result
        has the next episode's first.
        """

    def snapshot(self) -> Any:
        """A pytree of arrays, always of the same shapes."""

    def can_restore(self, snapshot: Any) -> bool:
        return True

    def restore(self, snapshot: Any) -> Any:
        """Go back to it if that can be done, or else start afresh. Returns the observations."""

    def prepare(self) -> None:
        """Compile what `step` needs, without taking a step."""

    def close(self) -> None: ...


class Onward(Environment):
    """One that cannot go back. Restoring it starts new episodes, unless it is there already."""

    def __init__(self, size: int) -> None:
        self._places, self._started, self._steps = np.arange(size), 0, 0
        self._seen: Any = None

    def snapshot(self) -> Any:
        return np.array([self._started, self._steps])

    def can_restore(self, snapshot: Any) -> bool:
        return np.array_equal(snapshot, self.snapshot())

    def restore(self, snapshot: Any) -> Any:
        if self.can_restore(snapshot):
            return self._seen
        self._started, self._steps = int(snapshot[0]) - len(self._places), int(snapshot[1])
        return self.reset()

    def prepare(self) -> None:
        """It cannot try a step."""

    def _next_numbers(self, count: int) -> range:
        self._started += count
        return range(self._started - count + 1, self._started + 1)


class Stretch(NamedTuple):
    """The part of a task that an episode runs."""

    span: tuple[float, ...] = START
    steps: int = np.iinfo(np.int32).max  # at most


class TaskEnvironment(Environment):
    """Episodes of a pure `Task`. The nth that it starts depends only on the key and on n."""

    def __init__(
        self,
        task: Task,
        size: int,
        key: Key,
        stretch: Callable[[int], Stretch] = lambda _: Stretch(),
        distinct: int | None = None,
        first: int = 0,
    ) -> None:
        """After `distinct` episodes, the same starts come round again, which needs no solve.

        `first` is added to n.
        """
        self._task, self._size, self._stretch = task, size, stretch
        self._starter = starter(task, key, lambda number: stretch(number).span, size, first)
        self._distinct, self._started = distinct, 0
        self._pooled = functools.cache(self._solved)
        # Taking the task apart at every step would take longer than one plasma's step does.
        self._leaves, form = jax.tree.flatten(task)
        devices = math.gcd(size, jax.local_device_count())
        self._step_all = _stepper(form, devices)
        if devices > 1:
            self._leaves = jax.device_put(self._leaves, NamedSharding(_mesh(devices), P()))
        self._state_form: Any = None
        self._running: Any = None  # the leaves of the states, and the observations
        self._latest: Any = None  # those leaves before any restart
        self._left = np.zeros(size, np.int32)

    def reset(self) -> Any:
        starts, left = zip(*(self._start() for _ in range(self._size)), strict=True)
        self._running, self._left = trees.stack(list(starts)), np.array(left, np.int32)
        self._latest = self._running[0]
        return self._running[1]

    def step(self, actions: Float[np.ndarray, "episode action"]) -> tuple[Any, Outcome]:
        self._latest, outcome = self._step_all(
            self._state_form, self._leaves, self._running[0], actions
        )
        self._running, self._left = (self._latest, outcome.observation), self._left - 1
        outcome = cut_off(outcome, self._left)
        for index in np.flatnonzero(outcome.status):
            fresh, self._left[index] = self._start()
            self._running = put(self._running, np.asarray(index), fresh)
        return self._running[1], outcome

    @property
    def states(self) -> Any:
        return jax.tree.unflatten(self._state_form, self._running[0])

    def snapshot(self) -> Any:
        return {
            "states": self.states,
            "observations": self._running[1],
            "left": self._left.copy(),
            "started": np.asarray(self._started),
        }

    def restore(self, snapshot: Any) -> Any:
        states, self._state_form = jax.tree.flatten(snapshot["states"])
        self._running = states, snapshot["observations"]
        self._left, self._started = np.array(snapshot["left"]), int(snapshot["started"])
        return self._running[1]

    def prepare(self) -> None:
        idle = np.zeros((self._size, self._task.action_size), np.float32)
        step = self._step_all(self._state_form, self._leaves, self._running[0], idle)
        put((step[0], step[1].observation), np.asarray(0), trees.take(self._running, 0))

    def close(self) -> None:
        self._pooled.cache_clear()

    def trace(self) -> dict[str, Array]:
        """Of the states that the last step reached."""
        return _trace_all(self._task, jax.tree.unflatten(self._state_form, self._latest))

    def _start(self) -> tuple[Any, int]:
        self._started += 1
        if self._distinct is None:
            return self._solved(self._started)
        return self._pooled((self._started - 1) % self._distinct + 1)

    def _solved(self, number: int) -> tuple[Any, int]:
        state, observation = self._starter(number)
        leaves, self._state_form = jax.tree.flatten(state)
        return (leaves, observation), self._stretch(number).steps


def cut_off(outcome: Outcome, steps_left: np.ndarray) -> Outcome:
    """With a time limit wherever a stretch has run out."""
    status = np.asarray(outcome.status)
    if not (is_cut := (steps_left == 0) & (status == Status.RUNNING)).any():
        return outcome
    return replace(
        outcome, status=jnp.asarray(np.where(is_cut, np.int32(Status.TIME_LIMIT), status))
    )


def starter(
    task: Task, key: Key, span_of: Callable[[int], tuple[float, ...]], size: int, first: int = 0
) -> Callable[[int], tuple[Any, Any]]:
    """The start of each episode, by its number, for a batch of this size.

    A GPU solves a block of them as quickly as it does one, so there they are solved ahead.
    """
    if jax.default_backend() == "cpu":
        return lambda number: start(task, key, first + number, span_of(number))
    width = min(size, _MOST_AHEAD)

    @functools.lru_cache(4)
    def block(index: int) -> Any:
        numbers = np.arange(width, dtype=np.int32) + index * width + 1
        spans = np.array([*map(span_of, numbers.tolist())], np.float32)
        return jax.device_get(_start_all(task, key, first + numbers, spans))

    return lambda number: trees.take(block((number - 1) // width), (number - 1) % width)


def start(task: Task, key: Key, number: int, span: tuple[float, ...] = START) -> tuple[Any, Any]:
    """One episode at a time: a reset is a full solve, and few episodes need one at once."""
    return _start(task, key, np.int32(number), np.array(span, np.float32))


def _reset(task: Task, key: Key, number: Array, span: Span) -> tuple[Any, Any]:
    return task.reset(jax.random.fold_in(key, number), span)


_start, _start_all = jax.jit(kept(_reset)), jax.jit(jax.vmap(_reset, (None, None, 0, 0)))


@jax.jit
def put(batch: Any, index: Array, one: Any) -> Any:
    return jax.tree.map(lambda leaves, leaf: jnp.asarray(leaves).at[index].set(leaf), batch, one)


def _mesh(devices: int) -> Mesh:
    return Mesh(np.array(jax.local_devices()[:devices]), "episode")


@kept
def _step_each(task: Task, states: Any, actions: Array) -> tuple[Any, Outcome]:
    return jax.vmap(lambda *own: task.step(*own))(states, actions)


@functools.lru_cache(maxsize=32)
def _stepper(form: Any, devices: int) -> Callable[..., tuple[list[Array], Outcome]]:
    """Each device steps an equal share of the episodes."""

    def step_all(state_form: Any, *arguments: Any) -> Any:
        def step_share(leaves: Any, states: Any, actions: Array) -> Any:
            task, states = jax.tree.unflatten(form, leaves), jax.tree.unflatten(state_form, states)
            states, outcome = _step_each(task, states, actions)
            return jax.tree.leaves(states), outcome

        if devices == 1:
            return step_share(*arguments)
        split = P("episode")
        layout: Any = {"mesh": _mesh(devices), "in_specs": (P(), split, split), "out_specs": split}
        return jax.shard_map(step_share, **layout, check_vma=False)(*arguments)

    return jax.jit(step_all, static_argnums=0)


@eqx.filter_jit
@kept
def _trace_all(task: Task, states: Any) -> dict[str, Array]:
    return jax.vmap(lambda state: task.trace(state))(states)
