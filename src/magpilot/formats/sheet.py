"""A CSV file as people and spreadsheets save it: its cells, its numbers and its units."""

import csv
import io
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from magpilot.core.errors import InputError
from magpilot.core.settings import read_text

SUFFIXES = ".csv", ".tsv", ".txt", ".dat"

_SEPARATORS = ";", "\t", "|", ",", " "
_SAMPLE = 200  # rows, from which the separator is chosen
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII)
_NUMERIC = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.ASCII)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # a decimal mark, or one of thousands
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # A spreadsheet's error, such as #REF!, is none.
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_PREFIXES = {"": 1, "M": 1e6, "k": 1e3, "c": 1e-2, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6}
_UNITS = "m", "s", "A", "V", "W", "T", "Wb"
_MAY_BE_MEGA = "A", "V", "W"
_SPELT = {"sec": "s", "seconds": "s", "msec": "ms", "metres": "m", "meters": "m"}
_HEADING = re.compile(r"(.+?)\s*(?:\((.*)\)|\[(.*)\]|[ _/]+(?:in )?([^ _/]+))")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


Columns = dict[str, tuple[int, str]]  # the place and the unit of each


def is_sheet(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


@dataclass(frozen=True)
class Sheet:
    """It has no empty rows or columns."""

    path: Path
    rows: list[Row]
    separator: str

    @classmethod
    def read(cls, path: Path) -> Self:
        text = read_text(path)
        try:
            counts = [_numeric_rows(text, mark) for mark in _SEPARATORS]
            separator = _SEPARATORS[int(np.argmax(np.array(counts) > max(counts) / 2))]
            rows = _rows(text, separator, None)
        except csv.Error as error:
            raise InputError(path, "", f"is not a table: {error}. Save it as CSV.") from None
        if not max(counts):
            raise InputError(
                path, "", "has no table of two or more columns. Check that it is whole."
            )
        used = {column for row in rows for column, cell in enumerate(row.cells) if cell}
        rows = [
            Row(n, [c for column, c in enumerate(cells) if column in used]) for n, cells in rows
        ]
        return cls(path, rows, separator)

    def data(self, start: int) -> list[Row]:
        """From that row on, without comments, repeats of what came before, or notes at the end."""
        before = {tuple(row.cells) for row in self.rows[:start]}
        rows = [
            row
            for row in self.rows[start:]
            if tuple(row.cells) not in before and not _COMMENT.match(row.cells[0])
        ]
        while (
            rows and not any(map(is_number, rows[-1].cells)) and sum(map(bool, rows[-1].cells)) < 2
        ):
            rows.pop()
        if not rows:
            raise InputError(self.path, "", "has no rows under its header. Add them.")
        return rows

    def number(self, row: Row, column: int, may_lack: bool = False) -> float:
        text, where = _tidy(row.cell(column)), f"line {row.line}"
        if may_lack and text in _MISSING:
            return np.nan
        if _EITHER.fullmatch(text) and not self._decimal_mark:
            problem = f"'{text}' may have a decimal mark or one of thousands. Save the file with "
            raise InputError(
                self.path, where, f"{problem}commas between cells, and decimal points."
            )
        if self._decimal_mark == ",":
            text = text.translate(str.maketrans(",.", ".,"))
        text = text.replace(",", "") if _GROUPED.fullmatch(text) else text
        if not (_PLAIN.fullmatch(text) and np.isfinite(float(text))):
            found = f"{row.cell(column)[:30]!r} is not a number" if text else "a value is missing"
            raise InputError(self.path, where, f"{found}. Correct or delete that row.")
        return float(text)

    def check_width(self, rows: list[Row], width: int) -> None:
        for row in (row for row in rows if any(row.cells[width:])):
            problem = "has more cells than there are columns. Quote any number that has a comma."
            raise InputError(self.path, f"line {row.line}", problem)

    def factor(self, unit: str, base: str | None, heading: str) -> float:
        """To SI. `base` is the unit that the values must be a multiple of, if they have one."""
        factors = _factors(unit)
        if unit in ("", "-") or (base is None and unit == "1"):
            return 1.0
        if base in factors:
            return factors[base]
        remedy = f"Give {base}, with any of k, M, c, m or u before it" if base else "Leave it out"
        raise InputError(self.path, heading, f"its unit, '{unit}', is not known. {remedy}.")

    def table(self, names: Mapping[str, str], needed: set[str]) -> tuple[list[Row], Columns] | None:
        """The rows under the first header with those columns, and all its columns.

        `names` gives the key for each heading that is known. Any other heading is its own key.
        """
        for index, row in enumerate(self.rows[:_SAMPLE]):
            cells = [cell for cell in row.cells if cell != "#" or self.separator != " "]
            headings = [heading_of(cell.lstrip("# "), names) for cell in _with_units(cells)]
            keys = [name for name, _ in headings]
            if not needed <= set(keys):
                continue
            for key in (key for key in keys if key and keys.count(key) > 1):
                raise InputError(self.path, f"line {row.line}", f"has '{key}' twice. Keep one.")
            units = [unit for _, unit in headings]
            below = [
                cell.strip("#()[] ") for row in self.rows[index + 1 :][:1] for cell in row.cells
            ]
            if has_units := bool(below) and all(map(is_unit, below)):
                units = [
                    new or old for old, new in itertools.zip_longest(units, below[: len(units)])
                ]
            rows = self.data(index + 1 + has_units)
            self.check_width(rows, len(keys))
            return rows, {key: (place, units[place]) for place, key in enumerate(keys) if key}
        return None

    @cached_property
    def _decimal_mark(self) -> str | None:
        """None if every number could be read either way, or if they disagree."""
        cells = (
            _tidy(cell) for row in self.rows if sum(map(bool, row.cells)) > 1 for cell in row.cells
        )
        marks, has_comma = set(), False
        for text in filter(_NUMERIC.fullmatch, cells):
            has_comma |= "," in text
            if not _EITHER.fullmatch(text) and (found := re.findall("[.,]", text)):
                marks |= {found[-1]} if found.count(found[-1]) == 1 else set()
        if marks:
            return marks.pop() if len(marks) == 1 else None
        return None if has_comma or self.separator == ";" else "."


def is_number(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(_tidy(cell)))


def is_unit(cell: str) -> bool:
    return cell in ("", "-") or cell.lower().endswith(("rad", "/wb")) or bool(_factors(cell))


def heading_of(cell: str, names: Mapping[str, str]) -> tuple[str, str]:
    """A name, as `names` has it if it is there, and a unit: from "R (mm)", "time_ms" and so on."""
    name, unit = cell, ""
    if _key(cell) not in names and (parts := _HEADING.fullmatch(cell[:200])):
        if parts[4] is None:
            name, unit = parts[1], (parts[2] or parts[3] or "").strip()
        elif _key(parts[1]) in names and _factors(parts[4]):
            name, unit = parts[1], parts[4]
    return names.get(_key(name), name), unit


def known(*names: str) -> dict[str, str]:
    """For `names` in `Sheet.table`: all of these mean the first."""
    return {_key(name): names[0] for name in names}


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name.strip().lower())


