"""Reinforcement-learning controllers for the magnets of big physics machines."""

import importlib
from typing import TYPE_CHECKING, Any

from magpilot.core.errors import ConvergenceError, InputError, MagpilotError
from magpilot.core.progress import Progress

if TYPE_CHECKING:
    from magpilot.assessment.evaluation import evaluate
    from magpilot.assessment.report import report
    from magpilot.cases.solve import solve
    from magpilot.runs.run import load
    from magpilot.tasks.catalogue import list_tasks, new
    from magpilot.training.train import train

# Imported on first use, so that each job waits only for the libraries that it needs.
_HOMES = {
    "evaluate": "assessment.evaluation",
    "list_tasks": "tasks.catalogue",
    "load": "runs.run",
    "new": "tasks.catalogue",
    "report": "assessment.report",
    "solve": "cases.solve",
    "train": "training.train",
}
__all__ = [
    "ConvergenceError",
    "InputError",
    "MagpilotError",
    "Progress",
    "evaluate",
    "list_tasks",
    "load",
    "new",
    "report",
    "solve",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'magpilot' has no attribute '{name}'")
    return getattr(importlib.import_module(f"magpilot.{_HOMES[name]}"), name)
