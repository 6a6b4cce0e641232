"""The `distil` agent: one small policy that copies one or several experts.

The student drives more and more, and the experts say what they would have done in the states
that it reaches (DAgger: Ross et al., arXiv:1011.0686).
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from pydantic import Field

from magpilot.agents import acting
from magpilot.agents.agent import Agent, Integral, OpenExpert, Round, Widths
from magpilot.agents.replay import Replay, Row, check_fits, replay_bytes
from magpilot.agents.soap import Soap
from magpilot.control.controller import Controller, Parameters
from magpilot.control.network import network, new_column
from magpilot.core import trees
from magpilot.core.errors import TrainingError
from magpilot.core.settings import NonNegative, Positive, Settings
from magpilot.tasks.catalogue import AnyScenario
from magpilot.tasks.environment import ANYWHERE, Environment, Stretch
from magpilot.tasks.scaled import View
from magpilot.tasks.task import training_key

_STEPS, _UPDATES, _BATCH = 16, 32, 256  # in a round
_HANDED_OVER = 0.1  # the share of the training after which the student drives alone
_DISTINCT_STARTS = 256


class DistilSettings(Settings):
    experts: Annotated[list[str], Field(min_length=1, max_length=32)]  # runs
    hidden: Widths = Field([64, 64])
    integral: Integral = "integral"
    actors: Annotated[int, Field(ge=1, le=1024)] = 16  # for each expert
    replay: Annotated[int, Field(ge=10_000, le=10**10)] = 200_000
    deviation: NonNegative = 0.03  # of the noise on the actions
    learning_rate: Annotated[Positive, Field(le=1)] = 3e-3


class DistilState(eqx.Module):
    student: Parameters
    optimiser: dict[str, Soap]
    replay: Replay
    episodes: list[Any]  # a snapshot for each expert
    seed: Int[np.ndarray, ""]
    rounds: Int[np.ndarray, ""]


class DistilAgent(Agent):
    summary: ClassVar[str] = "One small network that copies the controllers of other runs."
    settings_type: ClassVar[type[Settings]] = DistilSettings
    controller_type: ClassVar[type[Controller] | None] = None
    default_minutes: ClassVar[float] = 2.0

    def __init__(
        self, scenario: AnyScenario, settings: DistilSettings, open_expert: OpenExpert
    ) -> None:
        self._settings = settings
        self._experts = [open_expert(run, "agent.experts") for run in settings.experts]
        self._blank: Any = scenario.blank_controller(settings.integral)
        self._sizes = (*self._blank.sizes, self._blank.sizes[1])
        self._places = settings.actors * len(self._experts)
        rows = settings.replay + 3 * _STEPS * self._places
        check_fits(replay_bytes(rows, self._sizes), scenario.source, "agent.replay", "Lower it.")
        self._environments: list[Environment] = []

    def start(self, seed: int) -> DistilState:
        settings, (inputs, actions, _) = self._settings, self._sizes
        student = new_column(np.random.default_rng(seed), [inputs, *settings.hidden, actions])
        self._environments = [
            expert.scenario.environment(
                self._blank,
                settings.actors,
                jax.random.fold_in(training_key(seed), index),
                teacher=expert.controller,
                stretch=lambda _: Stretch(ANYWHERE),
                distinct=_DISTINCT_STARTS,
            )
            for index, expert in enumerate(self._experts)
        ]
        for environment in self._environments:
            environment.reset()
        rows = max(settings.replay // self._places, _STEPS)
        return DistilState(
            student=student,
            optimiser={name: Soap.start(matrix) for name, matrix in student.items()},
            replay=Replay.empty(self._places, rows, 2 * _STEPS, self._sizes),
            episodes=[environment.snapshot() for environment in self._environments],
            seed=np.asarray(seed),
            rounds=np.asarray(0),
        )

    def controller(self, state: DistilState) -> Controller:
        return self._blank.having(state.student)

    def prepare(self, state: DistilState) -> None:
        for environment in self._environments:
            environment.prepare()
        self._fitted(state, np.zeros((_UPDATES, _BATCH), int), 0.0)

    def learn(self, state: DistilState, progress: float) -> tuple[DistilState, Round]:
        settings, seeds = self._settings, [int(state.seed), int(state.rounds)]
        theirs = max(1 - progress / _HANDED_OVER, 0)

        def collect(index: int) -> Any:
            random = np.random.default_rng([*seeds, 1 + index])

            def act(view: View) -> Any:
                action = theirs * view.advice + (1 - theirs) * _actions(state.student, view.inputs)
                return action + settings.deviation * random.standard_normal(action.shape, "f")

            given = self._environments[index], state.episodes[index]
            return acting.collect(*given, _STEPS, act, lambda view, _: view.advice)

        with ThreadPoolExecutor(2) as threads:
            episodes, batches, collected = zip(
                *threads.map(collect, range(len(self._experts))), strict=True
            )
        replay = state.replay.added(
            [
                (index * settings.actors + places, rows)
                for index, batch in enumerate(batches)
                for places, rows in batch
            ]
        )
        state = eqx.tree_at(lambda s: s.replay, state, replay)
        rows = replay.draw(np.random.default_rng([*seeds, 0]), (_UPDATES, _BATCH), 1, 1)[..., 0]
        student, optimiser, loss = self._fitted(state, rows, progress)
        if not trees.is_finite([loss, student]):
            raise TrainingError("the loss or a weight is not finite")
        metrics = {"loss": float(loss)} | acting.mean_of([*collected])
        state = DistilState(student, optimiser, replay, [*episodes], state.seed, state.rounds + 1)
        return state, Round(_STEPS * self._places, metrics)

    def close(self) -> None:
        for environment in self._environments:
            environment.close()

    def _fitted(
        self, state: DistilState, rows: Int[np.ndarray, "update state"], used: float
    ) -> Any:
        inputs, advice, kinds = (
            state.replay.column(n, rows) for n in ("inputs", "labels", "kinds")
        )
        rate = np.float32(self._settings.learning_rate * max(1 - used, 0.02))
        return _fit(state.student, state.optimiser, (inputs, advice, kinds == Row.ACTED), rate)


@jax.jit
def _actions(student: Parameters, inputs: Float[Array, "state input"]) -> Array:
    return jax.vmap(network, (None, 0))(student, inputs.astype("f"))


@jax.jit
def _fit(student: Parameters, optimiser: dict[str, Soap], batches: Any, rate: Array) -> Any:
    def loss(student: Parameters, inputs: Array, advice: Array, counts: Array) -> Array:
        # The experts' advice is clipped. Past the limit, the student's is as good.
        misses = _actions(student, inputs) - advice
        is_past = (jnp.abs(advice) >= 1) & (misses * advice > 0)
        return ((counts[:, None] & ~is_past) * misses**2).mean()

    def once(carry: Any, batch: Any) -> tuple[Any, Array]:
        student, optimiser = map(dict, carry)
        value, gradients = jax.value_and_grad(loss)(student, *batch)
        for name, gradient in gradients.items():
            optimiser[name], ascent = optimiser[name].update(gradient, _UPDATES, 0.9, 0.99)
            student[name] -= rate * ascent
        return (student, optimiser), value

    (student, optimiser), losses = jax.lax.scan(once, (student, optimiser), batches)
    return student, optimiser, losses.mean()
