"""Finding a machine by name or path, and reading it from our TOML or from IMAS JSON."""

import functools
import hashlib
from importlib import resources
from pathlib import Path

import tomlkit

from magpilot.core.errors import InputError
from magpilot.core.files import user_path
from magpilot.core.settings import read_toml, validate
from magpilot.formats.imas import imas_machine
from magpilot.machine.description import Machine

_BUILT_IN = Path(str(resources.files("magpilot.machine")))


def built_in_machines() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def machine_path(name: str, named_in: Path | None = None) -> Path:
    """A built-in machine's file, or a path relative to the file that names it."""
    if name.lower() in built_in_machines():
        return _BUILT_IN / f"{name.lower()}.toml"
    path = (named_in.parent if named_in else Path()) / user_path(name)
    if not path.is_file():
        raise InputError(
            named_in,
            "machine",
            f"there is no file {path}. Give the path of a machine file, or one of: "
            f"{', '.join(built_in_machines())}.",
        )
    return path


def load_machine(name: str | Path, named_in: Path | None = None) -> Machine:
    path = machine_path(str(name), named_in)
    with path.open("rb") as file:
        return _read(path, hashlib.file_digest(file, "sha256").digest())


def machine_toml(name: str) -> bytes:
    """The file itself if it is ours, so that its comments are kept."""
    path = machine_path(name)
    if not _is_imas(path):
        return path.read_bytes()
    return tomlkit.dumps(load_machine(path).model_dump(mode="json", exclude_none=True)).encode()


@functools.lru_cache(maxsize=8)
def _read(path: Path, _digest: bytes) -> Machine:
    return validate(Machine, imas_machine(path) if _is_imas(path) else read_toml(path), path)


def _is_imas(path: Path) -> bool:
    return path.suffix.lower() == ".json"
