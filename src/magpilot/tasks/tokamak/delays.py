"""Delay lines, for the supplies and the sensors."""

from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field

from magpilot.core.settings import NonNegative

Delay = Annotated[NonNegative, Field(le=0.05)]  # s
Line = Float[Array, "age signal"]  # newest first


def delay_taps(delays: Float[np.ndarray, " signal"], least: int = 1) -> Float[np.ndarray, "age n"]:
    """Weights on a line that delay each signal by this many steps, whole or not."""
    delays = np.round(delays, 9)
    return taps_on(max(int(np.ceil(delays.max())) + 1, least), delays)


def taps_on(ages: int, delays: Any) -> Any:
    """The same, for a line of this length. The delays may be NumPy's or JAX's."""
    return (1 - abs(np.arange(ages)[:, None] - delays)).clip(0)


def push(line: Line, values: Float[Array, " signal"]) -> Line:
    return jnp.vstack([values, line[:-1]])


def tap(taps: Line, line: Line) -> Float[Array, " signal"]:
    return (taps * line).sum(axis=0)
