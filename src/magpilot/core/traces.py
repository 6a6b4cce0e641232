"""Traced functions, kept between processes.

JAX's own cache is found by the lowered code, and tracing and lowering are most of a warm start.
"""

import dataclasses
import functools
import importlib
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from magpilot.core.cache import cached
from magpilot.core.files import Arrays

Function = TypeVar("Function", bound=Callable[..., Any])


_WATCHED: list[tuple[Mapping[str, Any], dict[str, Any]]] = []
_OPTIONS = ("jax_threefry_partitionable", "jax_default_matmul_precision", "jax_default_prng_impl")

# JAX commits the results of a bare call to their device, and what takes them then compiles twice.
_replay = Primitive("replay")
_replay.multiple_results = True
_replay.def_abstract_eval(lambda *_, code: code.out_avals)
mlir.register_lowering(_replay, mlir.lower_fun(lambda *arrays, code: code.call(*arrays)))


def watch(table: Mapping[str, Any]) -> None:
    """Of functions that users may add to. If they do, no trace is kept: theirs may be edited."""
    _WATCHED.append((table, dict(table)))


def kept(function: Function) -> Function:
    """For use straight under a `jit`. Its results must be arrays, in modules and containers."""

    @functools.wraps(function)
    def replayed(*arguments: Any) -> Any:
        leaves, form = jax.tree.flatten(arguments)
        is_edited = any(table != first for table, first in _WATCHED)
        is_shared = jax.local_device_count() > 1  # A trace is exported for one device.
        if is_edited or is_shared or not _is_ours(form):
            return function(*arguments)
        kinds = tuple(jax.typeof(leaf) if eqx.is_array(leaf) else leaf for leaf in leaves)
        setting = [jax.__version__, eqx.__version__, jax.default_backend(), jax.enable_x64.value]
        setting += map(jax.config.values.get, _OPTIONS)
        inputs = f"{function.__module__}.{function.__qualname__}{form}{kinds}{setting}"
        arrays = cached("trace", inputs, ("**/*.py",), lambda: _traced(function, form, kinds))
        code = jax.export.deserialize(bytearray(arrays["code"]))
        layout = jax.tree.structure(_rebuilt(json.loads(str(arrays["layout"]))))
        return jax.tree.unflatten(layout, _replay.bind(*filter(eqx.is_array, leaves), code=code))

    return replayed  # type: ignore[return-value]


def kept_jit(function: Function) -> Function:
    """`filter_jit`, for a function that others may also batch or differentiate."""
    plain, replayed = eqx.filter_jit(function), eqx.filter_jit(kept(function))

    @functools.wraps(function)
    def either(*arguments: Any) -> Any:
        is_inner = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))
        return (plain if is_inner else replayed)(*arguments)

    return either  # type: ignore[return-value]


def _is_ours(form: Any) -> bool:
    kind = (form.node_data() or [tuple])[0]
    package = kind.__module__.partition(".")[0]
    return package in ("magpilot", "builtins") and all(map(_is_ours, form.children()))


def _traced(function: Callable[..., Any], form: Any, leaves: tuple[Any, ...]) -> Arrays:
    shapes = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, jax.core.ShapedArray)}
    layouts = []

    def flat(*arrays: Any) -> list[Any]:
        given = dict(enumerate(leaves)) | dict(zip(shapes, arrays, strict=True))
        result = function(*jax.tree.unflatten(form, given.values()))
        layouts.append(_layout(result))
        return jax.tree.leaves(result)

    flat.__name__ = function.__name__
    code = jax.export.export(jax.jit(flat))(*shapes.values()).serialize()
    return {"code": np.frombuffer(code, np.uint8), "layout": np.array(json.dumps(layouts[0]))}


def _layout(tree: Any) -> Any:
    """For JSON, with 0 for each array."""
    if isinstance(tree, eqx.Module):
        fields, kind = dataclasses.fields(tree), [type(tree).__module__, type(tree).__name__]
        parts = {field.name: getattr(tree, field.name) for field in fields}
        static = {field.name: parts[field.name] for field in fields if field.metadata.get("static")}
        return _layout(parts | dict.fromkeys(static)) | static | {"": kind}
    if isinstance(tree, dict):
        return {name: _layout(part) for name, part in tree.items()}
    if type(tree) is tuple:
        return [*map(_layout, tree)]
    assert tree is None or eqx.is_array(tree), type(tree)
    return None if tree is None else 0


def _rebuilt(layout: Any) -> Any:
    if isinstance(layout, list):
        return tuple(map(_rebuilt, layout))
    if not isinstance(layout, dict):
        return layout
    parts = {name: _rebuilt(part) for name, part in layout.items() if name}
    if "" not in layout:
        return parts
    module, name = layout[""]
    return getattr(importlib.import_module(module), name)(**parts)
