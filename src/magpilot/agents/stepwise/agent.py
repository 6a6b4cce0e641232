"""The agents that take one interaction in each round of training."""

import functools
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from magpilot.agents.agent import Agent, OpenExpert, Round
from magpilot.agents.stepwise import settings as keys
from magpilot.agents.stepwise.journal import Journal
from magpilot.agents.stepwise.learner import Learner
from magpilot.agents.stepwise.population import Interaction, Population, State
from magpilot.agents.stepwise.response import FuzzyLearner, SvdLearner
from magpilot.agents.stepwise.temporal_difference import ActorCritic, QLearner
from magpilot.control.controller import Controller
from magpilot.control.critics import GreedyController
from magpilot.control.fuzzy import FuzzyController
from magpilot.control.plain import ActorController, ModalController
from magpilot.core import trees
from magpilot.core.cache import cache_compiled_code
from magpilot.core.errors import InputError, TrainingError, unknown
from magpilot.core.interrupts import uninterrupted
from magpilot.core.settings import Table, merge, read_toml
from magpilot.tasks.catalogue import AnyScenario
from magpilot.tasks.plain.scenario import PlainScenario


@functools.cache
def _tuned() -> Table:
    return read_toml(Path(__file__).with_name("tuned.toml"))


def _tuned_for(scenario: Any) -> Table:
    tuned, preset = _tuned(), scenario.settings.agent.get("preset")
    if preset is not None and str(preset).lower() not in tuned:
        raise InputError(scenario.source, "agent.preset", unknown("preset", str(preset), tuned))
    return merge(tuned["any"], tuned.get((preset or scenario.family).lower(), {}))


class StepwiseAgent(Agent):
    learner_type: ClassVar[type[Learner]]

    @classmethod
    def objection(cls, scenario: AnyScenario) -> str | None:
        if not isinstance(scenario, PlainScenario):
            return "is for steering and Gymnasium tasks. Use gradient or mpo."
        if scenario.scales.kind == cls.learner_type.action_kind:
            return None
        if scenario.scales.kind == "box":
            return "needs an action that is a choice. Use hybrid, ddpg or td3."
        return "needs a continuous action. Use ferl, dqn or tabular."

    @classmethod
    def defaults(cls, scenario: AnyScenario, name: str) -> Table:
        return _tuned_for(scenario).get(name, {})

    @classmethod
    def default_budget(cls, scenario: AnyScenario, settings: Any) -> Table:
        is_fixed = cls is FuzzyAgent or getattr(settings, "response", None) == "known"
        return {"steps": 0 if is_fixed else cls.usual_steps(scenario)}

    @staticmethod
    def usual_steps(scenario: AnyScenario) -> int:
        return _tuned_for(scenario)["steps"]

    @classmethod
    def learner(cls, scenario: PlainScenario, settings: Any) -> Learner:
        cache_compiled_code()
        learner = cls.learner_type.of(scenario, settings)
        learner.start(np.random.default_rng(0))  # It refuses a critic that is too large.
        return learner

    def __init__(self, scenario: PlainScenario, settings: Any, open_expert: OpenExpert) -> None:
        self._scenario, self._learner = scenario, self.learner(scenario, settings)
        self._population: Any = None
        self._journal: Journal | None = None

    def keep_in(self, folder: Path) -> None:
        if not (scenario := self._scenario).is_simulated:
            names = scenario.signal_names[0]
            self._journal = Journal(folder / "interactions.csv", scenario.scales, names)

    def start(self, seed: int) -> State:
        self._population = Population(self._scenario, self._learner, [seed])
        return self._population.start()

    def prepare(self, state: State) -> None:
        self._population.prepare(state)

    def learn(self, state: State, progress: float) -> tuple[State, Round]:
        step = self._interaction(state)
        state, losses = self._population.learn(state, step)
        if not trees.is_finite([losses, state.weights["policy"]]):
            raise TrainingError("a loss or a weight is not finite")
        metrics = {"episode": int(step.episodes[0]), "reward": float(step.rewards[0])}
        return state, Round(1, metrics | {"loss": float(losses[0])})

    def controller(self, state: State) -> Controller:
        policy = {name: np.asarray(rows)[0] for name, rows in state.weights["policy"].items()}
        return self._learner.controller(policy)  # type: ignore[arg-type]

    def close(self) -> None:
        for part in filter(None, (self._journal, self._population)):
            part.close()

    def _interaction(self, state: State) -> Interaction:
        """Those that came after the last checkpoint are read back, and not made again."""
        if self._journal is None:
            return self._population.interact(state)
        if step := self._journal.read(int(np.asarray(state.memory.total)[0])):
            return step
        with uninterrupted():
            self._journal.add(step := self._population.interact(state))
        return step


class FerlAgent(StepwiseAgent):
    summary = "Q-learning, where Q is the free energy of a Boltzmann machine."
    settings_type, learner_type, controller_type = keys.FerlSettings, QLearner, GreedyController


class DqnAgent(StepwiseAgent):
    summary = "Q-learning with a neural network."
    settings_type, learner_type, controller_type = keys.DqnSettings, QLearner, GreedyController


class TabularAgent(StepwiseAgent):
    summary = "Q-learning with a table."
    settings_type, learner_type, controller_type = keys.TabularSettings, QLearner, GreedyController


class HybridAgent(StepwiseAgent):
    summary = "A neural actor, whose critic is a Boltzmann machine."
    settings_type, learner_type, controller_type = keys.HybridSettings, ActorCritic, ActorController


class DdpgAgent(StepwiseAgent):
    summary = "A neural actor and a neural critic."
    settings_type, learner_type, controller_type = keys.DdpgSettings, ActorCritic, ActorController


class Td3Agent(StepwiseAgent):
    summary = "DDPG with twin critics."
    settings_type, learner_type, controller_type = keys.Td3Settings, ActorCritic, ActorController


class SvdAgent(StepwiseAgent):
    summary = "Steering by the inverse of the response matrix, known or learned."
    settings_type, learner_type, controller_type = keys.SvdSettings, SvdLearner, ModalController

    @classmethod
    def defaults(cls, scenario: Any, name: str) -> Table:
        response = "learned" if scenario.response is None else "known"
        return super().defaults(scenario, name) | {"response": response}


class FuzzyAgent(StepwiseAgent):
    summary = "Steering by fuzzy rules, in a simulated quantum circuit."
    settings_type, learner_type, controller_type = keys.FuzzySettings, FuzzyLearner, FuzzyController
