"""Writing a task out for editing: a task that exists, or a first one for a machine."""

import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from magpilot.core.errors import InputError
from magpilot.core.files import user_path, write_text
from magpilot.core.progress import Progress
from magpilot.core.settings import Table, merge
from magpilot.formats.imports import with_imports
from magpilot.formats.machines import built_in_machines, is_machine, load_machine
from magpilot.formats.sheet import is_sheet
from magpilot.tasks.catalogue import load_scenario, scenario_of
from magpilot.tasks.overrides import plain
from magpilot.tasks.tokamak.scenario import Scenario, check_for_a_task
from magpilot.tasks.tokamak.starter import assumed_request, derived_settings


def new(
    task: str | Path,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    start_from: str | Path | None = None,
    progress: Progress | None = None,
) -> None:
    """Write a task out, whole and commented. A solved path is written as its snapshots.

    `task` may be a machine, and `start_from` then a file with the plasma for it to hold.
    """
    path, progress = user_path(out), progress or Progress()
    if path.exists():
        raise InputError(out, "", "already exists. Choose another --out.")
    if is_machine(str(task)):
        text = _first_task(str(task), path, plain(overrides), start_from, progress)
    elif start_from:
        raise InputError(task, "--from", "goes with a machine. Give a machine, or leave it out.")
    else:
        text = load_scenario(task, overrides).with_path(progress).text()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text)


def _first_task(
    name: str, out: Path, overrides: dict[str, Any], file: str | Path | None, progress: Progress
) -> str:
    is_built_in, machine = name.lower() in built_in_machines(), load_machine(name)
    check_for_a_task(machine, name)
    assumed = ["the sensors' noise and delay", "the plasma's resistivity"]
    if file and not is_sheet(user_path(file)):
        origin = {"from": str(file)}
        request: Table = {"plasma": origin, "snapshots": [{"time": 0.0} | origin]}
    else:
        request = assumed_request(name, machine, progress)
        assumed += ["its profile", "its current", "the toroidal field"] + ["its shape"] * (not file)
        if file:
            request["snapshots"] = [
                {"time": 0.0, "current": request["snapshots"][0]["current"], "from": str(file)}
            ]
    request = with_imports(request, None, name) | {"machine": name, "duration": 0.1}
    given = scenario_of(request, overrides, name)
    assert isinstance(given, Scenario)
    derived, growth = derived_settings(given, progress)
    scenario: Any = scenario_of(merge(request, derived), overrides, name).with_path(progress)
    assumed += ["that the supplies have no delay"] * (not machine.delays.any())
    step = 1e3 * scenario.settings.time_step
    remarks = [
        f"The growth rate is {growth:.3g} /s, and the step is {step:g} ms.",
        f"Assumed, unless you set them: {'; '.join(assumed)}. Replace those that you know.",
    ]
    for remark in remarks:
        progress.note(remark)
    near = name if is_built_in else os.path.relpath(user_path(name).resolve(), out.resolve().parent)
    lines = (line for remark in remarks for line in textwrap.wrap(remark, 98))
    return "".join(f"# {line}\n" for line in lines) + scenario.with_settings(machine=near).text()
