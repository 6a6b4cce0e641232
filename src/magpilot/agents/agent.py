"""What the training loop needs of an agent."""

import abc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from magpilot.control.controller import Controller
from magpilot.control.integrals import INTEGRALS
from magpilot.core.settings import Settings, Table, one_of
from magpilot.tasks.catalogue import AnyScenario

Widths = Annotated[list[Annotated[int, Field(ge=1, le=2048)]], Field(min_length=1, max_length=8)]
Integral = Annotated[str, one_of("integral effect", [*INTEGRALS, "none"])]


@dataclass(frozen=True)
class Round:
    """What one call of `learn` did."""

    steps: int  # of the task
    metrics: dict[str, float]  # the same names each time; NaN where there is no value


@dataclass(frozen=True)
class Expert:
    """A trained controller, and the task that it was trained for."""

    scenario: AnyScenario
    controller: Controller


# From a run's folder, and the key that names it. Its signals are those of the task in hand.
OpenExpert = Callable[[str, str], Expert]


class Agent(abc.ABC):
    """All that changes is in the state, a pytree of arrays, so storing that is enough to resume."""

    summary: ClassVar[str]
    settings_type: ClassVar[type[Settings]]
    controller_type: ClassVar[type[Controller] | None]  # None for the task's neural one
    default_minutes: ClassVar[float]
    can_spread: ClassVar[bool] = False

    @classmethod
    def objection(cls, scenario: AnyScenario) -> str | None:
        """Why it cannot do this task, and what can, in words that follow its name."""
        return None

    @classmethod
    def defaults(cls, scenario: AnyScenario, name: str) -> Table:
        """The settings that suit this task."""
        return {}

    @classmethod
    def default_budget(cls, scenario: AnyScenario, settings: Any) -> Table:
        return {"minutes": cls.default_minutes}

    @classmethod
    def for_budget(cls, settings: Any, minutes: float | None, steps: int | None) -> Any:
        """The settings of a new run whose user chose this budget."""
        return settings

    @abc.abstractmethod
    def __init__(self, scenario: Any, settings: Any, open_expert: OpenExpert) -> None:
        """Whatever cannot work is refused here."""

    def inherit(self, earlier: Controller) -> str | None:
        """Start from this controller, or else say why it cannot, in words that follow its name."""
        return "cannot start from another run. Only gradient and pid can."

    def spread(self, actors: int) -> None:
        """Collect with this many actors on Ray. It is asked only if it `can_spread`."""
        raise NotImplementedError

    def check_start(self) -> None:  # noqa: B027
        """Refuse any fault in the files that only the first round reads."""

    def keep_in(self, folder: Path) -> None:  # noqa: B027
        """The run's folder, for anything that cannot wait for a checkpoint."""

    @abc.abstractmethod
    def start(self, seed: int) -> Any: ...

    @abc.abstractmethod
    def prepare(self, state: Any) -> None:
        """Compile what `learn` needs. This is off the clock, and must teach nothing."""

    @abc.abstractmethod
    def learn(self, state: Any, progress: float) -> tuple[Any, Round]:
        """`progress` goes from 0 to 1 over the training. The given state stays valid."""

    @abc.abstractmethod
    def controller(self, state: Any) -> Controller: ...

    def close(self) -> None:  # noqa: B027
        """Let go of any environments."""
