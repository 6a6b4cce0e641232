"""Reading the values of options."""

import tomllib
from pathlib import Path
from typing import Any

import magpilot


def output_path(
    path: Path | None, option: str, suffixes: list[str], overwrite: bool
) -> Path | None:
    """Checked before the work, so that none is lost."""
    if path is None:
        return None
    path = path.expanduser()
    if path.suffix.lower() not in suffixes:
        raise magpilot.InputError(path, option, f"end its name in {' or '.join(suffixes)}.")
    if path.is_dir() or (path.exists() and not overwrite):
        raise magpilot.InputError(
            path, option, "already exists. Choose another, or add --overwrite."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def assignments(given: list[str] | None, option: str = "--set") -> dict[str, Any]:
    parsed = {}
    for assignment in given or []:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise magpilot.InputError(option, assignment, "has no value. Write KEY=VALUE.")
        parsed[key.strip()] = _value(text)
    return parsed


def range_or_list(value: Any) -> Any:
    return tuple(map(_value, value.split(".."))) if isinstance(value, str) else value


def _value(text: str) -> Any:
    """TOML, or else a bare word."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text.strip()
