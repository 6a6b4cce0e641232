"""Any Gymnasium environment, as a task for our agents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import gymnasium as gym
import numpy as np
import tomlkit
from gymnasium import spaces
from pydantic import Field

from magpilot.control.plain import PlainController
from magpilot.core.errors import InputError
from magpilot.core.progress import Progress
from magpilot.core.settings import FileSettings, Table
from magpilot.tasks.environment import Environment
from magpilot.tasks.gym.environment import GymEnvironment
from magpilot.tasks.task import Key

MAX_SIGNALS = 20_000
_UNTIMED_STEPS = 10_000  # of an episode, where the environment has no limit of its own
_UNBOUNDED = 1e6  # Some spaces give the greatest float for no bound.


class GymSettings(FileSettings):
    environment: str
    arguments: dict[str, Any] = Field(default_factory=dict)  # of `gymnasium.make`
    max_steps: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    agent: dict[str, Any] = Field(default_factory=dict)  # The chosen agent checks these.


@dataclass(frozen=True)
class GymScenario:
    settings: GymSettings
    source: object  # what to call the task in a message

    default_agent: ClassVar[str] = "mpo"
    agent_defaults: ClassVar[dict[str, Table]] = {"mpo": {"preset": "gymnasium"}}
    neural_type: ClassVar[type[PlainController]] = PlainController

    def make(self) -> gym.Env:
        settings = self.settings
        try:
            made = gym.make(settings.environment, settings.max_steps, **settings.arguments)
        except (gym.error.Error, ImportError, TypeError) as error:
            problem = f"Gymnasium cannot make it: {error} Check its name and its arguments."
            raise InputError(self.source, "environment", problem) from None
        is_timed = made.spec and made.spec.max_episode_steps
        return made if is_timed else gym.wrappers.TimeLimit(made, _UNTIMED_STEPS)

    @cached_property
    def steps(self) -> int:
        """Of an episode, at most."""
        with self.make() as made:
            spec = made.spec
        return (spec and spec.max_episode_steps) or _UNTIMED_STEPS

    @cached_property
    def _blank(self) -> PlainController:
        with self.make() as made:
            seen, action = made.observation_space, made.action_space
        if not seen.is_np_flattenable or spaces.flatdim(seen) > MAX_SIGNALS:
            problem = f"its observation is not a fixed list of up to {MAX_SIGNALS:,} numbers."
            raise InputError(self.source, "environment", f"{problem} Wrap it so that it is.")
        flat: Any = spaces.flatten_space(seen)
        is_bounded = (np.maximum(-flat.low, flat.high) < _UNBOUNDED) & (flat.high > flat.low)
        low, high = np.where(is_bounded, np.array([flat.low, flat.high], float), [[-1], [1]])
        if isinstance(action, spaces.Discrete) and action.n <= MAX_SIGNALS:
            kind, ends = "choice", 2 * [action.start + np.arange(action.n)]
        elif isinstance(action, spaces.Box) and np.abs([action.low, action.high]).max() < 1e30:
            kind, ends = "box", [action.low, action.high]
        else:
            problem = f"its action is {action}. Wrap it as a Discrete, or as a Box with bounds."
            raise InputError(self.source, "environment", problem)
        scales = {"centres": (low + high) / 2, "gains": 2 / (high - low)}
        return PlainController.build(**scales, low=ends[0], high=ends[1], kind=kind, parameters={})

    def blank_controller(self, integral: str) -> PlainController:
        """With no reference there is no error, and so no integral of it."""
        return self._blank

    def environment(
        self,
        controller: PlainController,
        size: int,
        key: Key,
        teacher: Any = None,
        stage_rewards: Sequence[Any] = (),
        **_: Any,
    ) -> Environment:
        return GymEnvironment([self.make() for _ in range(size)], controller, key, teacher)

    @property
    def signal_names(self) -> tuple[list[str], list[str]]:
        seen, action = map(range, self._blank.sizes)
        return [f"observation {n}" for n in seen], [f"action {n}" for n in action]

    def with_settings(self, **changes: object) -> Self:
        return replace(self, settings=self.settings.model_copy(update=changes))

    def with_path(self, progress: Progress) -> Self:
        return self

    planned = with_path  # There is nothing to solve.

    def contents(self) -> list[Any]:
        return [self.settings.model_dump()]

    def text(self) -> str:
        return tomlkit.dumps(self.settings.model_dump(exclude_none=True))

    def files(self) -> dict[str, bytes]:
        return {"task.toml": self.text().encode()}
