"""MPO's update: the critic by n-step returns, then the policy, both against target networks."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from magpilot.agents.mpo import critic
from magpilot.agents.mpo.batches import Batch
from magpilot.agents.mpo.improvement import LEAST_DUAL, Bounds, Duals, Gaussian, policy_loss
from magpilot.agents.mpo.settings import MpoSettings
from magpilot.control.controller import Parameters
from magpilot.control.network import as_earlier, network, new_column
from magpilot.core import trees

_MEAN_SAMPLES = 2  # a mirrored pair, which is exact for a critic that is linear in the action
_ADAM = optax.scale_by_adam()


class Networks(NamedTuple):
    policy: Parameters
    critic: Parameters


class Learner(eqx.Module):
    online: Networks
    target: Networks
    duals: Duals
    optimiser: Any
    dual_optimiser: Any
    frozen: Parameters  # a progressive policy's earlier columns; zero until they are trained
    earlier: Networks | None  # the last stage's, with all their columns, for shaping
    reward_gain: Float[Array, ""]  # keeps the critic's values of order 1
    count: Int[Array, ""]  # of updates

    @classmethod
    def start(
        cls, settings: MpoSettings, sizes: tuple[int, int], columns: int, shapes: bool, seed: int
    ) -> "Learner":
        random, (inputs, actions) = np.random.default_rng(seed), sizes
        policy = _new_policy(random, settings, sizes, columns)
        layers = critic.new_critic(random, inputs, actions, settings.critic, settings.memory)
        networks = Networks(policy, layers)
        frozen: Parameters = {}
        for index in range(columns - 1):
            frozen |= as_earlier(index, jax.tree.map(jnp.zeros_like, policy))
        raw = dict(settings.first_duals)
        duals = {n: jnp.full(actions if n in Gaussian._fields else (), raw[n], "f") for n in raw}
        return cls(
            online=networks,
            target=networks,
            duals=duals,
            optimiser=_ADAM.init(networks),
            dual_optimiser=_ADAM.init(duals),
            frozen=frozen,
            earlier=Networks(policy | frozen, layers) if shapes else None,
            reward_gain=jnp.float32(0),
            count=jnp.int32(0),
        )

    @property
    def policy(self) -> Parameters:
        return self.online.policy | self.frozen

    def transferred(
        self,
        settings: MpoSettings,
        sizes: tuple[int, int],
        column: tuple[int, int] | None,
        random: np.random.Generator,
    ) -> "Learner":
        """To a new stage. `column` freezes the policy as this one of so many, and begins anew."""
        networks, frozen = self.online, self.frozen
        if column:
            frozen = frozen | as_earlier(column[0], networks.policy)
            networks = networks._replace(policy=_new_policy(random, settings, sizes, column[1]))
        return replace(
            self,
            online=networks,
            target=networks,
            optimiser=_ADAM.init(networks) if column else self.optimiser,
            frozen=frozen,
            earlier=self.earlier and Networks(self.policy, self.online.critic),
        )


def _new_policy(
    random: np.random.Generator, settings: MpoSettings, sizes: tuple[int, int], columns: int
) -> Parameters:
    widths = [sizes[0], *settings.hidden, 2 * sizes[1]]
    return new_column(random, widths, settings.normalised, columns - 1)


def distribution(policy: Parameters, inputs: Float[Array, "state input"], first: float) -> Gaussian:
    """`first` is the deviation of an untrained policy."""
    mean, raw = jnp.split(jax.vmap(network, (None, 0))(policy, inputs), 2, axis=-1)
    return Gaussian(mean, first / np.log(2).item() * jax.nn.softplus(raw) + 1e-6)


def loss(
    trained: tuple[Networks, Duals],
    learner: Learner,
    batch: Batch,
    noise: Float[Array, "sample state action"],
    settings: MpoSettings,
    is_shaped: bool,
) -> tuple[Float[Array, ""], dict[str, Array]]:
    (online, duals), first = trained, settings.deviation
    inputs, later_inputs = jnp.asarray(batch.inputs, "f"), jnp.asarray(batch.later_inputs, "f")
    shares = batch.counts / jnp.maximum(batch.counts.sum(), 1)

    def memories(layers: Parameters) -> tuple[Any, Any]:
        """At the states, and at the later ones."""
        if (past := batch.history) is None:
            return None, None
        rows: Any = past.inputs.astype("f"), past.actions, past.goes_on
        whole = critic.memories(layers, settings.burn_in, *rows)
        now = whole[settings.burn_in : settings.burn_in + settings.sequence]
        later = jnp.take_along_axis(whole, past.later[..., None, None], axis=0)
        return now.reshape(-1, *now.shape[2:]), later.reshape(-1, *now.shape[2:])

    def sampled(networks: Networks, memory: Any, inputs: Array, noise: Array) -> Any:
        policy = distribution(networks.policy, inputs, first)
        actions = policy.mean + policy.deviation * noise
        return policy, actions, critic.value(networks.critic, memory, inputs, actions)

    def mean_value(networks: Networks, memory: Any, inputs: Array) -> Array:
        return sampled(networks, memory, inputs, noise[:_MEAN_SAMPLES])[2].mean(axis=0)

    target = learner.target._replace(policy=learner.target.policy | learner.frozen)
    now, later = memories(target.critic)
    old, actions, values = sampled(target, now, inputs, noise)
    wanted = learner.reward_gain * batch.returns
    wanted += batch.discounts * mean_value(target, later, later_inputs)
    if is_shaped and (earlier := learner.earlier):
        # The steps' gamma P(s') - P(s) add up to this.
        now, later = memories(earlier.critic)
        wanted += batch.discounts * mean_value(earlier, later, later_inputs)
        wanted -= mean_value(earlier, now, inputs)
    found = critic.value(
        online.critic, memories(online.critic)[0], inputs, jnp.asarray(batch.actions)
    )
    # A few failures would otherwise drown the small differences that tell actions apart.
    critic_loss = shares @ optax.huber_loss(found, wanted, delta=settings.outlier)

    new = distribution(online.policy | learner.frozen, inputs, first)
    bounds = Bounds(**dict(settings.bounds))
    improvement, ratios = policy_loss(new, old, actions, values, duals, bounds, shares)
    return critic_loss + improvement, {
        "critic_loss": critic_loss,
        "policy_loss": improvement,
        "value": shares @ found / learner.reward_gain,
        "deviation": new.deviation.mean(),
        "temperature": jax.nn.softplus(duals["temperature"]),
        **{f"{name}_kl_over_bound": ratio for name, ratio in ratios.items()},
    }


@functools.partial(jax.jit, static_argnames=("settings", "is_shaped"))
def update(
    learner: Learner,
    batches: Batch,
    noise: Float[Array, "sample/2 state action"],
    rate: Float[Array, ""],
    settings: MpoSettings,
    is_shaped: bool,
) -> tuple[Learner, dict[str, Array]]:
    """One for each of the stacked batches. `rate` is a share of the networks' learning rates.

    Each batch has other states, so they can all use the same noise.
    """
    # In mirrored pairs, so that where all actions are as good, nothing moves the mean.
    noise = jnp.stack([noise, -noise], axis=1).reshape(-1, *noise.shape[1:])
    rates = settings.learning_rate * rate, settings.critic_learning_rate * rate

    def once(learner: Learner, batch: Batch) -> tuple[Learner, dict[str, Array]]:
        (gradients, dual_gradients), metrics = jax.grad(loss, has_aux=True)(
            (learner.online, learner.duals), learner, batch, noise, settings, is_shaped
        )
        ascents, optimiser = _ADAM.update(gradients, learner.optimiser)
        online = Networks(*map(_descended, learner.online, ascents, rates))
        ascents, dual_optimiser = _ADAM.update(dual_gradients, learner.dual_optimiser)
        duals = _descended(learner.duals, ascents, settings.dual_learning_rate)
        count = learner.count + 1
        return replace(
            learner,
            online=online,
            target=trees.choose(count % settings.target_period == 0, online, learner.target),
            duals={name: jnp.maximum(raw, LEAST_DUAL) for name, raw in duals.items()},
            optimiser=optimiser,
            dual_optimiser=dual_optimiser,
            count=count,
        ), metrics

    learner, metrics = jax.lax.scan(once, learner, batches)
    return learner, {name: values.mean() for name, values in metrics.items()}


def _descended(values: Any, ascents: Any, rate: Any) -> Any:
    return jax.tree.map(lambda value, ascent: value - rate * ascent, values, ascents)
