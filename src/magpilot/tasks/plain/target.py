"""Steering a beam on to a target with one magnet, in the SPS's North Area.

The figures are those of Schenk and others (arXiv 2209.11044).
"""

from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
import scipy
from pydantic import Field

from magpilot.control.scaled import ScaledController
from magpilot.core.settings import one_of
from magpilot.tasks.plain.copies import Batch, Rewards, Statuses
from magpilot.tasks.plain.scenario import Answers, PlainSettings, scales_of
from magpilot.tasks.plain.simulation import MaxSteps, Simulated, State, ending

RANGE, STEP = 140e-6, 15e-6  # rad
AT_MONITOR, AT_TARGET = 42.9236, 9.1276  # m/rad
SUCCESS = 0.85  # of the greatest intensity
_SIGMA = 0.305814e-3  # m
_LOST = 1.05 * RANGE
_BITS = 8


class TargetSettings(PlainSettings):
    simulator: Annotated[str, one_of("simulator", ["target", "gridworld"])]
    state: Annotated[
        str,
        one_of("state", ["continuous", "binary"]),
        Field(description='the "continuous" reading of the monitor, or 8 "binary" digits of it'),
    ] = "continuous"
    max_steps: MaxSteps = 20


def intensity(kicks: Any) -> Any:
    """The share of the beam that is within three sigma of the target's centre."""
    offsets = AT_TARGET * kicks / _SIGMA
    return scipy.special.ndtr(3 - offsets) - scipy.special.ndtr(-3 - offsets)


class TargetScenario(Simulated):
    default_agent: ClassVar[str] = "ferl"
    has_goal: ClassVar[bool] = True
    subject = "the North Area's target"

    @property
    def family(self) -> str:
        return "target-binary" if self.settings.state == "binary" else "target"

    @cached_property
    def scales(self) -> ScaledController:
        scales = [np.zeros(1), np.full(1, 1 / (AT_MONITOR * RANGE))]
        if self.settings.state == "binary":
            scales = [np.full(_BITS, 0.5), np.full(_BITS, 2)]
        return scales_of(scales[0], scales[1], np.arange(2), np.arange(2), "choice")

    @property
    def signal_names(self) -> tuple[list[str], list[str]]:
        bits = [f"bit {n}" for n in reversed(range(_BITS))]
        return bits if self.settings.state == "binary" else ["monitor"], ["less", "more"]

    @property
    def units(self) -> tuple[str, str]:
        return "0 or 1" if self.settings.state == "binary" else "m", ""

    @cached_property
    def answers(self) -> Answers:
        kicks = np.linspace(-RANGE, RANGE, 561)[:, None]
        unsolved = kicks[~_is_solved(kicks[:, 0])]
        return Answers("optimality", self.measured(unsolved), unsolved * [1, -1] > 0)

    def first_state(self, random: np.random.Generator) -> State:
        return random.uniform(-RANGE, RANGE, 1)

    def moved(self, states: Batch, actions: np.ndarray) -> tuple[Batch, Rewards, Statuses]:
        kicks = states[:, 0] + STEP * (2 * actions - 1)
        status = ending(_is_solved(kicks), np.abs(kicks) > _LOST)
        return kicks[:, None], -100 * (1 - intensity(kicks)), status

    def measured(self, states: Batch) -> Batch:
        if self.settings.state != "binary":
            return AT_MONITOR * states
        levels = np.floor((states / _LOST + 1) * 2 ** (_BITS - 1)).clip(0, 2**_BITS - 1)
        return levels.astype(int) >> np.arange(_BITS)[::-1] & 1

    def trace(self, states: Batch) -> dict[str, Any]:
        return {"kick": ((), states[:, 0])}


def _is_solved(kicks: np.ndarray) -> np.ndarray:
    return intensity(kicks) > SUCCESS * intensity(0.0)
