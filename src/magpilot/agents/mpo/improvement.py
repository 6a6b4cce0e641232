"""MPO's policy improvement: the E-step and the decoupled M-step.

Abdolmaleki et al., arXiv:1806.06920 and arXiv:1812.02256, with the action penalty of
arXiv:2005.07513. Each constraint has a dual variable, which is a raw value under a softplus.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

LEAST_DUAL = -18.0

Duals = dict[str, Array]  # "temperature", "penalty", and "mean" and "deviation" by action
BySample = Float[Array, "sample state"]


class Gaussian(NamedTuple):
    mean: Float[Array, "*state action"]
    deviation: Float[Array, "*state action"]


class Bounds(NamedTuple):
    """On the KL divergence of each step. The last two are for each dimension of the action."""

    temperature: float
    penalty: float
    mean: float
    deviation: float


def policy_loss(
    online: Gaussian,
    target: Gaussian,
    actions: Float[Array, "sample state action"],
    values: BySample,
    duals: Duals,
    bounds: Bounds,
    shares: Float[Array, " state"],
) -> tuple[Float[Array, ""], dict[str, Array]]:
    """Of the policy and the duals together, and each KL over its bound.

    The actions are drawn from `target`. `shares` add up to 1.
    """
    positive = {name: jax.nn.softplus(raw) + 1e-8 for name, raw in duals.items()}
    excess = jnp.linalg.norm(actions - jnp.clip(actions, -1, 1), axis=-1)
    loss, weights, ratios = jnp.zeros(()), jnp.zeros_like(values), {}
    for name, scores in (("temperature", values), ("penalty", -excess)):
        bound = getattr(bounds, name)
        part, dual_loss, divergence = _reweighted(scores, positive[name], bound)
        loss, weights = loss + shares @ dual_loss, weights + part
        ratios[name] = shares @ divergence / bound

    # The weighted likelihood needs only these moments, so no gradient passes through the samples.
    offsets = actions - target.mean
    total, first, second = ((weights[..., None] * offsets**n).sum(axis=0) for n in range(3))
    shift, stretch = online.mean - target.mean, online.deviation / target.deviation
    by_mean = (total * shift - 2 * first) * shift + second
    fits = {
        "mean": by_mean / (2 * target.deviation**2) + total * jnp.log(target.deviation),
        "deviation": second / (2 * online.deviation**2) + total * jnp.log(online.deviation),
    }
    divergences = {
        "mean": (shift / target.deviation) ** 2 / 2,
        "deviation": jnp.log(stretch) + (stretch**-2 - 1) / 2,
    }
    for name, fit in fits.items():
        bound, dual, divergence = getattr(bounds, name), positive[name], shares @ divergences[name]
        loss += (shares @ (fit + total * jnp.log(2 * jnp.pi) / 2)).sum()
        loss += (jax.lax.stop_gradient(dual) * divergence).sum()
        loss += (dual * (bound - jax.lax.stop_gradient(divergence))).sum()
        ratios[name] = divergence.mean() / bound
    return loss, ratios


def _reweighted(
    scores: BySample, temperature: Array, bound: float
) -> tuple[BySample, Array, Array]:
    """The E-step's weights, the temperature's loss, and the weights' KL from uniform."""
    # Values differ by far less than their size, which float32 would lose in the dual's gradient.
    best = scores.max(axis=0)
    tempered = (scores - best) / temperature
    log_mean = jnp.log(jnp.exp(tempered).mean(axis=0))
    logs = jax.lax.stop_gradient(tempered - log_mean)
    weights = jnp.exp(logs) / len(scores)
    return weights, temperature * (bound + log_mean) + best, (weights * logs).sum(axis=0)
