"""Steering by the response matrix: by its inverse, or by fuzzy rules."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from magpilot.agents.stepwise.learner import Learner, numbers_of
from magpilot.agents.stepwise.memory import Memory
from magpilot.agents.stepwise.settings import FuzzySettings, SvdSettings
from magpilot.control.fuzzy import FuzzyController
from magpilot.control.plain import ModalController
from magpilot.core.errors import InputError
from magpilot.tasks.plain.scenario import PlainScenario
from magpilot.tasks.task import Key

Response = Float[np.ndarray, "action input"]  # scaled, as a controller meets it


class _Fixed(Learner):
    """Its controller is whole from the start."""

    action_kind: ClassVar[str] = "box"

    def start(self, random: np.random.Generator) -> dict[str, Any]:
        return {"policy": self.blank.parameters}

    def update(self, weights: Any, memory: Memory, key: Key) -> tuple[Any, Array]:
        return weights, jnp.zeros(())


class SvdLearner(_Fixed):
    is_learned: bool = eqx.field(static=True)

    @classmethod
    def of(cls, scenario: PlainScenario, settings: SvdSettings) -> Self:
        is_learned = settings.response == "learned"
        response = np.zeros(scenario.scales.sizes).T
        if not is_learned:
            response = _known(scenario, "agent.response", 'Set it to "learned".')
        modes = _modes(response, settings.cutoff, settings.gain)
        blank = ModalController.scaled_as(scenario.scales, parameters=modes)
        return cls(blank, numbers_of(settings) if is_learned else {}, is_learned)

    def update(self, weights: Any, memory: Memory, key: Key) -> tuple[Any, Array]:
        if not self.is_learned:
            return super().update(weights, memory, key)
        rows, numbers = memory.rows, self.numbers
        # On the host, in float64.
        policy, loss = jax.pure_callback(
            _fitted,
            (weights["policy"], numbers["gain"]),
            rows.actions,
            rows.next_inputs - rows.inputs,
            memory.total,
            numbers["cutoff"],
            numbers["gain"],
            vmap_method="sequential",
        )
        return {"policy": policy}, loss


class FuzzyLearner(_Fixed):
    @classmethod
    def of(cls, scenario: PlainScenario, settings: FuzzySettings) -> Self:
        response = _known(scenario, "agent", "Use svd.")
        if scenario.line.is_ring:  # type: ignore[attr-defined]
            problem = "fuzzy goes along a line, monitor by monitor. For a ring, use svd."
            raise InputError(scenario.source, "agent", problem)
        # Each has the monitors up to the next corrector, and at least the first one after it.
        firsts, monitors = (response != 0).argmax(axis=1)[:, None], np.arange(response.shape[1])
        ends = np.maximum(np.vstack([firsts[1:], [len(monitors)]]), firsts + 1)
        paired = response * (monitors < ends)
        parameters = {
            "readers": paired / (paired * response).sum(axis=1, keepdims=True),
            "responses": response,
            "peaks": np.linspace(-1, 1, settings.sets)[None],
        }
        parameters |= {"shots": np.full((1, 1), settings.shots)} if settings.shots else {}
        return cls(FuzzyController.scaled_as(scenario.scales, parameters=parameters), {})


def _known(scenario: PlainScenario, field: str, remedy: str) -> Response:
    if scenario.response is None:
        raise InputError(scenario.source, field, f"this task's response is not known. {remedy}")
    scales = jax.device_get(scenario.scales)
    return scenario.response.T * scales.gains * scales.high[:, None]


def _modes(response: Response, cutoff: Any, gain: Any) -> dict[str, np.ndarray]:
    actions, strengths, orbits = np.linalg.svd(response, full_matrices=False)
    is_kept = strengths > float(cutoff) * strengths[0]
    remedies = -float(gain) * actions * is_kept / np.where(is_kept, strengths, 1)
    return {"orbits": (orbits.T * is_kept).astype("f"), "remedies": remedies.T.astype("f")}


def _fitted(actions: Any, changes: Any, count: Any, cutoff: Any, gain: Any) -> Any:
    actions, changes = (np.asarray(rows, float)[: int(count)] for rows in (actions, changes))
    response = np.linalg.lstsq(actions, changes, rcond=1e-4)[0]
    loss = np.mean((actions @ response - changes) ** 2) / 2
    return _modes(response, cutoff, gain), np.float32(loss)
