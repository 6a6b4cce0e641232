"""An equilibrium, from and to whichever format a file's name shows."""

from pathlib import Path

import numpy as np

from magpilot.core.errors import InputError
from magpilot.core.files import write_text
from magpilot.formats import cocos
from magpilot.formats.equilibria import StoredEquilibrium
from magpilot.formats.geqdsk import USUAL_COCOS, geqdsk_text, read_geqdsk
from magpilot.formats.imas_equilibrium import equilibrium_tables, read_imas_equilibrium
from magpilot.formats.imas_files import VERSIONS, is_imas, write_imas

GEQDSK_SUFFIXES = ".geqdsk", ".eqdsk", ".gfile"


@np.errstate(all="ignore")  # Whatever is not finite is refused with a message.
def read_equilibrium(
    path: Path, number: int | None = None, time: float | None = None
) -> StoredEquilibrium:
    """In our convention, and in force balance. `number` is the file's COCOS, if it is known."""
    if number is not None:
        cocos.factors(number)
    found, label = (read_imas_equilibrium(path, time), None) if is_imas(path) else read_geqdsk(path)
    return found.checked(path, number or label, number is None)


def written_cocos(path: Path, number: int | None) -> int:
    if number is None:
        return cocos.OURS if is_imas(path) else USUAL_COCOS
    if is_imas(path) and number not in VERSIONS:
        raise InputError(path, "cocos", "is 11 for IMAS dictionary 3, or 17 for dictionary 4.")
    cocos.factors(number)
    return number


def write_equilibria(path: Path, equilibria: list[StoredEquilibrium], number: int | None) -> None:
    """G-EQDSK has room for one, which is the last."""
    number = written_cocos(path, number)
    if is_imas(path):
        write_imas(path, equilibrium_tables(equilibria, number), VERSIONS[number])
    else:
        write_text(path, geqdsk_text(equilibria[-1], number))
