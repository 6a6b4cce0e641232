"""Finding a machine by name or path, and reading it from our TOML or from IMAS."""

import functools
import json
from importlib import resources
from pathlib import Path

import tomlkit

from magpilot.core.errors import InputError, some
from magpilot.core.files import user_path
from magpilot.core.settings import Table, read_toml, validate
from magpilot.formats.additions import with_additions
from magpilot.formats.imas import imas_machine
from magpilot.formats.imas_files import is_imas
from magpilot.formats.imports import wall_outline
from magpilot.machine.description import Machine

_BUILT_IN = Path(str(resources.files("magpilot.machine")))
_MAX_BASES = 20


def built_in_machines() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def machine_path(name: str, named_in: Path | None = None, field: str = "machine") -> Path:
    """A built-in machine's file, or a path relative to the file that names it."""
    if name.lower() in built_in_machines():
        return _BUILT_IN / f"{name.lower()}.toml"
    path = user_path(name, named_in)
    if not path.is_file():
        raise InputError(
            named_in,
            field,
            f"there is no file {path}. Give the path of a machine file, or one of: "
            f"{', '.join(built_in_machines())}.",
        )
    return path


def is_machine(name: str, bases_left: int = _MAX_BASES) -> bool:
    """Rather than a task."""
    path = user_path(name)
    if name.lower() in built_in_machines() or is_imas(path):
        return True
    if path.suffix.lower() != ".toml" or not (path.is_file() and bases_left):
        return False
    table = read_toml(path)
    base = str(table.get("base", ""))
    base = base if base.lower() in built_in_machines() else str(user_path(base, path))
    return "wall" in table or "coils" in table or is_machine(base, bases_left - 1)


def load_machine(name: str | Path, named_in: Path | None = None) -> Machine:
    path = machine_path(str(name), named_in)
    table = _table(path, _MAX_BASES)
    if is_imas(path) or "base" in read_toml(path):
        table = _complete(table, path)
    return _validated(json.dumps(table, default=str), path)


def machine_toml(name: str) -> bytes:
    """To stand alone. It is the file itself if that does, so that its comments are kept."""
    path = machine_path(name)
    if not is_imas(path) and _table(path, _MAX_BASES) == read_toml(path):
        return path.read_bytes()
    table = load_machine(path).model_dump(mode="json", exclude_defaults=True)
    return tomlkit.dumps({"format": Machine.newest_format} | table).encode()


def lacks_for_a_task(machine: Table) -> list[str]:
    coils, supplies = machine["coils"], machine["supplies"]
    driven = {str(name).lower() for supply in supplies for name in supply.get("coils", {})}
    own = [coil for coil in coils if str(coil.get("name")).lower() not in driven]
    has_sensors = machine["probes"] or machine["flux_loops"]
    return [
        *_lacking("current_limits", "coils", coils),
        *_lacking("voltage_limit", "coils", own),
        *_lacking("voltage_limit", "supplies", supplies),
        *([] if has_sensors else ["sensors"]),
    ]


@functools.lru_cache(maxsize=8)
def _validated(text: str, path: Path) -> Machine:
    return validate(Machine, json.loads(text), path)


def _table(path: Path, bases_left: int) -> Table:
    if is_imas(path):
        return imas_machine(path)
    table = read_toml(path)
    if isinstance(wall := table.get("wall"), dict) and "from" in wall:
        table["wall"] = wall_outline(wall, path)
    if (base := table.pop("base", None)) is None:
        return table
    if not bases_left:
        raise InputError(path, "base", "leads round in a circle. Base it on another file.")
    under = machine_path(str(base), path, "base")
    inherited = _table(under, bases_left - 1)
    if not is_imas(under) and "base" not in read_toml(under):
        inherited = validate(Machine, inherited, under).model_dump(exclude_none=True)
    return with_additions(inherited, table, path)


def _complete(machine: Table, path: Path) -> Table:
    """Everything that is missing is named at once."""
    coils = [
        coil | {"turns": all(w.get("turns") is not None for w in coil.get("windings", [])) or None}
        for coil in machine["coils"]
    ]
    missing = [
        *([] if machine.get("wall") else ["a wall"]),
        *([] if coils else ["coils"]),
        *_lacking("resistance", "coils", coils),
        *_lacking("turns", "coils", coils),
        *_lacking("resistivity", "passives", machine["passives"]),
    ]
    if missing:
        problem = f"lacks {'; '.join(missing)}. "
        if later := lacks_for_a_task(machine):
            problem += f"To train, it also needs {'; '.join(later)}. "
        where = f'a TOML file that begins base = "{path.name}"' if is_imas(path) else "this file"
        raise InputError(path, "", f"{problem}Add them in {where}: see docs/machine-file.md.")
    for winding in (winding for coil in coils for winding in coil.get("windings", [])):
        winding.pop("part", None)
    return machine


def _lacking(key: str, kind: str, parts: list[Table]) -> list[str]:
    names = dict.fromkeys(str(part.get("name")) for part in parts if part.get(key) is None)
    return [f"{key} for {kind} {some([*names])}"] if names else []
