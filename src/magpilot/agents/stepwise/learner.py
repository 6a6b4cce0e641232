"""A learner is pure and written for one seed, so that a study can batch it."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.agents.stepwise.memory import Memory
from magpilot.control.controller import Parameters
from magpilot.control.network import Vector
from magpilot.control.scaled import ScaledController
from magpilot.tasks.plain.scenario import PlainScenario
from magpilot.tasks.task import Key


class Learner(eqx.Module):
    """Its weights are a table, whose "policy" has the controller's parameters."""

    blank: ScaledController
    numbers: dict[str, Array]  # the settings that can change without a new compilation

    action_kind: ClassVar[str]

    @classmethod
    @abc.abstractmethod
    def of(cls, scenario: PlainScenario, settings: Any) -> Self: ...

    @abc.abstractmethod
    def start(self, random: np.random.Generator) -> dict[str, Any]: ...

    @abc.abstractmethod
    def update(self, weights: Any, memory: Memory, key: Key) -> tuple[Any, Float[Array, ""]]:
        """After one interaction. The second result is the loss."""

    def controller(self, policy: Parameters) -> ScaledController:
        return self.blank.having(policy)

    def explore(self, policy: Parameters, inputs: Vector, count: Array, key: Key) -> Vector:
        """A random choice with some chance, or Gaussian noise of that size."""
        numbers, action = self.numbers, self.controller(policy).choose(inputs)
        first, last = numbers.get("first_exploration", 0), numbers.get("last_exploration", 0)
        level = first + (last - first) * jnp.minimum(count / numbers.get("exploration_steps", 1), 1)
        if self.blank.kind == "choice":
            draws = jax.random.uniform(key, (len(action) + 1,))
            return jnp.where(draws[0] < level, draws[1:], action)
        return (action + level * jax.random.normal(key, action.shape)).clip(-1, 1)


def numbers_of(settings: Any) -> dict[str, Any]:
    return {name: np.float32(value) for name, value in settings if type(value) in (int, float)}
