"""Finding a task by name or path, with its bases and the user's overrides."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from magpilot.core.errors import InputError, unknown
from magpilot.core.files import user_path, write_text
from magpilot.core.progress import Progress
from magpilot.core.settings import Table, read_toml, validate
from magpilot.formats.machines import built_in_machines
from magpilot.tasks.overrides import layered, overridden, plain
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.settings import TokamakSettings
from magpilot.tasks.writing import task_text

_BUILT_IN = Path(str(resources.files("magpilot.tasks") / "built_in"))
_MAX_BASES = 20


def list_tasks() -> dict[str, str]:
    """The built-in tasks, each with a line about it."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for path in sorted(_BUILT_IN.glob("*.toml"))
    }


def load_scenario(task: str | Path, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """`overrides` has dotted keys, as `--set` does. Nothing is solved yet."""
    table, bases = _read(_find(str(task), None), _MAX_BASES)
    table = overridden(table, _located(plain(overrides), Path()))
    # A fault may lie in any of these.
    others = [str(base) for base in bases if base.parent != _BUILT_IN] + ["--set"] * bool(overrides)
    source = f"{task} with {', '.join(others)}" if others else task
    return Scenario.check(validate(TokamakSettings, table, source), source)


def new(
    task: str | Path,
    out: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> None:
    """Write a task out, whole and commented. A solved path is written as its snapshots."""
    path, scenario = user_path(out), load_scenario(task, overrides)
    if path.exists():
        raise InputError(out, "", "already exists. Choose another --out.")
    text = task_text(
        scenario.with_path(progress or Progress()).settings, scenario.machine.coil_names
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text)


def _find(name: str, named_in: Path | None) -> Path:
    if name.lower() in list_tasks():
        return _BUILT_IN / f"{name.lower()}.toml"
    path = (named_in.parent if named_in else Path()) / user_path(name)
    if path.is_file() or path.suffix:
        return path
    raise InputError(named_in, "base" if named_in else "", unknown("task", name, list_tasks()))


def _read(path: Path, bases_left: int) -> tuple[Table, list[Path]]:
    """The whole task, and the files that it is based on."""
    table = _located(read_toml(path), path.parent)
    if (name := table.pop("base", None)) is None:
        return table, []
    if not bases_left:
        raise InputError(path, "base", "leads round in a circle. Base it on a built-in task.")
    base = _find(str(name), path)
    inherited, bases = _read(base, bases_left - 1)
    return layered(inherited, table), [base, *bases]


def _located(table: Table, folder: Path) -> Table:
    """A machine's path is relative to the file that names it, which may be a base."""
    name = table.get("machine")
    if not isinstance(name, str) or name.lower() in built_in_machines():
        return table
    return table | {"machine": str((folder / user_path(name)).absolute())}
