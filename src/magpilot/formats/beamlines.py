"""A beam line's optics, from a MAD-X twiss file, a response matrix or our TOML, and to our TOML."""

import bz2
import gzip
import lzma
import tempfile
import zlib
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from magpilot.beamline.optics import MAX_ELEMENTS, Element, Optics
from magpilot.core.errors import InputError
from magpilot.core.settings import Table, read_toml, validate
from magpilot.formats.sheet import is_sheet
from magpilot.formats.tables import read_response

MAX_TWISS_BYTES = 300_000_000  # unpacked
BUILT_IN = {"awake": Path(str(resources.files("magpilot.beamline"))) / "awake.toml"}
_MAX_RESPONSES = 500_000
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_twiss(path: Path) -> bool:
    """MAD-X has no one suffix for them, but its tables begin with @ or *."""
    if path.suffix.lower() in (".tfs", ".twiss", *_OPENERS):
        return True
    if path.suffix.lower() == ".toml" or not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return any(line.lstrip()[:1] in ("@", "*") for line in file.read(1000).splitlines())


def load_optics(name: str, named_in: object) -> Optics:
    path = BUILT_IN.get(name.lower(), Path(name))
    if not path.is_file():
        problem = f"there is no file {path}. Give a twiss file, or one of: {', '.join(BUILT_IN)}."
        raise InputError(named_in, "line", problem)
    if path.suffix.lower() == ".toml":
        table = read_toml(path)
    else:
        table = _matrix_table(path) if is_sheet(path) and not is_twiss(path) else _twiss_table(path)
    optics = validate(Optics, table, path)
    for plane in range(2):
        beta, phase = optics.twiss(plane)
        advances = np.diff(optics.column("s")) / (2 * np.pi * np.sqrt(beta[1:] * beta[:-1]))
        known = (advances > 0) & np.isfinite(np.diff(phase))
        if known.any() and 5.5 < np.median(np.diff(phase)[known] / advances[known]) < 7.5:
            problem = "is in radians, to judge by beta. Divide it by 2 pi, as MAD-X does."
            raise InputError(path, f"MU{'XY'[plane]}", problem)
    return optics


def optics_toml(optics: Optics, kept: Iterable[int]) -> str:
    head: Table = {"format": optics.format, "name": optics.name, "ring": optics.ring}
    head["tunes"] = [tune or 0.0 for tune in optics.tunes] if any(optics.tunes) else None
    rows = []
    for index in kept:
        given = optics.elements[index].model_dump(exclude_defaults=True)
        cells = (f"{key} = {tomlkit.item(value).as_string()}" for key, value in given.items())
        rows.append(f"    {{ {', '.join(cells)} }},\n")
    text = tomlkit.dumps({key: value for key, value in head.items() if value is not None})
    if optics.matrix:
        text += "matrix = [\n" + "".join(f"    {row},\n" for row in optics.matrix) + "]\n"
    return f"{text}elements = [\n{''.join(rows)}]\n"


def _matrix_table(path: Path) -> Table:
    """It is a line if each corrector reaches only later monitors. `s` counts the monitors."""
    monitors, correctors, matrix = read_response(path)
    if matrix.size > _MAX_RESPONSES:
        raise InputError(path, "", f"has over {_MAX_RESPONSES:,} values. Keep fewer devices.")
    if not np.abs(matrix).max() < 1e5:
        raise InputError(path, "", "has a response of over 100,000 m/rad. Check its units.")
    firsts = np.where(matrix.any(axis=0), (matrix != 0).argmax(axis=0), len(monitors))
    is_ring = bool((np.diff(firsts) < 0).any() or not firsts.any())
    places = np.linspace(0, len(monitors), len(correctors), endpoint=False) if is_ring else firsts
    elements = [{"name": name, "keyword": "monitor", "s": n + 1} for n, name in enumerate(monitors)]
    for name, place in zip(correctors, places.tolist(), strict=True):
        elements.append({"name": name, "keyword": "kicker", "s": place + 0.5})
    return {"name": path.name, "ring": is_ring, "elements": elements, "matrix": matrix.tolist()}


def _twiss_table(path: Path) -> Table:
    frame = _frame(path)
    headers = {key.lower(): value for key, value in frame.headers.items()}
    frame = frame.rename(columns=lambda name: str(name).lower())
    if missing := [name.upper() for name in ("name", "s") if name not in frame]:
        raise InputError(path, missing[0], "there is no such column. Select it in MAD-X's twiss.")
    if len(frame) > MAX_ELEMENTS:
        raise InputError(path, "", f"has over {MAX_ELEMENTS:,} rows. Select fewer in MAD-X.")
    # MAD-X finds these for a periodic solution alone, and writes zero for a line.
    periodic = [headers[key] for key in ("alfa", "gammatr") if key in headers]
    return {
        "name": str(headers.get("sequence") or path.name),
        "ring": any(periodic) if periodic else None,
        "tunes": (headers.get("q1"), headers.get("q2")),
        "elements": frame[[key for key in Element.model_fields if key in frame]].to_dict("records"),
    }


def _frame(path: Path) -> Any:
    import tfs  # It brings pandas, which is slow to import.

    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_TWISS_BYTES + 1)
    except UnicodeDecodeError:
        raise InputError(path, "", "is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(path, "", f"cannot be read: {reason}. Check the file.") from None
    if len(text) > MAX_TWISS_BYTES:
        raise InputError(path, "", f"is over {MAX_TWISS_BYTES:,} bytes. Select fewer columns.")
    if not text.strip():
        raise InputError(path, "", "is empty. Give the file that MAD-X's twiss wrote.")
    with tempfile.TemporaryDirectory() as folder:  # tfs-pandas reads only files, of any size.
        plain = Path(folder) / path.with_suffix(".tfs").name
        plain.write_text(text.replace("\N{NO-BREAK SPACE}", " "), encoding="utf-8")
        try:
            return tfs.read(plain)
        except (tfs.errors.TfsFormatError, ValueError, TypeError) as error:
            reason = str(error).replace(str(plain), "it").strip().rstrip(".")
            problem = f"is not a TFS table: {reason:.200}. Give the file that MAD-X's twiss wrote."
            raise InputError(path, "", problem) from None
