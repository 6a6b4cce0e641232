"""Results that are slow to compute and safe to delete."""

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax._src import compilation_cache

from magpilot.core.files import DAMAGED, Arrays, read_arrays, write_arrays

_read_compiled = compilation_cache.get_executable_and_time
_PACKAGE = Path(__file__).parent.parent


def cache_folder() -> Path:
    return Path(os.environ.get("MAGPILOT_CACHE") or platformdirs.user_cache_dir("magpilot"))


def cache_compiled_code() -> None:
    """Keep XLA's output between processes, unless the user's program already does."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.get_executable_and_time = _compiled_or_discarded  # type: ignore[assignment]


def _compiled_or_discarded(key: str, *arguments: Any) -> Any:
    """JAX never replaces a damaged entry, which a kill can leave: it would compile each time."""
    try:
        return _read_compiled(key, *arguments)
    except Exception:
        (cache_folder() / "compiled" / f"{key}-cache").unlink()
        return None, None


def cached(name: str, inputs: str, code: tuple[str, ...], build: Callable[[], Arrays]) -> Arrays:
    """Return `build()`, from disk if these inputs were built before by the same code.

    `code` has glob patterns for the package's files that the result depends on.
    """
    digest = hashlib.sha256(inputs.encode() + _fingerprint(code)).hexdigest()
    path = cache_folder() / f"{name}-{digest[:24]}.npz"
    with suppress(*DAMAGED):
        return read_arrays(path)
    arrays = build()
    with suppress(OSError):  # A full or read-only disk costs time, not the result.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_arrays(path, arrays)
    return arrays


@functools.cache
def _fingerprint(patterns: tuple[str, ...]) -> bytes:
    files = sorted(file for pattern in patterns for file in _PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
