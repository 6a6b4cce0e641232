"""A task as a neural network meets it: with a controller's preprocessing on either side."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.control.controller import MagnetController
from magpilot.control.neural import NeuralController
from magpilot.tasks.task import Key, Outcome, Span, Task


class View(eqx.Module):
    inputs: Float[Array, " input"]  # each of order 1
    advice: Any  # the action that a teacher would take, if there is one


class ScaledState(eqx.Module):
    inner: Any
    reference: Any
    memory: Any
    teacher_memory: Any


class ScaledTask(eqx.Module):
    """Its observation is a `View`, and its actions are from -1 to 1."""

    inner: Task
    controller: NeuralController  # whose network is not used
    teacher: MagnetController | None

    @property
    def action_size(self) -> int:
        return self.inner.action_size

    def reset(self, key: Key, span: Span) -> tuple[ScaledState, View]:
        memories = (
            self.controller.initial_memory(),
            self.teacher.initial_memory() if self.teacher else None,
        )
        return self._seen(*self.inner.reset(key, span), *memories)

    def step(self, state: ScaledState, action: Array) -> tuple[ScaledState, Outcome]:
        action, theirs = jnp.clip(action.astype(jnp.float32), -1, 1), state.teacher_memory
        memory, volts = self.controller.drive(state.memory, action, state.reference)
        if self.teacher:
            theirs = self.teacher.overruled(theirs, state.reference, volts)
        inner, outcome = self.inner.step(state.inner, volts)
        state, view = self._seen(inner, outcome.observation, memory, theirs)
        return state, replace(outcome, observation=view)

    def trace(self, state: ScaledState) -> dict[str, Array]:
        return self.inner.trace(state.inner)

    def _seen(self, inner: Any, seen: Any, memory: Any, theirs: Any) -> tuple[ScaledState, View]:
        seen, advice = jax.tree.map(lambda leaf: leaf.astype(jnp.float32), seen), None
        memory, inputs = self.controller.sense(memory, seen.measurements, seen.reference)
        if self.teacher:
            theirs, volts = self.teacher(theirs, seen.measurements, seen.reference)
            advice = jnp.clip(self.controller.action(volts, seen.reference), -1, 1)
        # What a lost plasma shows may not be finite, and is never acted on.
        view = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), View(inputs, advice))
        return ScaledState(inner, seen.reference, memory, theirs), view
