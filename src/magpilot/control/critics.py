"""Ways to hold Q(s, a), and the controller that takes the action whose Q is greatest."""

import abc
import itertools
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field, TypeAdapter, model_validator

from magpilot.boltzmann import Graph, Sampler
from magpilot.control.controller import Parameters
from magpilot.control.network import Vector, affine, depth, random_layer
from magpilot.control.scaled import ScaledController, key_from
from magpilot.core.errors import InputError
from magpilot.core.settings import Positive, Settings, one_of

MAX_WEIGHTS = 2_000_000
_GREATEST_COUPLING = 2.0  # times beta. It is 1 at the usual beta, as on D-Wave's annealers.
_SIZES = {"chimera": (1, 2), "bipartite": (8, 8), "restricted": (16,)}
_SMALL_SIZES = {"chimera": (1, 1), "bipartite": (4, 4), "restricted": (8,)}


class Critic(Settings):
    """The action is a vector. For a choice, its one positive part is the one taken."""

    @abc.abstractmethod
    def start(
        self, random: np.random.Generator, inputs: int, actions: int, is_choice: bool
    ) -> Parameters: ...

    @abc.abstractmethod
    def value(
        self, parameters: Parameters, inputs: Vector, action: Vector, key: Any
    ) -> Float[Array, ""]: ...

    def values(self, parameters: Parameters, inputs: Vector, choices: int, key: Any) -> Vector:
        """Of each choice. They share their samples, so that less noise is left between them."""
        return jax.vmap(lambda a: self.value(parameters, inputs, a, key))(jnp.eye(choices) - 0.5)

    def bounded(self, parameters: Parameters) -> Parameters:
        return parameters


class _Featured(Critic):
    """Fixed random cosines of the state may join the inputs (Rahimi and Recht, 2007)."""

    features: Annotated[int, Field(ge=0, le=4096)] = 0
    frequency: Positive = 2.0

    def _features(self, random: np.random.Generator, inputs: int) -> Parameters:
        waves = random.normal(0, self.frequency, (inputs, self.features))
        phases = random.uniform(0, 2 * np.pi, (1, self.features))
        return {"features": np.r_[waves, phases]} if self.features else {}  # type: ignore[dict-item]

    def _mapped(self, parameters: Parameters, inputs: Vector) -> Vector:
        if not self.features:
            return inputs
        waves = jnp.cos(affine(jax.lax.stop_gradient(parameters["features"]), inputs))
        return jnp.append(inputs, waves * (8 / self.features) ** 0.5)


class Machine(_Featured, Sampler):
    """Q is an offset plus a scale times the free energy, with the state and the action clamped."""

    kind: Literal["machine"] = Field("machine", repr=False)
    graph: Annotated[str, one_of("graph", _SIZES)] = "chimera"
    size: tuple[Annotated[int, Field(ge=1)], ...] | None = None
    wiring: Annotated[str, one_of("wiring", ["full", "split"])] = "full"
    sign: Annotated[str, one_of("sign", ["concave", "convex"])] = "concave"
    biases: bool = True
    spread: Positive = 0.1

    @model_validator(mode="after")
    def _check_graph(self) -> Self:
        if self.size is not None and len(self.size) != len(usual := _SIZES[self.graph]):
            raise ValueError(f"size: a {self.graph} graph needs one like {list(usual)}.")
        if self.wiring == "split" and self.graph == "restricted":
            raise ValueError("wiring: with no couplings, state and action must meet. Use full.")
        # It is written out, so that a run keeps its size whatever later becomes the default.
        sizes = _SMALL_SIZES if self.is_for_small_graphs else _SIZES
        object.__setattr__(self, "size", self.size or sizes[self.graph])
        try:
            self.check_fits(self.hidden)
        except InputError as error:
            raise ValueError(str(error)) from None
        return self

    @cached_property
    def hidden(self) -> Graph:
        return getattr(Graph, self.graph)(*self.size or ())

    def start(
        self, random: np.random.Generator, inputs: int, actions: int, is_choice: bool
    ) -> Parameters:
        qubits, actions = self.hidden.size, 1 if is_choice and actions == 2 else actions
        shapes = {"state": (inputs + self.features, qubits), "action": (actions, qubits)}
        shapes["couplings"] = 1, len(self.hidden.edges)
        weights: Any = {n: random.normal(0, self.spread, shape) for n, shape in shapes.items()}
        weights |= {"biases": np.zeros((1, qubits)), "level": np.zeros((1, 2))}
        return self.bounded(weights | self._features(random, inputs))

    def value(self, parameters: Parameters, inputs: Vector, action: Vector, key: Any) -> Array:
        graph, (log_scale, offset) = self.hidden, parameters["level"][0]
        if len(action) > len(parameters["action"]):  # Two choices are the two signs of one input.
            action = action[1:] - action[:1]
        of_state = _product(self._mapped(parameters, inputs), parameters["state"])
        of_action = _product(action, parameters["action"])
        is_state_side = np.isin(np.arange(graph.size), graph.state_side)
        is_split = self.wiring == "split"
        fields = jnp.where(is_state_side, of_state, of_action) if is_split else of_state + of_action
        fields += self.biases * parameters["biases"][0]
        energy = self.free_energy(graph, fields, parameters["couplings"][0], key)
        sign = 1 if self.sign == "concave" else -1
        return offset + sign * jnp.exp(log_scale) * (energy - self.resting_energy(graph))

    def bounded(self, parameters: Parameters) -> Parameters:
        most = _GREATEST_COUPLING / self.beta
        return parameters | {"couplings": parameters["couplings"].clip(-most, most)}


