"""Reading the values of options."""

import tomllib
from typing import Any

import magpilot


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
