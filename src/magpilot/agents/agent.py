"""What the training loop needs of an agent."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from magpilot.control.controller import Controller
from magpilot.core.settings import Settings
from magpilot.tasks.tokamak.scenario import Scenario


@dataclass(frozen=True)
class Round:
    """What one call of `learn` did."""

    steps: int  # of the task
    metrics: dict[str, float]  # the same names each time; NaN where there is no value


class Agent(Protocol):
    """All that changes is in the state, a pytree of arrays, so storing that is enough to resume."""

    summary: ClassVar[str]
    settings_type: ClassVar[type[Settings]]
    controller_type: ClassVar[type[Controller]]
    default_minutes: ClassVar[float]

    def __init__(self, scenario: Scenario, settings: Any) -> None: ...

    def start(self, seed: int) -> Any: ...

    def learn(self, state: Any, progress: float) -> tuple[Any, Round]:
        """`progress` goes from 0 to 1 over the training."""

    def controller(self, state: Any) -> Controller: ...
