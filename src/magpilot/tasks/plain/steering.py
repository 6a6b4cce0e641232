"""Steering a trajectory, or a closed orbit, to the centre of its monitors.

A state is the orbit at the monitors, the correctors' kicks, and the rms that counts as success.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import daqp
import numpy as np
from jaxtyping import Float

from magpilot.control.scaled import ScaledController
from magpilot.core.errors import ConvergenceError, InputError
from magpilot.core.progress import Progress
from magpilot.formats.beamlines import optics_toml
from magpilot.tasks.plain.copies import Batch, Rewards, Statuses
from magpilot.tasks.plain.line import Line, SteeringSettings
from magpilot.tasks.plain.scenario import scales_of
from magpilot.tasks.plain.simulation import Simulated, State, ending

_SHARE_LEFT = 0.1  # of what can be corrected, at a success
_LIMIT_IN_STEPS = 3
_ABORT = 12  # times the typical start
_DRAWS = 10_000
_COARSE = 0.3  # A success above this share of the typical start is coarse steering.


def rms(orbits: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(orbits).mean(axis=-1))


@dataclass(frozen=True)
class SteeringScenario(Simulated):
    settings: SteeringSettings
    line: Line

    default_agent: ClassVar[str] = "hybrid"
    has_goal: ClassVar[bool] = True
    units = "m", "rad to add"

    @classmethod
    def check(cls, settings: SteeringSettings, source: object) -> Self:
        scenario = cls(settings, source, Line.of(settings, source))
        if settings.abort and settings.abort <= scenario.typical_rms:
            problem = f"episodes start near {scenario.typical_rms:.2g} m. Give more than that."
            raise InputError(source, "abort", problem)
        scenario.seeded(0)
        return scenario

    @property
    def subject(self) -> str:
        return self.line.optics.name

    @property
    def family(self) -> str:
        is_coarse = (self.settings.success or 0) > _COARSE * self.typical_rms
        return "steering" if is_coarse else "steering-fine"

    @property
    def noise(self) -> float:  # type: ignore[override]
        return self.settings.noise

    @property
    def response(self) -> Float[np.ndarray, "monitor corrector"]:
        return self.line.response

    @cached_property
    def _rms_of_random_kicks(self) -> float:
        """If each is uniform within one radian."""
        return float(np.sqrt(np.square(self.response).sum(axis=1).mean() / 3))

    @cached_property
    def typical_rms(self) -> float:
        kick = self.settings.starting_kick
        return kick * self._rms_of_random_kicks if kick else self.settings.starting_rms

    @cached_property
    def action_scale(self) -> float:
        """By default, a random action moves the orbit by as much as it starts from."""
        return self.settings.action_scale or self.typical_rms / self._rms_of_random_kicks

    @cached_property
    def corrector_limit(self) -> float:
        usual = np.inf if self.settings.starting_kick else _LIMIT_IN_STEPS * self.action_scale
        return self.settings.corrector_limit or usual

    @cached_property
    def scales(self) -> ScaledController:
        monitors, correctors = self.response.shape
        # The whole orbit has a length of about 1, however many monitors there are.
        gains = np.full(monitors, 1 / (self.typical_rms * monitors**0.5))
        ends = np.full(correctors, self.action_scale)
        return scales_of(np.zeros(monitors), gains, -ends, ends, "box")

    @property
    def signal_names(self) -> tuple[list[str], list[str]]:
        return self.line.names(self.line.monitors), self.line.names(self.line.correctors)

    def planned(self, progress: Progress) -> Self:
        for kind in ("correctors", "monitors"):
            progress.note(f"{kind.title()}: {self.line.families(getattr(self.line, kind))}")
        return self

    def contents(self) -> list[Any]:
        line = self.line
        used = line.response.tolist(), line.misalignment.tolist(), self.signal_names
        return [self.settings.model_dump(exclude={"line"}), used]

    def files(self) -> dict[str, bytes]:
        task = self.with_settings(line="machine.toml").text()
        optics = optics_toml(self.line.optics, self.line.worth_keeping())
        return {"task.toml": task.encode(), "machine.toml": optics.encode()}

    def first_state(self, random: np.random.Generator) -> State:
        settings, kicks = self.settings, np.zeros(self.response.shape[1])
        for _ in range(_DRAWS):
            if settings.starting_kick:
                most = min(settings.starting_kick, self.corrector_limit)
                kicks = random.uniform(-most, most, len(kicks))
                orbit = self.response @ kicks
            else:
                orbit = self.line.misalignment @ random.normal(size=self.line.misalignment.shape[1])
                orbit *= settings.starting_rms / rms(orbit)
            goal = settings.success or self._goal(orbit, kicks)
            if rms(orbit) > goal:
                return np.r_[orbit, kicks, goal]
        problem = f"episodes start within it, near {self.typical_rms:.2g} m. Give less, in metres."
        raise InputError(self.source, "success", problem)

    def moved(self, states: Batch, actions: np.ndarray) -> tuple[Batch, Rewards, Statuses]:
        orbits, kicks, goals = self._parts(states)
        step, limit = self.action_scale, self.corrector_limit
        after = (kicks + actions.clip(-step, step)).clip(-limit, limit)
        orbits = orbits + np.einsum("mc,ec->em", self.response, after - kicks)
        sizes, abort = rms(orbits), self.settings.abort or _ABORT * self.typical_rms
        states = np.concatenate([orbits, after, goals], axis=1)
        return states, -sizes, ending(sizes < goals[:, 0], sizes >= abort)

    def measured(self, states: Batch) -> Batch:
        return self._parts(states)[0]

    def trace(self, states: Batch) -> dict[str, Any]:
        orbits, kicks, goals = self._parts(states)
        return {
            "orbit": (("monitor",), orbits),
            "kicks": (("corrector",), kicks),
            "goal": ((), goals[:, 0]),
        }

    def _parts(self, states: Batch) -> tuple[Batch, Batch, Batch]:
        monitors = len(self.response)
        return states[:, :monitors], states[:, monitors:-1], states[:, -1:]

    @cached_property
    def _least_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """In units of order 1. The ridge picks one answer where correctors are redundant."""
        scaled = self.response * self.action_scale / self.typical_rms
        square = scaled.T @ scaled
        return scaled, square + 1e-10 * square.trace() * np.eye(len(square))

    def _goal(self, orbit: np.ndarray, kicks: np.ndarray) -> float:
        scaled, square = self._least_squares
        limit = min(self.corrector_limit, self.steps * self.action_scale)
        upper, lower = (limit - kicks) / self.action_scale, (-limit - kicks) / self.action_scale
        slopes, no_rows = scaled.T @ orbit / self.typical_rms, np.zeros((0, len(kicks)))
        best, _, flag, _ = daqp.solve(square, slopes, no_rows, upper, lower, iter_limit=100_000)
        if flag < 0:
            problem = "the least orbit that the correctors allow was not found. Set `success`."
            raise ConvergenceError(f"{self.source}: {problem}")
        least = rms(orbit + self.typical_rms * scaled @ best)
        return float(least + _SHARE_LEFT * (rms(orbit) - least))
