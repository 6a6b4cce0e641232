"""Improving a controller by differentiating the loss through the simulator, over short windows.

The controller sees only measurements and references. The loss sees the true state.
"""

import abc
import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field

from magpilot.agents.agent import Agent, Round
from magpilot.agents.soap import Soap
from magpilot.control.controller import Controller, MagnetController, Parameters
from magpilot.core import trees
from magpilot.core.settings import NonNegative, Positive, Settings, Table
from magpilot.core.traces import kept
from magpilot.tasks import environment
from magpilot.tasks.catalogue import AnyScenario
from magpilot.tasks.task import Key, Status, training_key
from magpilot.tasks.tokamak.family import Family
from magpilot.tasks.tokamak.linked import Linked
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.task import TokamakTask

_WARM_UP = 10  # updates
_FAMILY_MINUTES = 10.0


class DescentSettings(Settings):
    plasmas: Annotated[int, Field(ge=1, le=4096)] = 8  # in each group
    groups: Annotated[int, Field(ge=1, le=64)] = 2  # each has a thread
    window: Annotated[int, Field(ge=4, le=512)] = 64  # steps
    learning_rate: Annotated[Positive, Field(le=1)]
    drift_cost: Annotated[NonNegative, Field(le=1e3)] = 2.0
    limit_cost: Annotated[NonNegative, Field(le=1e3)] = 0.3
    chatter_cost: Annotated[NonNegative, Field(le=1e3)] = 0.0


class Episode(eqx.Module):
    state: Any
    observation: Any
    memory: Any


class Learner(eqx.Module):
    parameters: Parameters
    optimiser: dict[str, Soap]
    gradient_size: Float[Array, ""]  # a running mean, for clipping


class DescentState(eqx.Module):
    learner: Learner
    groups: list[Episode]  # each is a batch
    started: Int[np.ndarray, " group"]  # episodes
    key: Key


class Descent(Agent):
    """The part of an agent that learns. It changes only the controller's `parameters`."""

    @classmethod
    def objection(cls, scenario: AnyScenario) -> str | None:
        if isinstance(scenario, Linked):
            return "needs gradients. Use mpo, or train with no link and add it to evaluate."
        if isinstance(scenario, Scenario):
            return None
        return f"needs gradients through our tokamak simulator. Use {scenario.default_agent}."

    @classmethod
    def defaults(cls, scenario: AnyScenario, name: str) -> Table:
        """Half of all drawn scenarios run some coil close to a limit."""
        return {"limit_cost": 1.0} if isinstance(scenario, Family) else {}

    @classmethod
    def default_budget(cls, scenario: AnyScenario, settings: Any) -> Table:
        return {"minutes": _FAMILY_MINUTES if isinstance(scenario, Family) else cls.default_minutes}

    def __init__(self, task: TokamakTask, untrained: Controller, settings: DescentSettings) -> None:
        self._task, self._untrained, self._settings = task, untrained, settings
        self._inherited: Parameters | None = None
        self._starter = functools.cache(self._new_starter)
        self._devices = jax.local_devices()[: settings.groups]
        # Each group keeps to one device, which has its own copy of the task.
        rough = with_operators(task, rough_slopes=True)
        self._tasks = [jax.device_put(rough, device) for device in self._devices]

    @abc.abstractmethod
    def first_parameters(self, seed: int) -> Parameters: ...

    def start(self, seed: int) -> DescentState:
        settings, key = self._settings, training_key(seed)
        parameters = self._inherited or self.first_parameters(seed)
        learner = Learner(
            parameters, {n: Soap.start(m) for n, m in parameters.items()}, jnp.float32(np.inf)
        )
        groups = [
            trees.stack([self._episode(key, group, number) for number in range(settings.plasmas)])
            for group in range(settings.groups)
        ]
        return DescentState(learner, groups, np.full(settings.groups, settings.plasmas), key)

    def controller(self, state: DescentState) -> Controller:
        return self._untrained.having(state.learner.parameters)

    def prepare(self, state: DescentState) -> None:
        self.learn(state, 0.0)

    def learn(self, state: DescentState, progress: float) -> tuple[DescentState, Round]:
        settings, controller = self._settings, self.controller(state)

        def collect(group: int) -> Any:
            place, started = group % len(self._devices), int(state.started[group])
            costs = settings.drift_cost, settings.limit_cost, settings.chatter_cost
            own, episodes = jax.device_put((controller, state.groups[group]), self._devices[place])
            gradient, (episodes, is_over, sums) = _window(
                own.parameters,
                own,
                self._tasks[place],
                episodes,
                np.array(costs, np.float32),
                settings.window,
            )
            for index in np.flatnonzero(is_over):
                fresh = self._episode(state.key, group, started)
                episodes, started = environment.put(episodes, np.asarray(index), fresh), started + 1
            return jax.device_get(gradient), episodes, started, jax.device_get(sums)

        with ThreadPoolExecutor(settings.groups) as threads:
            gradients, groups, started, sums = zip(
                *threads.map(collect, range(settings.groups)), strict=True
            )
        rate = np.float32(settings.learning_rate * max(1 - progress, 0.02))
        learner = _update(state.learner, gradients, rate)
        totals = {name: np.sum([part[name] for part in sums], axis=0) for name in sums[0]}
        metrics = {
            name: total / count if count else np.nan for name, (total, count) in totals.items()
        }
        metrics = {n: np.sqrt(v) if n.endswith("_rmse") else v for n, v in metrics.items()}
        steps = settings.groups * settings.plasmas * settings.window
        return DescentState(learner, list(groups), np.array(started), state.key), Round(
            steps, metrics
        )

    def _episode(self, key: Key, group: int, number: int) -> Episode:
        number_of_all = number * self._settings.groups + group
        state, observation = self._starter(*np.asarray(key).tolist())(number_of_all)
        return Episode(state, observation, self._memory)

    def _new_starter(self, *key: int) -> Any:
        size, own = self._settings.groups * self._settings.plasmas, np.array(key, np.uint32)
        return environment.starter(self._task, own, lambda _: environment.ANYWHERE, size)  # type: ignore[arg-type]

    @functools.cached_property
    def _memory(self) -> Any:
        return self._untrained.initial_memory()


