"""Files that are whole or absent, whenever the process dies."""

import lzma
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from magpilot.core.errors import InputError

Arrays = dict[str, np.ndarray]

# What reading a damaged archive raises. Its checksums catch altered bytes.
DAMAGED = (OSError, EOFError, ValueError, zipfile.BadZipFile)


def user_path(name: str | Path, named_in: Path | None = None) -> Path:
    """Relative to the file that names it, if one does."""
    path = os.path.expanduser(name)  # noqa: PTH111  # Path's own raises on an unknown ~name.
    return (named_in.parent if named_in else Path()) / path


def output_path(name: str | Path, option: str, suffixes: Sequence[str], overwrite: bool) -> Path:
    """Checked before the work, so that none is lost."""
    path = user_path(name)
    if path.suffix.lower() not in suffixes:
        raise InputError(path, option, f"end its name in {' or '.join(suffixes)}.")
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(path, option, "already exists. Choose another, or add --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` once it is complete."""
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other trainings out. The system lets go if this process is killed."""
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(folder, "", "is being trained already. Wait for that.") from None
    with lock:
        yield


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def whole_lines(path: Path) -> list[str]:
    """Of a file that is appended to, whose last line a kill may have cut short."""
    text = path.read_bytes().decode() if path.exists() else ""
    return [line for line in text.splitlines(keepends=True) if line.endswith("\n")]


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> Arrays:
    with path.open("rb") as file:
        try:
            # NumPy may stop short of a checksum, and damage to the index can hide whole arrays.
            archive = zipfile.ZipFile(file)
            file.seek(-12, os.SEEK_END)
            if int.from_bytes(file.read(2), "little") != len(archive.filelist) or archive.testzip():
                raise zipfile.BadZipFile(path)
        except (RuntimeError, zlib.error, lzma.LZMAError) as error:  # A changed flag or method.
            raise zipfile.BadZipFile(path) from error
        file.seek(0)
        return dict(np.load(file, allow_pickle=False))
