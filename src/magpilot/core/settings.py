"""The base of all settings, and the way from a TOML file to them."""

import functools
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from magpilot.core.errors import InputError, unknown

MAX_FILE_BYTES = 20_000_000
MAX_NESTING = 20
MAX_STEPS = 20_000

Table = dict[str, Any]

# Parsing a machine takes longer than solving it. `lower_keys` gives each caller its own copy.
_parsed_toml = functools.lru_cache(16)(tomllib.loads)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("write a number, not true or false.")
    return value


def _ordered(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("write the lower end first.")
    return ends


def _nonzero(value: float) -> float:
    if value == 0:
        raise ValueError("must not be zero.")
    return value


Number = Annotated[float, BeforeValidator(_not_boolean)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
NonZero = Annotated[Number, AfterValidator(_nonzero)]
Point = tuple[NonNegative, Number]  # R, Z in m

# For a choice among names, in any letter case.
AnyCase = BeforeValidator(lambda name: name.strip().lower() if isinstance(name, str) else name)


def one_of(kind: str, choices: Collection[str]) -> AfterValidator:
    """For a name that must be among `choices`, in any letter case."""

    def check(name: str) -> str:
        if name.strip().lower() not in choices:
            raise ValueError(unknown(kind, name, choices))
        return name.strip().lower()

    return AfterValidator(check)


_End = TypeVar("_End")
# [lowest, highest], or one number for both.
Range = Annotated[
    tuple[_End, _End],
    BeforeValidator(lambda ends: ends if isinstance(ends, list | tuple) else (ends, ends)),
    AfterValidator(_ordered),
    PlainSerializer(lambda ends: float(ends[0]) if ends[0] == ends[1] else [*map(float, ends)]),
]


class Settings(pydantic.BaseModel):
    """Frozen, finite, and strict about keys."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            for key in table:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return table


class FileSettings(Settings):
    """The top level of a file whose format has a version."""

    newest_format: ClassVar[int] = 1

    format: int = 1

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_other_formats(cls, table: Any) -> Any:
        # Runs before the check of keys, which a newer format would fail less helpfully.
        newest = cls.newest_format
        if isinstance(table, dict) and table.get("format", 1) not in range(1, newest + 1):
            known = f"{'up to ' * (newest > 1)}format {newest}"
            raise ValueError(
                f"format: this release reads {known}, not {table['format']}. Upgrade magpilot."
            )
        return table


SettingsT = TypeVar("SettingsT", bound=pydantic.BaseModel)


def validate(
    kind: type[SettingsT], table: Mapping[str, Any], source: object, within: str = ""
) -> SettingsT:
    """Turn a table into settings, or raise its first fault as an `InputError`."""
    try:
        return kind.model_validate(table)
    except pydantic.ValidationError as faults:
        fault = faults.errors()[0]
        field = "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}"
            for part in (within, *fault["loc"])
            if part != "[key]"
        ).lstrip(".")
        if fault["type"] == "missing":
            problem = "is missing. Add it."
        elif fault["type"] == "value_error":
            problem = str(fault["ctx"]["error"])
        else:
            problem = f"{fault['msg'].replace('Input should', 'should')}; "
            problem += f"found {fault['input']!r:.60}."
        raise InputError(source, field, problem) from None


def check_size(path: Path, most: int = MAX_FILE_BYTES) -> None:
    try:
        if path.stat().st_size > most:
            raise InputError(path, "", f"is over {most:,} bytes. Keep only what is needed.")
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None


def read_text(path: Path) -> str:
    check_size(path)
    try:
        # Text pasted from a page has no-break spaces, which look like any other.
        return path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ")
    except OSError as error:
        raise _unreadable(path, error) from None
    except UnicodeDecodeError:
        raise InputError(path, "", "is not UTF-8 text. Save it as UTF-8.") from None


def _unreadable(path: Path, error: Exception) -> InputError:
    reason = getattr(error, "strerror", error)
    return InputError(path, "", f"cannot be read: {reason}. Check the path.")


def read_table(path: Path, language: str, parse: Callable[[str], Any]) -> Any:
    """Read a text file, with its keys in lower case."""
    try:
        return lower_keys(parse(read_text(path)), path)
    except (ValueError, RecursionError) as error:
        raise InputError(path, "", f"is not valid {language}: {error}. Correct it there.") from None


def read_toml(path: Path) -> Table:
    return read_table(path, "TOML", _parsed_toml)


def lower_keys(value: Any, source: object, depth: int = 0) -> Any:
    """Make letter case in keys irrelevant."""
    if depth > MAX_NESTING:
        raise InputError(source, "", f"is nested over {MAX_NESTING} levels deep. Flatten it.")
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, list):
        return [lower_keys(item, source, depth + 1) for item in value]
    if not isinstance(value, Mapping):
        return value
    lowered: Table = {}
    for key, item in value.items():
        if key.lower() in lowered:
            raise InputError(source, key, "is given twice, in different letter case. Keep one.")
        lowered[key.lower()] = lower_keys(item, source, depth + 1)
    return lowered


def merge(base: Table, changes: Table) -> Table:
    """Tables merge key by key. Anything else, lists included, is replaced whole."""
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_tables else value
    return merged


def preset_named(table: Table, presets: Collection[str], default: str) -> str:
    """For a validator: the one that the table asks for, in any letter case."""
    if (name := str(table.get("preset", default)).strip().lower()) not in presets:
        raise ValueError("preset: " + unknown("preset", name, presets))
    return name


def check_steps(duration: float, step: float) -> None:
    if duration / step > MAX_STEPS:
        raise ValueError(f"duration: needs over {MAX_STEPS:,} steps. Give it in seconds.")
    if abs(round(duration / step) * step - duration) > 1e-6 * duration:
        raise ValueError(f"duration: make it a whole number of {step:g} s steps.")
