"""Delay lines, for the supplies and the sensors."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Line = Float[Array, "age signal"]  # newest first


def delay_taps(delays: Float[np.ndarray, " signal"], least: int = 1) -> Float[np.ndarray, "age n"]:
    """Weights on a line that delay each signal by this many steps, whole or not."""
    delays = np.round(delays, 9)
    ages = np.arange(max(int(np.ceil(delays.max())) + 1, least))
    return np.maximum(1 - np.abs(ages[:, None] - delays), 0)


def push(line: Line, values: Float[Array, " signal"]) -> Line:
    return jnp.vstack([values, line[:-1]])


def tap(taps: Line, line: Line) -> Float[Array, " signal"]:
    return (taps * line).sum(axis=0)