class Network(_Featured):
    """Of rectified linear units. For a choice it has an output for each, as DQN does."""

    kind: Literal["network"] = Field("network", repr=False)
    hidden: Annotated[
        tuple[Annotated[int, Field(ge=1, le=2048)], ...], Field(min_length=1, max_length=8)
    ] = (64, 64)
    symmetric: bool = False  # as a machine without biases is: Q(s, a) = Q(-s, -a)

    def start(
        self, random: np.random.Generator, inputs: int, actions: int, is_choice: bool
    ) -> Parameters:
        sizes = [inputs + self.features + actions * (not is_choice), *self.hidden]
        layers = [random_layer(random, *shape) for shape in itertools.pairwise(sizes)]
        last = "choices" if is_choice else "output"
        named = {last: 0.1 * random_layer(random, sizes[-1], actions if is_choice else 1)}
        return named | {str(n): m for n, m in enumerate(layers)} | self._features(random, inputs)

    def value(self, parameters: Parameters, inputs: Vector, action: Vector, key: Any) -> Array:
        signs = (1, -1) if self.symmetric else (1,)
        return jnp.array([self._output(parameters, s * inputs, s * action) for s in signs]).mean()

    def _output(self, parameters: Parameters, inputs: Vector, action: Vector) -> Array:
        is_choice, values = "choices" in parameters, self._mapped(parameters, inputs)
        values = values if is_choice else jnp.append(values, action)
        for index in range(depth(parameters)):
            values = jax.nn.relu(affine(parameters[str(index)], values))
        if is_choice:
            return (affine(parameters["choices"], values) * (action > 0)).sum()
        return affine(parameters["output"], values)[0]


class Lookup(Critic):
    """A table, over equal bins of each input from -1 to 1."""

    kind: Literal["table"] = Field("table", repr=False)
    bins: Annotated[int, Field(ge=2)] = 8

    def start(
        self, random: np.random.Generator, inputs: int, actions: int, is_choice: bool
    ) -> Parameters:
        if inputs * np.log(self.bins) + np.log(actions) > np.log(MAX_WEIGHTS):
            problem = f"{self.bins} for each of {inputs} inputs make over {MAX_WEIGHTS:,} values."
            raise InputError("", "agent.critic.bins", f"{problem} Use fewer, or dqn.")
        # The noise only breaks ties, so that no choice is favoured before learning.
        return {"table": jnp.asarray(random.normal(0, 1e-6, (self.bins**inputs, actions)))}

    def value(self, parameters: Parameters, inputs: Vector, action: Vector, key: Any) -> Array:
        bins = (jnp.ceil((inputs + 1) / 2 * self.bins) - 1).clip(0, self.bins - 1).astype(int)
        row = parameters["table"][(bins * self.bins ** np.arange(len(bins))).sum()]
        return (row * (action > 0)).sum()


class GreedyController(ScaledController):
    critic: str = eqx.field(static=True)  # its settings, in JSON

    def choose(self, inputs: Vector) -> Vector:
        kinds: Any = Annotated[Machine | Network | Lookup, Field(discriminator="kind")]
        critic: Critic = TypeAdapter(kinds).validate_json(self.critic)
        return critic.values(self.parameters, inputs, self.low.size, key_from(inputs))


def _product(values: Vector, matrix: Array) -> Vector:
    return jnp.matmul(values, matrix, precision="highest")
