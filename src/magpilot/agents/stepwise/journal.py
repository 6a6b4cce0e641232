"""Every interaction with a machine that may be real, written down as soon as it is over."""

import csv
import os
from pathlib import Path

import numpy as np

from magpilot.agents.stepwise.population import Interaction
from magpilot.control.scaled import ScaledController
from magpilot.core.errors import InputError
from magpilot.core.files import whole_lines


class Journal:
    def __init__(self, path: Path, scales: ScaledController, names: list[str]) -> None:
        """`names` are of the measurements."""
        self._path, self._size = path, len(names)
        self._shape = () if scales.kind == "choice" else scales.low.shape
        self._lines = whole_lines(path)
        self._file = path.open("a", newline="", encoding="utf-8", buffering=1)
        self._file.truncate(len("".join(self._lines).encode()))  # A kill may have cut one short.
        if not self._lines:
            actions = [f"action {n}" for n in range(np.prod(self._shape, dtype=int))]
            after = [f"next {name}" for name in names]
            self._write(["episode", "reward", "status", *names, *after, *actions])

    def read(self, number: int) -> Interaction | None:
        """One that was written before this process began, counted from 0."""
        if number + 1 >= len(self._lines):
            return None
        try:
            row = np.array(self._lines[number + 1].split(","), float)
            seen, after = row[3 : 3 + 2 * self._size].reshape(2, 1, -1).astype(np.float32)
            actions = row[3 + 2 * self._size :].reshape(1, *self._shape).astype(np.float32)
        except ValueError:
            problem = "is not as it was written. Restore the file."
            raise InputError(self._path, f"line {number + 2}", problem) from None
        return Interaction(
            row[:1].astype(int), seen, actions, row[1:2], row[2:3].astype(int), after
        )

    def add(self, step: Interaction) -> None:
        parts = step.episodes, step.rewards, step.status, step.seen, step.next_seen, step.actions
        self._write([value for part in parts for value in part.ravel()])

    def close(self) -> None:
        os.fsync(self._file.fileno())
        self._file.close()

    def _write(self, row: list[object]) -> None:
        csv.writer(self._file, lineterminator="\n").writerow(map(str, row))
