"""IMAS data as nested tables, to and from JSON and IMAS-Python's netCDF."""

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pydantic

from magpilot.core.errors import InputError, needing
from magpilot.core.files import write_text
from magpilot.core.settings import Table, check_size, read_table

SUFFIXES = ".json", ".nc"
VERSIONS = {11: "3.42.0", 17: "4.0.0"}  # of the dictionary that we write, by its COCOS

_MAX_NETCDF_BYTES = 4_000_000_000
_MAX_VALUES = 50_000_000  # in any one variable that is read


def is_imas(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def names_in(path: Path) -> list[str]:
    """Of its IDSs."""
    return [*(_json(path) if path.suffix.lower() == ".json" else _contents(path)[1])]


def read_imas(path: Path, wanted: type[pydantic.BaseModel]) -> Table:
    """From netCDF, only the nodes of `wanted` are read: a shot's signals can be huge."""
    if path.suffix.lower() == ".json":
        return _json(path)
    version, names = _contents(path)
    with _netcdf_faults(path), _entry(path, "r", version) as entry:
        found = {name: entry.get(name, lazy=True) for name in wanted.model_fields if name in names}
        return {name: _table(ids, _kind(wanted, name), path) for name, ids in found.items()}


def write_imas(path: Path, tables: Table, version: str) -> None:
    for table in tables.values():
        properties = {"homogeneous_time": 1 if "time" in table else 2}
        table["ids_properties"] = properties | table.get("ids_properties", {})
        table["ids_properties"]["version_put"] = {"data_dictionary": version}
    if path.suffix.lower() == ".json":
        return write_text(path, json.dumps(tables, default=np.ndarray.tolist))
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        whole = Path(folder) / "imas.nc"  # IMAS-Python chooses its back end by the suffix.
        with _entry(whole, "w", version) as entry:
            for name, table in tables.items():
                entry.put(_filled(entry.factory.new(name), table))
        whole.replace(path)


def _json(path: Path) -> Table:
    if not isinstance(table := read_table(path, "JSON", json.loads), dict):
        raise InputError(path, "", "is not IMAS. Give an object with a key for each IDS.")
    return table


def _contents(path: Path) -> tuple[str, list[str]]:
    check_size(path, _MAX_NETCDF_BYTES)
    with needing("imas"):
        import netCDF4
    # A relative name could pass for a URL.
    with _netcdf_faults(path), netCDF4.Dataset(path.absolute()) as file:
        return file.data_dictionary_version, [*file.groups]


@contextmanager
def _netcdf_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, AttributeError, LookupError, ValueError) as error:
        problem = f"is not IMAS netCDF ({error}). Give a file that IMAS-Python wrote."
        raise InputError(path, "", problem) from None


@contextmanager
def _entry(path: Path, mode: str, version: str) -> Iterator[Any]:
    with needing("imas"):
        import imas
        import netCDF4  # noqa: F401
    logging.getLogger("imas").setLevel(logging.ERROR)
    with imas.DBEntry(str(path.absolute()), mode, dd_version=version) as entry:
        yield entry


def _kind(parent: type[pydantic.BaseModel], name: str) -> Any:
    """The model of a field, within any list or union. None for a plain value."""
    kinds = [parent.model_fields[name].annotation]
    for kind in kinds:
        if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
            return kind
        kinds += get_args(kind)
    return None


def _table(node: Any, kind: Any, path: Path) -> Any:
    if kind is None:
        if np.size(node.value) > _MAX_VALUES:
            raise InputError(path, node.metadata.path_string, f"has over {_MAX_VALUES:,} values.")
        return np.asarray(node.value).tolist()
    if hasattr(node, "resize"):  # an array of structures
        return [_table(item, kind, path) for item in node]
    names = [name for name in kind.model_fields if hasattr(node, name)]
    if getattr(node, "geometry_type", None) is not None:
        names = ["geometry_type", kind.named(int(node.geometry_type))]
    children = {
        name: _table(getattr(node, name), _kind(kind, name), path) for name in names if name
    }
    return {name: child for name, child in children.items() if child not in kind.empty}


def _filled(node: Any, table: Table) -> Any:
    for name, value in table.items():
        child = getattr(node, name)
        if isinstance(value, dict):
            _filled(child, value)
        elif child.metadata.data_type.name == "STRUCT_ARRAY":
            child.resize(len(value))
            for item, row in zip(child, value, strict=True):
                _filled(item, row)
        else:
            setattr(node, name, value)
    return node
