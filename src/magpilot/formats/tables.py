"""What users keep in CSV files: outlines, waveforms, profiles, readings and response matrices."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from magpilot.core.errors import InputError, some
from magpilot.core.settings import Table
from magpilot.formats.sheet import Columns, Row, Sheet, heading_of, is_number, is_unit, known

_PLACE = known("r", "r coordinate", "rbbbs", "rbdry", "rlim", "major radius", "r0")
_PLACE |= known("z", "z coordinate", "zbbbs", "zbdry", "zlim", "height", "z0")
_TIME = known("time", "t")
_CURRENT = known("current", "ip", "i_p", "plasma current")
_MILLER = known("minor_radius", "a") | known("elongation", "kappa")
_MILLER |= known("triangularity", "delta")
_PROFILE = known("psi_n", "psin", "psi_norm") | known("p_prime", "pprime", "p'")
_PROFILE |= known("ff_prime", "ffprime", "ffprim", "ff'")
_UNITS = {"r": "m", "z": "m", "minor_radius": "m", "time": "s", "current": "A", "power": "W"}
_SUMMARY = {"total", "sum", "mean", "average"}
_LABELS = {"", "bpm", "monitor", "name", "index"}  # headings of a column that numbers the rows
_MONITOR = re.compile("bpm|monitor", re.IGNORECASE)


def read_outline(path: Path) -> list[list[float]]:
    """Columns R and Z, or just two with no header."""
    sheet = Sheet.read(path)
    if found := sheet.table(_PLACE, {"r", "z"}):
        return np.transpose([_column(sheet, *found, key) for key in "rz"]).tolist()
    first = next((n for n, row in enumerate(sheet.rows) if all(map(is_number, row.cells))), 0)
    rows = sheet.data(first)
    if {len(row.cells) for row in rows} != {2} or _has_header(sheet, first):
        raise InputError(path, "", "has no columns named R and Z. Name them so.")
    return [[sheet.number(row, column) for column in (0, 1)] for row in rows]


def read_waveform(path: Path, key: str) -> list[list[float]]:
    """Pairs of a time and that quantity."""
    sheet = Sheet.read(path)
    found = _table(sheet, _TIME | _CURRENT | known("power", "heating", "p"), ["time", key])
    return np.transpose([_column(sheet, *found, name) for name in ("time", key)]).tolist()


def read_voltages(path: Path, supplies: list[str]) -> list[Table]:
    sheet = Sheet.read(path)
    rows, columns = _table(sheet, _TIME | _each(supplies), ["time"])
    times = _column(sheet, rows, columns, "time")
    volts = {key: _column(sheet, rows, columns, key, "V") for key in columns if key != "time"}
    return [
        {"start": time, "values": {key: column[index] for key, column in volts.items()}}
        for index, time in enumerate(times)
    ]


def read_snapshots(path: Path) -> list[Table]:
    """A Miller shape in each row, or a boundary's points in all the rows of one time."""
    sheet = Sheet.read(path)
    names = _TIME | _CURRENT | _PLACE | _MILLER
    (rows, columns), keys = _table(sheet, names, ["time", "r", "z"]), set(names.values())
    for key in columns.keys() - keys:  # A misspelt one would leave a default in its place.
        raise InputError(path, key, f"is not a known column. Use {', '.join(sorted(keys))}.")
    values = {key: _column(sheet, rows, columns, key) for key in columns}
    snapshots: list[Table] = []
    for index, line in enumerate(row.line for row in rows):
        row: Table = {key: column[index] for key, column in values.items()}
        point, head = [row.pop("r"), row.pop("z")], {"time": row.pop("time")}
        head |= {"current": row.pop("current")} if "current" in row else {}
        if row:
            snapshots.append(head | {"miller": row | {"centre": point}})
        elif not snapshots or snapshots[-1]["time"] != head["time"]:
            snapshots.append(head | {"boundary": [point]})
        elif head.get("current") != snapshots[-1].get("current"):
            raise InputError(path, f"line {line}", "has another current for the same time.")
        else:
            snapshots[-1]["boundary"].append(point)
    return snapshots


def read_profile(path: Path) -> Table:
    sheet = Sheet.read(path)
    rows, columns = _table(sheet, _PROFILE, ["psi_n", "p_prime", "ff_prime"])
    for key, unit in (("p_prime", "Pa"), ("ff_prime", "T")):
        if columns[key][1] and not columns[key][1].lower().startswith(unit.lower()):
            raise InputError(path, key, "must be in SI units. Give it in Pa/Wb or T^2 m^2/Wb.")
    keys = set(_PROFILE.values())
    return {key: [sheet.number(row, columns[key][0]) for row in rows] for key in keys}


def read_named(path: Path, units: Mapping[str, str]) -> dict[str, float]:
    """Rows of a name, a value and any unit; or a row of names over one of values.

    `units` has each name's. A value that is left out is NaN.
    """
    sheet, names = Sheet.read(path), _each(units)
    places = [
        (index, column, name)
        for index, row in enumerate(sheet.rows)
        for column, cell in enumerate(row.cells)
        if (name := heading_of(cell, names)[0]) in units
    ]
    if not places:
        raise InputError(path, "", f"has none of the machine's names: {some([*units])}.")
    first, column, name = places[0]
    if places[-1][0] == first and not any(map(is_number, sheet.rows[first].cells)):
        rows, columns = _table(sheet, _TIME | names, [name])
        if len(rows) > 1:
            raise InputError(path, f"line {rows[1].line}", "is a second row of values. Keep one.")
        cells = [(key, rows[0], *pair) for key, pair in columns.items() if key != "time"]
    else:
        cells = _down_the_page(sheet, names, first, column)
    values: dict[str, float] = {}
    for name, row, place, unit in cells:
        if name not in units or name in values:
            fault = "is given twice" if name in values else "is not one of the machine's names"
            raise InputError(path, f"line {row.line}", f"{name[:40]!r} {fault}. Correct it.")
        values[name] = sheet.number(row, place, True) * sheet.factor(unit, units[name], name)
    return values


