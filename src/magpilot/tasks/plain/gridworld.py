"""The grid world of Levit and others (arXiv 1706.00074)."""

from functools import cached_property
from typing import Annotated, ClassVar, Literal

import numpy as np

from magpilot.control.scaled import ScaledController
from magpilot.core.settings import AnyCase
from magpilot.tasks.plain.copies import Batch, Rewards, Statuses
from magpilot.tasks.plain.scenario import Answers, PlainSettings, scales_of
from magpilot.tasks.plain.simulation import MaxSteps, Simulated, State

DISCOUNT = 0.8  # for which the best choices are found
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1), "stay": (0, 0)}
LANDMARKS = {"goal": (0, 0), "wall": (1, 2), "pit": (2, 2)}
_GOAL, _WALL, _PIT = LANDMARKS.values()
CELLS = [cell for cell in np.ndindex(3, 5) if cell != _WALL]
_REWARDS = np.array([{_GOAL: 200.0, _PIT: 0.0}.get(cell, 100.0) for cell in CELLS])  # type: ignore[arg-type]
_REACHED = np.array(
    [
        [
            CELLS.index(to) if (to := (row + down, column + across)) in CELLS else index
            for down, across in MOVES.values()
        ]
        for index, (row, column) in enumerate(CELLS)
    ]
)


class GridSettings(PlainSettings):
    simulator: Annotated[Literal["gridworld"], AnyCase]
    max_steps: MaxSteps = 10


class GridScenario(Simulated):
    default_agent: ClassVar[str] = "ferl"
    subject, family = "the grid world", "gridworld"

    @cached_property
    def scales(self) -> ScaledController:
        choices = np.arange(len(MOVES))
        return scales_of(np.zeros(len(CELLS)), np.ones(len(CELLS)), choices, choices, "choice")

    @property
    def signal_names(self) -> tuple[list[str], list[str]]:
        return [f"in {cell}" for cell in CELLS], [*MOVES]

    @cached_property
    def answers(self) -> Answers:
        values = np.zeros(_REACHED.shape)
        for _ in range(200):
            values = (_REWARDS + DISCOUNT * values.max(axis=1))[_REACHED]
        is_best = np.isclose(values, values.max(axis=1, keepdims=True))
        return Answers("fidelity", np.eye(len(CELLS)), is_best)

    def first_state(self, random: np.random.Generator) -> State:
        return random.integers(len(CELLS), size=1).astype(float)

    def moved(self, states: Batch, actions: np.ndarray) -> tuple[Batch, Rewards, Statuses]:
        reached = _REACHED[states[:, 0].astype(int), actions]
        return reached[:, None], _REWARDS[reached], np.zeros(len(states), int)

    def measured(self, states: Batch) -> Batch:
        return states == np.arange(len(CELLS))
