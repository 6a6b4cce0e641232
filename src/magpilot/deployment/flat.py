"""A whole controller as one function of two flat arrays, with test vectors for it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from magpilot.control.controller import Controller, is_sound
from magpilot.control.supervisor import Supervisor

_STEERING_VECTORS = 50
_STEADY = 1e-3  # of each output's greatest


class Flat:
    """Its memory is all zeros before a shot, and counts the steps, to follow the reference."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self.first_memory, self._unflattened = ravel_pytree((controller.initial_memory(), 0.0))
        assert not self.first_memory.any()

    def __call__(self, measurements: Array, memory: Array) -> dict[str, Array]:
        controller, (own, step) = self._controller, self._unflattened(memory)
        own, outputs = controller(own, measurements, controller.reference(step.astype(jnp.int32)))
        results = {
            "outputs": outputs,
            "next_memory": ravel_pytree((own, step + 1))[0],
            "bad_measurements": (~is_sound(measurements)).sum(),
            "segment": controller.segment(own) if isinstance(controller, Supervisor) else 0,
        }
        return {name: jnp.ravel(value).astype(jnp.float32) for name, value in results.items()}

    def vectors(self) -> dict[str, Float[np.ndarray, "step value"]]:
        """Made-up measurements, among which are bad ones, and what they give from a reset."""
        random, controller = np.random.default_rng(0), self._controller
        if isinstance(controller, Supervisor):
            planned = np.asarray(controller.inner.schedule.measurements)
            seen = planned * random.normal(1, 2e-4, planned.shape)
        else:
            scales: Any = jax.device_get(controller)
            draws = random.uniform(-1, 1, (_STEERING_VECTORS, len(scales.gains)))
            seen = scales.centres + draws / scales.gains
        seen = seen.astype(np.float32)
        for row, value in enumerate([np.nan, np.inf, -3e38], start=3):
            seen[row % len(seen), row % seen.shape[1]] = value

        def step(memory: Array, measurements: Array) -> tuple[Array, dict[str, Array]]:
            results = self(measurements, memory)
            return results.pop("next_memory"), results

        run = jax.jit(lambda seen: jax.lax.scan(step, self.first_memory, seen)[1])
        results, nudged = jax.device_get((run(seen), run(seen * np.float32(1 - 1e-7))))
        # With no plant to answer it, a controller's memory may magnify rounding without end.
        outputs = results["outputs"]
        is_steady = np.abs(nudged["outputs"] - outputs) <= _STEADY * np.abs(outputs).max(axis=0)
        count = np.append(is_steady.all(axis=1), False).argmin()
        return {name: rows[:count] for name, rows in ({"measurements": seen} | results).items()}