def _down_the_page(
    sheet: Sheet, names: Mapping[str, str], first: int, column: int
) -> list[tuple[Any, ...]]:
    """Each name in that column, with its row, its value's column and its unit."""
    rows = sheet.rows
    numeric = [n for n in _numeric_columns(rows[first:]) if n != column]
    numeric = [n for n in numeric if n > column] or numeric  # An index comes before the names.
    if len(numeric) != 1:
        raise InputError(sheet.path, "", "needs one column of values beside the names. Keep one.")
    while first and rows[first - 1].cell(column) and is_number(rows[first - 1].cell(numeric[0])):
        first -= 1  # That row has a wrong name, which the caller reports.
    header = rows[first - 1] if _has_header(sheet, first) else Row(0, [])
    shared = heading_of(header.cell(numeric[0]), known("value", "current", "reading"))[1]
    cells, after = [], numeric[0] + 1
    has_units = after != column and header.cell(after).lower() in ("", "unit", "units")
    for row in sheet.data(first):
        name, unit = heading_of(row.cell(column), names)
        cells.append((name, row, numeric[0], row.cell(after) * has_units or unit or shared))
    return cells


def read_response(path: Path) -> tuple[list[str], list[str], np.ndarray]:
    """The monitors, the correctors, and the matrix in m/rad."""
    sheet = Sheet.read(path)
    columns = _numeric_columns(sheet.rows)
    counts = np.array([sum(is_number(row.cell(n)) for n in columns) for row in sheet.rows])
    first = int((counts >= max(len(columns) - 1, 1)).argmax())
    if sheet.rows[first].cells == ["", *map(str, range(len(columns) - 1))]:  # as pandas has them
        first += 1
    above = [row for row in sheet.rows[:first] if all(map(row.cell, columns[1:] or columns))]
    above = [row for row in above if not all(is_unit(cell.strip("()[]")) for cell in row.cells)]
    header, rows = above[-1] if above else None, sheet.data(first)
    rows = [row for row in rows if not _SUMMARY.intersection(map(str.lower, row.cells))]
    width = len((header or sheet.rows[first]).cells)
    if header and columns[0] == 0 and header.cells[0].lower() in _LABELS:
        label, *columns = columns
    else:
        label = next((n for n in range(width) if n not in columns), -1)
    sheet.check_width(rows, width)
    if not (rows and columns):
        raise InputError(path, "", "has no rows of numbers. Give a response matrix.")
    matrix = np.array([[sheet.number(row, n) for n in columns] for row in rows])
    monitors = [row.cell(label) if label >= 0 else f"monitor-{n + 1}" for n, row in enumerate(rows)]
    correctors = [header.cell(c) if header else f"corrector-{n + 1}" for n, c in enumerate(columns)]
    if not all([*monitors, *correctors]):
        raise InputError(path, "", "lacks a name for a row or a column. Add it.")
    notes = " ".join(cell for row in sheet.rows[:first] for cell in row.cells)
    if unit := re.search(r"(\w?)m ?/ ?(\w?)rad", notes, re.IGNORECASE):
        length, angle = (sheet.factor(f"{prefix}m", "m", unit[0]) for prefix in unit.groups())
        matrix *= length / angle
    if all(map(_MONITOR.search, correctors)) and (
        label < 0 or not any(map(_MONITOR.search, monitors))
    ):
        return correctors, [name.replace("monitor-", "corrector-") for name in monitors], matrix.T
    return monitors, correctors, matrix


def _numeric_columns(rows: list[Row]) -> list[int]:
    counts = Counter(n for row in rows for n, cell in enumerate(row.cells) if is_number(cell))
    return sorted(n for n, count in counts.items() if 2 * count >= max(counts.values()))


def _each(names: Iterable[str]) -> dict[str, str]:
    return {key: name for name in names for key in known(name)}


def _has_header(sheet: Sheet, first: int) -> bool:
    """Above that row. A title has one cell, or is a comment."""
    if not first:
        return False
    cells, width = sheet.rows[first - 1].cells, len(sheet.rows[first].cells)
    return sum(map(bool, cells)) >= max(width - 1, 2) and len(cells) <= width


def _table(sheet: Sheet, names: Mapping[str, str], needed: list[str]) -> tuple[list[Row], Columns]:
    if found := sheet.table(names, set(needed)):
        return found
    raise InputError(sheet.path, "", f"has no header with {', '.join(needed)}. Add one.")


def _column(
    sheet: Sheet, rows: list[Row], columns: Columns, key: str, base: str | None = None
) -> list[float]:
    place, unit = columns[key]
    factor = sheet.factor(unit, base or _UNITS.get(key), key)
    return [factor * sheet.number(row, place) for row in rows]
