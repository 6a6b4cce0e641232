"""Run a case."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from magpilot.cases import in_time, static
from magpilot.cases.problem import Problem
from magpilot.cases.settings import Case
from magpilot.cases.solution import Solution
from magpilot.core.progress import Progress
from magpilot.core.settings import Settings, lower_keys, read_toml, validate
from magpilot.formats.imports import with_imports, with_signals
from magpilot.formats.machines import load_machine
from magpilot.machine.description import Machine
from magpilot.machine.grade import REFERENCE, Grade
from magpilot.plasma.requests import with_current

_MODES = {
    "direct": static.direct,
    "inverse": static.inverse,
    "reconstruction": static.reconstruction,
    "evolution": in_time.evolution,
    "inverse-evolution": in_time.inverse_evolution,
}


class _Head(Settings):
    machine: str


def solve(case: str | Path | Mapping[str, Any], *, progress: Progress | None = None) -> Solution:
    """Solve a case at reference grade. Give a TOML file, or the same tables in a dictionary.

    Raises `InputError` for a bad case, and `ConvergenceError` if there is no answer.
    """
    return solve_at(REFERENCE, case, progress)


def solve_at(
    grade: Grade, case: str | Path | Mapping[str, Any], progress: Progress | None = None
) -> Solution:
    path = None if isinstance(case, Mapping) else Path(case)
    source = path or "case"
    table = read_toml(path) if path else lower_keys(case, source)
    name = validate(_Head, {key: table[key] for key in table.keys() & {"machine"}}, source).machine
    machine = load_machine(name, path)
    table = with_signals(with_imports(table, path, source), machine, path)
    settings = validate(Case, with_current(table, source), source)
    with grade.precision():
        problem = Problem(source, settings, machine, grade, progress or Progress())
        solution = _MODES[settings.mode](problem)
    for remark in settings.without_effect() + _beyond_the_iron(machine, solution):
        problem.progress.warn(f"{source}: {remark}")
    return solution


def _beyond_the_iron(machine: Machine, solution: Solution) -> list[str]:
    if machine.iron is None:
        return []
    currents = np.array([[*piece.coil_currents.values()] for piece in solution.slices])
    is_beyond = np.abs(currents - np.clip(currents, *machine.current_limits)) > 1e-3 * np.abs(
        currents
    )
    names = [f"coil {name}" for name in np.extract(is_beyond.any(axis=0), machine.coil_names)]
    if max(abs(s.plasma_current) for s in solution.slices) > (
        machine.iron.plasma_current or np.inf
    ):
        names.append("the plasma")
    remedy = "Widen the machine's current_limits or iron.plasma_current."
    return [
        f"the iron's model is not fitted for this current in {name}. {remedy}" for name in names
    ]
