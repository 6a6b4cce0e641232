"""The learning curve: a row for each round of training, in a CSV file and for TensorBoard."""

import csv
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from magpilot.core.files import whole_lines, write_text


@contextmanager
def recording_metrics(path: Path, steps: int) -> Iterator[Callable[[dict[str, float]], None]]:
    """Gives a function that adds a row. Rounds after `steps`, which a kill undid, are forgotten."""
    from tensorboardX import SummaryWriter  # Only training waits for it.

    header, rows = _whole_lines(path)
    kept = [row for row in rows if int(row.partition(",")[0]) <= steps]
    write_text(path, "".join([header, *kept]))
    # An absolute path cannot be taken for a bucket's address.
    folder = str(path.absolute().with_name("tensorboard"))
    with (
        path.open("a", newline="", encoding="utf-8", buffering=1) as file,
        SummaryWriter(folder, purge_step=steps + 1, flush_secs=10) as board,
    ):

        def record(row: dict[str, float]) -> None:
            if file.tell() == 0:
                csv.writer(file).writerow(row)
            csv.writer(file).writerow(v if isinstance(v, int) else f"{v:.6g}" for v in row.values())
            for name, value in row.items():
                if name != "steps" and math.isfinite(value):
                    board.add_scalar(name, value, row["steps"])

        yield record


def read_metrics(path: Path) -> dict[str, np.ndarray]:
    header, rows = _whole_lines(path)
    columns = np.array(list(csv.reader(rows)), float).T
    return dict(zip(header.strip().split(","), columns, strict=True)) if rows else {}


def _whole_lines(path: Path) -> tuple[str, list[str]]:
    header, *rows = [line.rstrip() + "\n" for line in whole_lines(path)] or [""]
    return header, rows
