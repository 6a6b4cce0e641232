"""The learning curve, as a CSV file that grows by a row for each round of training."""

import csv
from pathlib import Path

import numpy as np

from magpilot.core.files import write_text


def append_metrics(path: Path, row: dict[str, float]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        if file.tell() == 0:
            writer.writerow(row)
        writer.writerow(
            value if isinstance(value, int) else f"{value:.6g}" for value in row.values()
        )


def drop_metrics_after(path: Path, steps: int) -> None:
    """Forget the rounds that a kill has undone."""
    header, rows = _whole_lines(path)
    kept = [row for row in rows if int(row.partition(",")[0]) <= steps]
    write_text(path, "".join([header, *kept]))


def read_metrics(path: Path) -> dict[str, np.ndarray]:
    header, rows = _whole_lines(path)
    columns = np.array(list(csv.reader(rows)), float).T
    return dict(zip(header.strip().split(","), columns, strict=True)) if rows else {}


def _whole_lines(path: Path) -> tuple[str, list[str]]:
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    header, *rows = [line for line in text.splitlines(keepends=True) if line.endswith("\n")] or [""]
    return header, rows
