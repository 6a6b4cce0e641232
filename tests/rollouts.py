"""Open-loop episodes, for the tests and the benchmarks."""

from collections import Counter

import equinox as eqx
import jax
import numpy as np

from magpilot.tasks.environment import ANYWHERE, Stretch, TaskEnvironment
from magpilot.tasks.task import Status, evaluation_key


@eqx.filter_jit
def rollout(task, state, voltages):
    def step(state, volts):
        state, outcome = task.step(state, volts)
        return state, {
            "states": state,
            "outcomes": outcome,
            "signals": task.plant.signals(state.plant),
        }

    return jax.lax.scan(step, state, voltages)[1]


def random_voltage_episodes(task, episodes, seed, size=8):
    """Count the outcomes. Each supply jumps between its limits, or anywhere between them."""
    random, limits = np.random.default_rng(seed), np.asarray(task.plant.voltage_limits)
    environment, outcomes = (
        TaskEnvironment(task, size, evaluation_key(seed), lambda _: Stretch(ANYWHERE)),
        Counter(),
    )
    environment.reset()
    shares, left = (
        np.zeros((size, len(limits))),
        np.diff(np.linspace(0, episodes, size + 1).round()),
    )
    jump_chances = np.geomspace(1, 0.01, size)[:, None]
    while left.any():
        drawn = np.clip(random.uniform(-2, 2, shares.shape), -1, 1)
        shares = np.where(random.uniform(size=shares.shape) < jump_chances, drawn, shares)
        _, outcome = environment.step((shares * limits).astype(limits.dtype))
        values = np.c_[outcome.observation.measurements, outcome.reward, outcome.loss]
        for index in np.flatnonzero(left):
            status = Status(int(outcome.status[index]))
            if not np.isfinite(values[index]).all():
                outcomes["not finite"] += 1
            if status != Status.RUNNING:
                outcomes[status.name.lower()] += 1
                left[index] -= 1
    return outcomes
