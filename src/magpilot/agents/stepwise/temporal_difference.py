"""Q-learning and the deterministic actor-critic. Any critic serves either."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from magpilot.agents.stepwise.learner import Learner, numbers_of
from magpilot.agents.stepwise.memory import Memory, Transitions
from magpilot.agents.stepwise.settings import ActorCriticSettings, TemporalDifferenceSettings
from magpilot.control.controller import Parameters
from magpilot.control.critics import Critic, GreedyController
from magpilot.control.network import Vector, new_column
from magpilot.control.plain import ActorController
from magpilot.control.scaled import ScaledController
from magpilot.core import trees
from magpilot.core.errors import InputError
from magpilot.tasks.plain.scenario import PlainScenario
from magpilot.tasks.task import Key

_UNDECAYED = "features", "level"
_ADAM = optax.scale_by_adam(b2=0.99)


class TemporalDifference(Learner):
    critic: Critic = eqx.field(static=True)
    batch: int = eqx.field(static=True)  # 0 for the latest interaction alone
    is_adam: bool = eqx.field(static=True)
    is_myopic: bool = eqx.field(static=True)
    is_normalised: bool = eqx.field(static=True)

    @staticmethod
    def _fields(settings: TemporalDifferenceSettings) -> dict[str, Any]:
        return {
            "numbers": numbers_of(settings),
            "critic": settings.critic,
            "batch": settings.batch if settings.replay else 0,
            "is_adam": settings.optimiser == "adam",
            "is_myopic": settings.discount == 0,
            "is_normalised": settings.normalise_rewards,
        }

    @abc.abstractmethod
    def _worth(self, weights: Any, inputs: Vector, key: Key) -> Float[Array, ""]:
        """Of a state, by the target networks."""

    @abc.abstractmethod
    def _step(self, weights: Any, rows: Transitions, targets: Array, keys: Array) -> Any:
        """The weights after one batch, and its loss."""

    def update(self, weights: Any, memory: Memory, key: Key) -> tuple[Any, Array]:
        centre, gain = self._reward_scales(memory)

        def once(number: Array, carried: tuple[Any, Array]) -> tuple[Any, Array]:
            weights, size = carried[0], max(self.batch, 1)
            bits = jax.random.bits(jax.random.fold_in(key, number), (size, 3))
            rows, keys = memory.drawn((bits[:, 0] >> 8) * 2.0**-24 * bool(self.batch)), bits[:, 1:]
            targets = gain * self._centred(rows, centre)
            if not self.is_myopic:
                worth = jax.vmap(self._worth, (None, 0, 0))(weights, rows.next_inputs, keys)
                targets += self.numbers["discount"] * jnp.where(rows.is_terminal, 0, worth)
            weights, loss = self._step(weights, rows, targets, keys)
            rate, targets = self.numbers["target_rate"], weights["targets"]
            moved = {name: trees.between(old, weights[name], rate) for name, old in targets.items()}
            return weights | {"targets": moved}, loss

        return jax.lax.fori_loop(0, self.numbers["updates"].astype(int), once, (weights, 0.0))

    def _centred(self, rows: Transitions, centre: Array) -> Array:
        """Values are held less centre / (1 - discount), which a terminal state therefore lacks."""
        discount = self.numbers["discount"]
        return rows.rewards - centre * (1 + rows.is_terminal * discount / (1 - discount))

    def _reward_scales(self, memory: Memory) -> tuple[Any, Any]:
        if not self.is_normalised:
            return 0.0, self.numbers["reward_scale"]
        centre = memory.rows.rewards.mean(where=memory.is_held)
        spread = jnp.sqrt(jnp.mean(self._centred(memory.rows, centre) ** 2, where=memory.is_held))
        is_varied = spread > 1e-5 * jnp.abs(centre)
        return centre, jnp.where(is_varied, self.numbers["reward_scale"] / spread, 0)

    def _new_critic(self, random: np.random.Generator) -> Parameters:
        fresh = self.critic.start(random, *self.blank.sizes, self.blank.kind == "choice")
        return jax.tree.map(lambda matrix: np.asarray(matrix, np.float32), fresh)

    def _new_weights(self, **named: Any) -> dict[str, Any]:
        zeros = jax.tree.map(np.zeros_like, named)
        moments = {name: optax.ScaleByAdamState(np.int32(0), z, z) for name, z in zeros.items()}  # type: ignore[arg-type]
        return named | {"targets": {} if self.is_myopic else named, "moments": moments}

    def _error(self, critic: Parameters, rows: Transitions, targets: Array, keys: Array) -> Array:
        values = jax.vmap(self.critic.value, (None, 0, 0, 0))(critic, *rows[:2], keys)
        return jnp.mean((values - targets) ** 2) / 2

    def _descended(self, weights: Any, name: str, slopes: Parameters, is_critic: bool) -> Any:
        rate = self.numbers["learning_rate" if is_critic else "actor_learning_rate"]
        decay, moments = self.numbers["weight_decay"] * is_critic, weights["moments"][name]
        if self.is_adam:
            slopes, moments = _ADAM.update(slopes, moments)  # type: ignore[assignment]
        moved = {
            part: matrix - rate * (slopes[part] + decay * (part not in _UNDECAYED) * matrix)
            for part, matrix in weights[name].items()
        }
        moved = self.critic.bounded(moved) if is_critic else moved
        return weights | {name: moved, "moments": weights["moments"] | {name: moments}}


def _scales(scenario: PlainScenario, settings: TemporalDifferenceSettings) -> ScaledController:
    scales, factors = scenario.scales, settings.input_gains
    if factors is None:
        return scales
    if len(factors) != (count := scales.sizes[0]):
        raise InputError(scenario.source, "agent.input_gains", f"give {count}: one for each input.")
    return ScaledController.scaled_as(scales, gains=np.asarray(scales.gains) * factors)


class QLearner(TemporalDifference):
    action_kind: ClassVar[str] = "choice"

    @classmethod
    def of(cls, scenario: PlainScenario, settings: TemporalDifferenceSettings) -> Self:
        critic = settings.critic.model_dump_json()
        blank = GreedyController.scaled_as(_scales(scenario, settings), critic=critic)
        return cls(blank, **cls._fields(settings))

    def start(self, random: np.random.Generator) -> dict[str, Any]:
        return self._new_weights(policy=self._new_critic(random))

    def _worth(self, weights: Any, inputs: Vector, key: Key) -> Array:
        choices = self.blank.low.size
        return self.critic.values(weights["targets"]["policy"], inputs, choices, key).max()

    def _step(self, weights: Any, rows: Transitions, targets: Array, keys: Array) -> Any:
        loss, slopes = jax.value_and_grad(self._error)(weights["policy"], rows, targets, keys)
        return self._descended(weights, "policy", slopes, True), loss


class ActorCritic(TemporalDifference):
    """DDPG. With a twin it is TD3: the lesser of two critics, smoothing, and a slower actor."""

    actor: tuple[int, ...] = eqx.field(static=True)
    critics: tuple[str, ...] = eqx.field(static=True)

    action_kind: ClassVar[str] = "box"

    @classmethod
    def of(cls, scenario: PlainScenario, settings: ActorCriticSettings) -> Self:
        critics = ("critic", "twin") if settings.is_twinned else ("critic",)
        blank, actor = ActorController.scaled_as(_scales(scenario, settings)), tuple(settings.actor)
        return cls(blank, **cls._fields(settings), actor=actor, critics=critics)

    def start(self, random: np.random.Generator) -> dict[str, Any]:
        inputs, actions = self.blank.sizes
        policy = jax.device_get(new_column(random, [inputs, *self.actor, actions]))
        return self._new_weights(
            policy=policy, **{n: self._new_critic(random) for n in self.critics}
        )

    def _worth(self, weights: Any, inputs: Vector, key: Key) -> Array:
        targets = weights["targets"]
        action = self.controller(targets["policy"]).choose(inputs)
        if "twin" in self.critics:
            noise = jax.random.normal(key, action.shape).clip(-2.5, 2.5)
            action = (action + self.numbers["smoothing"] * noise).clip(-1, 1)
        return jnp.array(
            [self.critic.value(targets[n], inputs, action, key) for n in self.critics]
        ).min()

    def _step(self, weights: Any, rows: Transitions, targets: Array, keys: Array) -> Any:
        for name in self.critics:
            loss, slopes = jax.value_and_grad(self._error)(weights[name], rows, targets, keys)
            weights = self._descended(weights, name, slopes, True)

        def cost(policy: Parameters, inputs: Vector, key: Key) -> Array:
            action = self.controller(policy).choose(inputs)
            value = self.critic.value(weights["critic"], inputs, action, key)
            return self.numbers["action_penalty"] * (action**2).sum() - value

        def mean_cost(policy: Parameters) -> Array:
            return jax.vmap(cost, (None, 0, 0))(policy, rows.inputs, keys).mean()

        moved = self._descended(weights, "policy", jax.grad(mean_cost)(weights["policy"]), False)
        is_due = weights["moments"]["critic"].count % len(self.critics) == 0
        return trees.choose(is_due, moved, weights), loss
