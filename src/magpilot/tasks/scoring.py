"""From errors to a score between 0 and 1.

Everything works on the score's logarithm, which keeps a slope where the score has none.
A transform takes an error that is 0 at `good` and 1 at `bad`.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Logs = Float[Array, " score"]
Weights = Float[Array, " score"]  # They add up to 1.


def softplus(error: Array) -> Array:
    """1 up to good, and 0.1 at bad."""
    return math.log(2) + jax.nn.log_sigmoid(-math.log(19) * jnp.maximum(error, 0))


def sigmoid(error: Array) -> Array:
    """0.95 at good, and 0.05 at bad."""
    return jax.nn.log_sigmoid(math.log(19) * (1 - 2 * error))


def asymptotic(error: Array) -> Array:
    """1 up to good and 0.1 at bad, falling as the error's inverse."""
    return -jnp.log1p(9 * jnp.maximum(error, 0))


def huber(error: Array) -> Array:
    """1 up to good and 0.1 at bad. Its log is quadratic for a tenth of the way, then linear."""
    rise = jnp.sqrt(1 + (10 * jnp.maximum(error, 0)) ** 2) - 1
    return -math.log(10) * rise / (math.sqrt(101) - 1)


def mean(logs: Logs, weights: Weights, alpha: float) -> Array:
    return jax.nn.logsumexp(logs, b=weights)


def geometric_mean(logs: Logs, weights: Weights, alpha: float) -> Array:
    return (weights * logs).sum()


def minimum(logs: Logs, weights: Weights, alpha: float) -> Array:
    return jnp.where(weights > 0, logs, 0).min()


def smoothmax(logs: Logs, weights: Weights, alpha: float) -> Array:
    """The thesis's. Below alpha = -1, doing better on one score can earn less."""
    tilted = weights * jnp.exp(alpha * jnp.exp(logs))
    return mean(logs, tilted / tilted.sum(), alpha)


def softmin(logs: Logs, weights: Weights, alpha: float) -> Array:
    """log(sum(w exp(alpha r))) / alpha, which rises with every score."""
    soft = jnp.log1p((weights * jnp.expm1(alpha * jnp.exp(logs))).sum()) / alpha
    # Tiny scores underflow, and their soft minimum is their mean.
    return jnp.where(soft > 1e-6, jnp.log(jnp.maximum(soft, 1e-6)), mean(logs, weights, alpha))


TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    transform.__name__: transform for transform in (softplus, sigmoid, asymptotic, huber)
}
COMBINERS: dict[str, Callable[[Logs, Weights, float], Array]] = {
    combiner.__name__: combiner for combiner in (softmin, smoothmax, mean, geometric_mean, minimum)
}


def combine(name: str, alpha: float, logs: Logs, weights: Weights) -> Array:
    """The weights need not add up to 1. If all are zero, the score is 1."""
    is_moot = weights.sum() == 0
    weights = jnp.where(is_moot, 1, weights).astype(logs.dtype)
    return jnp.where(is_moot, 0, COMBINERS[name](logs, weights / weights.sum(), alpha))
