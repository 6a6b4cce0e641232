"""The controller: one pure function from raw measurements to volts."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from magpilot.control.signals import Measurements, Reference
from magpilot.core import trees
from magpilot.core.files import Arrays
from magpilot.plasma.circuits import Voltages

Parameters = dict[str, Float[Array, "row column"]]


class Controller(eqx.Module):
    """Feed-forward plus feedback, within the supplies' limits.

    >>> memory = controller.initial_memory()
    >>> memory, volts = controller(memory, measurements, controller.reference(step))
    """

    schedule: Reference  # stacked, for each step of the scenario
    voltage_limits: Voltages
    parameters: Parameters  # all that training changes

    @jax.jit
    def __call__(
        self, memory: Any, measurements: Measurements, reference: Reference
    ) -> tuple[Any, Voltages]:
        dtype = self.voltage_limits.dtype
        measurements, reference = jax.tree.map(lambda x: x.astype(dtype), (measurements, reference))
        return self.act(memory, measurements - reference.measurements, reference)

    @jax.jit
    def reference(self, step: int | Int[Array, ""]) -> Reference:
        """After the scenario's end, its last step is held."""
        return trees.take(self.schedule, jnp.clip(step, 0, len(self.schedule.time) - 1))

    def limited(self, reference: Reference, feedback: Voltages) -> Voltages:
        return jnp.clip(reference.voltages + feedback, -self.voltage_limits, self.voltage_limits)

    @abc.abstractmethod
    def initial_memory(self) -> Any: ...

    @abc.abstractmethod
    def act(
        self, memory: Any, deviations: Measurements, reference: Reference
    ) -> tuple[Any, Voltages]:
        """`deviations` are the measurements less those of the planned plasma."""

    @classmethod
    def build(cls, **fields: Any) -> Self:
        """In float32, as it would run in a control system."""
        return cls(**jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), fields))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `trees.to_arrays`, for fields that are arrays or dictionaries of them."""
        names = {name.split("/")[0] for name in arrays}
        fields: Any = {name: arrays.get(name, trees.under(name, arrays)) for name in names}
        return cls.build(**fields | {"schedule": Reference(**fields["schedule"])})