def _factors(unit: str) -> dict[str, float]:
    """By the unit that this is a multiple of. Its case matters only between milli and mega."""
    unit, found = _SPELT.get(unit.lower(), unit), {}
    for base in (base for base in _UNITS if unit.lower().endswith(base.lower())):
        prefix = unit[: -len(base)]
        prefix = prefix if prefix == "M" and base in _MAY_BE_MEGA else prefix.lower()
        if prefix in _PREFIXES and unit not in ("ma", "mw"):
            found[base] = _PREFIXES[prefix]
    return found


def _tidy(cell: str) -> str:
    text = cell.lstrip("'=").strip('"').lower().replace("\N{MINUS SIGN}", "-")
    if len(text) > 60:
        return text[:60] + "..."
    text = re.sub(r"(?<=\d)[ '\N{NARROW NO-BREAK SPACE}](?=\d{3}(?!\d))", "", text)
    return re.sub(r"(?<=[\d.])d(?=[-+]?\d)", "e", text)


def _with_units(cells: list[str]) -> list[str]:
    """Where spaces separate the cells, "R (m)" has become two."""
    joined: list[str] = []
    for cell in cells:
        belongs = bool(joined) and cell.startswith(("(", "["))
        joined.append(f"{joined.pop()} {cell}" if belongs else cell)
    return joined


def _numeric_rows(text: str, separator: str) -> int:
    rows = _rows(text, separator, _SAMPLE)
    return sum(len(cells) > 1 and any(map(is_number, cells)) for _, cells in rows)


def _rows(text: str, separator: str, most: int | None) -> list[Row]:
    if separator == " ":
        text = text.replace("\t", " ")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return list(itertools.islice((row for row in rows if any(row.cells)), most))
