"""From one format to another, as the files' names show."""

from pathlib import Path

from magpilot.core.errors import InputError
from magpilot.core.files import output_path, user_path, write_text
from magpilot.core.progress import Progress
from magpilot.formats import imas_files
from magpilot.formats.equilibrium_files import (
    GEQDSK_SUFFIXES,
    read_equilibrium,
    write_equilibria,
    written_cocos,
)
from magpilot.formats.imas_out import machine_tables
from magpilot.formats.machines import is_machine, load_machine, machine_toml

_PICTURES = ".png", ".pdf", ".svg"
_OF_MACHINE = ".toml", *imas_files.SUFFIXES, *_PICTURES
_OF_EQUILIBRIUM = *GEQDSK_SUFFIXES, *imas_files.SUFFIXES, ".csv", *_PICTURES


def convert(
    file: str | Path,
    out: str | Path,
    *,
    cocos: int | None = None,
    from_cocos: int | None = None,
    at: float | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Path:
    """Write a machine or an equilibrium in another format, or draw it. See docs/files.md."""
    path, suffix, progress = user_path(file), Path(out).suffix.lower(), progress or Progress()
    if imas_files.is_imas(path) and (suffix in _OF_MACHINE) == (suffix in _OF_EQUILIBRIUM):
        has_machine = at is None and "pf_active" in imas_files.names_in(path)
    elif imas_files.is_imas(path):
        has_machine = suffix in _OF_MACHINE
    else:
        has_machine = is_machine(str(file)) or path.suffix.lower() == ".toml"
    target = output_path(out, "--out", _OF_MACHINE if has_machine else _OF_EQUILIBRIUM, overwrite)
    if not has_machine:
        _equilibrium(path, target, cocos, from_cocos, at, progress)
    elif (cocos, from_cocos, at) != (None, None, None):
        raise InputError(file, "", "is a machine. Leave out --cocos, --from-cocos and --at.")
    else:
        _machine(str(file), target, progress)
    return target


def _machine(name: str, out: Path, progress: Progress) -> None:
    machine = load_machine(name)
    if out.suffix.lower() in _PICTURES:
        from magpilot.formats.sections import machine_figure

        machine_figure(machine).savefig(out, dpi=130)
    elif imas_files.is_imas(out):
        imas_files.write_imas(out, machine_tables(machine, name), imas_files.VERSIONS[17])
        progress.note("Left out: name, credit, assumed, element_size and iron.plasma_current.")
    else:
        write_text(out, machine_toml(name).decode("utf-8-sig"))


def _equilibrium(
    path: Path,
    out: Path,
    cocos: int | None,
    given: int | None,
    at: float | None,
    progress: Progress,
) -> None:
    cocos, stored = written_cocos(out, cocos), read_equilibrium(path, given, at)
    way = "anticlockwise" if stored.cocos % 2 else "clockwise"
    progress.note(
        f"Read as COCOS {stored.cocos}, with the toroidal angle taken to run {way} from above. "
        f"Force balance holds to {stored.imbalance():.1%}."
    )
    if out.suffix.lower() in _PICTURES:
        from magpilot.formats.sections import equilibrium_figure

        equilibrium_figure(stored, path.name).savefig(out, dpi=130)
    elif out.suffix.lower() == ".csv":
        write_text(out, "R [m],Z [m]\n" + "".join(f"{r},{z}\n" for r, z in stored.boundary))
    else:
        write_equilibria(out, [stored], cocos)
