"""A PID's gains from the linear model: those that best reject disturbances, despite the delays."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import optimize

from magpilot.control.controller import Parameters
from magpilot.control.pid import PidController
from magpilot.core import trees
from magpilot.tasks.tokamak.delays import push, tap, taps_on
from magpilot.tasks.tokamak.linear_twin import LinearTwin

_STEPS = 100
_TRIALS = 4  # of each model
_OFFSET, _PULSE = 0.03, 0.5  # of each supply's limit: throughout a trial, and in its first step
_EFFORT = 0.01  # m that cost as much as a supply's whole voltage
_ITERATIONS = 40
_REACH = 4.0  # of each gain's logarithm, from its first value


def tuned_gains(
    controller: PidController,
    models: dict[int, LinearTwin],
    weights: Float[np.ndarray, " loop"],
    noise: np.ndarray,
    extra_delay: float,
) -> Parameters:
    """`models` are by step of the scenario. Half of the trials are later by `extra_delay` steps."""
    random, limits, trials = np.random.default_rng(0), np.asarray(controller.voltage_limits), []
    ages = int(np.ceil(max(model.delays.max() for model in models.values()) + extra_delay)) + 1
    for step, model in models.items():
        for trial in range(_TRIALS):
            pushes = np.tile(_OFFSET * random.normal(size=len(limits)), (_STEPS, 1))
            pushes[0] += _PULSE * random.normal(size=len(limits))
            taps = taps_on(ages, model.delays + trial % 2 * extra_delay)
            errors = noise * random.normal(size=(_STEPS, len(noise)))
            trials.append((step, model.plant, model.sensors, taps, pushes * limits, errors))
    arrays = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), trees.stack(trials))
    controller, first = replace(controller, repair=None), controller.parameters["log_gains"]

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = _cost(flat.reshape(first.shape).astype("f"), controller, weights, arrays)
        return float(value), np.asarray(slope, float).ravel()

    start = np.asarray(first, float).ravel()
    bounds, options = optimize.Bounds(start - _REACH, start + _REACH), {"maxfun": _ITERATIONS}
    best = optimize.minimize(
        cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return {"log_gains": jnp.asarray(best.x.reshape(first.shape), jnp.float32)}


@jax.jit
@jax.value_and_grad
def _cost(
    log_gains: Array, controller: PidController, weights: Array, trials: Any
) -> Float[Array, ""]:
    """Its logarithm, so that an unstable trial still has a usable slope."""
    controller = controller.having({"log_gains": log_gains})

    def one(step: Array, plant: Array, sensors: Array, taps: Array, *inputs: Array) -> Array:
        reference = controller.reference(step.astype(jnp.int32))
        true_errors = controller.estimators[controller.knot(reference)] @ sensors.sum(axis=0)

        def advance(carry: Any, inputs: Any) -> Any:
            (states, requests, memory), (pushed, noise) = carry, inputs
            seen = reference.measurements + jnp.einsum("ams,as->m", sensors, states) + noise
            memory, volts = controller.act(memory, seen, reference)
            requests = push(requests, volts - reference.voltages)
            state = plant @ jnp.append(states[0], tap(taps, requests) + pushed)
            misses = jnp.append(
                weights * (true_errors @ state), _EFFORT * requests[0] / controller.voltage_limits
            )
            return (push(states, state), requests, memory), (misses**2).sum()

        start = jnp.zeros((len(sensors), len(plant))), 0 * taps, controller.initial_memory()
        return jnp.log(jax.lax.scan(advance, start, inputs)[1].mean())

    return jax.vmap(one)(*trials).mean()