def with_operators(task: TokamakTask, **changes: Any) -> TokamakTask:
    twin: Any = task.plant
    return replace(task, plant=replace(twin, operators=replace(twin.operators, **changes)))


@eqx.filter_jit
@kept
def _window(parameters: Parameters, *others: Any) -> Any:
    return jax.grad(_loss, has_aux=True)(parameters, *others)


def _loss(
    parameters: Parameters,
    controller: MagnetController,
    task: TokamakTask,
    episodes: Episode,
    costs: Float[np.ndarray, " 3"],
    length: int,
) -> tuple[Float[Array, ""], Any]:
    """The mean loss. Extras: the episodes, which are over, and each metric's sum and count."""
    controller = controller.having(parameters)

    def step_one(first: Episode, episode: Episode, is_lost: Bool[Array, ""]) -> Any:
        # A lost plasma marks time at its start, since one NaN would spoil the whole batch.
        episode = _finite_gradient(trees.choose(is_lost, first, episode))
        seen = episode.observation
        memory, volts = controller(episode.memory, seen.measurements, seen.reference)
        state, outcome = task.step(episode.state, _finite_gradient(volts))
        counts = ~is_lost & (outcome.status != Status.SOLVER_FAILURE)
        metrics = {f"{name}_rmse": error**2 for name, error in outcome.errors.items()}
        metrics |= {"loss": outcome.loss, "reward": outcome.reward, "strain": task.strain(state)}
        metrics = {name: jnp.where(counts, value, jnp.nan) for name, value in metrics.items()}
        is_lost |= (outcome.status == Status.SOLVER_FAILURE) | ~jnp.isfinite(outcome.loss)
        feedback = (volts - seen.reference.voltages) / controller.voltage_limits
        results = outcome.ended, metrics, jnp.where(is_lost, 0, feedback)
        return (Episode(state, outcome.observation, memory), is_lost), results

    step = jax.checkpoint(
        lambda carry, _: jax.vmap(step_one)(episodes, *carry), prevent_cse=False, policy=_is_stored
    )
    start = episodes, jnp.zeros(len(jax.tree.leaves(episodes)[0]), bool)
    (last, is_lost), (ended, metrics, feedback) = jax.lax.scan(step, start, length=length)
    sums = {n: jnp.stack([jnp.nansum(v), (~jnp.isnan(v)).sum()]) for n, v in metrics.items()}
    # A coil drifts too slowly for one window to show the harm, so its drift is charged for.
    drift = jax.vmap(task.drift)(_finite_gradient(last.state))
    drift = jnp.where(is_lost, 0, drift).mean()
    # The loss has no slope for the failure that a limit brings, so nearing one is charged for too.
    strain = sums.pop("strain")[0]
    # The plasma hardly feels a fast oscillation of a supply, so the loss alone would allow one.
    chatter = (jnp.diff(feedback, axis=0) ** 2).sum()
    drift_cost, limit_cost, chatter_cost = costs
    total = sums["loss"][0] + limit_cost * strain + chatter_cost * chatter
    loss = total / ended.size + drift_cost * drift
    return loss, (last, is_lost | ended.any(axis=0), sums)


def _is_stored(operation: Any, *_: Any, **__: Any) -> bool:
    """For the derivative. What is worked out cell by cell is quicker to work out again."""
    return operation.name.startswith(("dot_general", "reduce_", "arg", "name"))


@eqx.filter_custom_vjp
def _finite_gradient(tree: Any) -> Any:
    """The tree itself. Gradients through it are dropped where they are not finite."""
    return tree


_finite_gradient.def_fwd(lambda _, tree: (tree, None))
_finite_gradient.def_bwd(
    lambda _, gradient, *__: jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), gradient)
)


@jax.jit
def _update(learner: Learner, gradients: tuple[Parameters, ...], rate: Float[Array, ""]) -> Learner:
    # A plasma on the verge of being lost gives huge gradients, which say little about the rest.
    sizes = jnp.stack([jnp.sqrt(sum((m**2).sum() for m in g.values())) for g in gradients])
    most = 2 * learner.gradient_size
    shares = jnp.where(jnp.isfinite(sizes), jnp.minimum(most / (sizes + 1e-30), 1), 0)
    size = jnp.nanmean(sizes * shares)
    size = jnp.where(jnp.isfinite(most), 0.9 * learner.gradient_size + 0.1 * size, size)
    size = jnp.where(size > 0, size, learner.gradient_size)  # If no gradient was finite.
    parameters, optimiser = {}, {}
    for name, matrix in learner.parameters.items():
        parts = [
            share * jnp.nan_to_num(g[name]) for share, g in zip(shares, gradients, strict=True)
        ]
        optimiser[name], ascent = learner.optimiser[name].update(
            sum(parts) / (size + 1e-30), every=5, inertia=0.8, memory=0.97
        )
        parameters[name] = matrix - rate * jnp.minimum(optimiser[name].count / _WARM_UP, 1) * ascent
    return Learner(parameters, optimiser, size)
