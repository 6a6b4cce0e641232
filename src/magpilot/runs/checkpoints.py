"""Checkpoints: NumPy archives of named arrays. See docs/runs.md."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from magpilot.core import trees
from magpilot.core.errors import InputError
from magpilot.core.files import DAMAGED, Arrays, read_arrays, write_arrays

FORMAT = 2
_KEPT = 2
_FINISHED = "_finished"


@dataclass(frozen=True)
class Checkpoint:
    steps: int
    seconds: float  # of training
    controller: Arrays
    learner: Arrays  # the agent's whole state


def save_checkpoint(folder: Path, checkpoint: Checkpoint, is_finished: bool) -> None:
    """One that finishes a budget is kept for good: training on can make a controller worse."""
    arrays: Arrays = {"format": np.asarray(FORMAT)}
    arrays |= trees.to_arrays(vars(checkpoint))
    folder.mkdir(exist_ok=True)
    newest = folder / f"{checkpoint.steps:012d}{_FINISHED * is_finished}.npz"
    write_arrays(newest, arrays)
    # Any later ones are damaged, since training resumed from before them. Kills leave partial ones.
    earlier = [path for path in _newest_first(folder) if path <= newest]
    kept = {*earlier[:_KEPT], *(path for path in earlier if path.stem.endswith(_FINISHED))}
    for path in {*_newest_first(folder), *folder.glob(".*.partial")} - kept:
        path.unlink()


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest that is whole, or None if none was ever written."""
    paths = _newest_first(folder)
    for path in paths:
        with suppress(*DAMAGED, KeyError):
            arrays = _migrated(read_arrays(path))
            if arrays["format"] != FORMAT:
                problem = f"this release reads up to format {FORMAT}, not {arrays['format']}."
                raise InputError(path, "format", f"{problem} Upgrade magpilot.")
            parts = (trees.under(part, arrays) for part in ("controller", "learner"))
            return Checkpoint(int(arrays["steps"]), float(arrays["seconds"]), *parts)
        warnings.warn(f"{path} is damaged, so it is passed over.", stacklevel=2)
    if paths:
        raise InputError(folder, "", "every checkpoint is damaged. Restore one, or train again.")
    return None


def _migrated(arrays: Arrays) -> Arrays:
    if arrays["format"] == 1:  # A neural controller had just one integral effect, with this gain.
        if arrays.pop("controller/integral_gain", None) is not None:
            arrays["controller/integral"] = np.array("integral")
        arrays["format"] = np.asarray(2)
    return arrays


def _newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{'[0-9]' * 12}*.npz"), reverse=True)
