"""A traced JAX function as a short list of operations on flat float32 arrays.

Whole numbers and truths are floats too. Whatever is known before the shot is worked out here,
and so is every rearrangement: JAX moves an array of indices, and what comes out is a `take`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend import core

from magpilot.core.errors import MagpilotError

_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "max", "min", "neg", "abs", "sign", "floor", "ceil", "sqrt"),
    *("exp", "expm1", "log", "log1p", "tanh", "asinh", "cos", "lt", "le", "gt", "ge", "eq", "ne"),
}
_SYNONYMS = {"and": "min", "or": "max"}
_REDUCTIONS = {"reduce_sum": "add", "reduce_max": "max", "reduce_min": "min"}
_REDUCTIONS |= {"reduce_and": "min", "reduce_or": "max", "argmax": "argmax", "argmin": "argmin"}
# Those that only move their operands about, with the place of any that holds indices.
_MOVES: dict[str, tuple[int, ...]] = {"gather": (1,), "scatter": (1,)}
_MOVES |= dict.fromkeys(["broadcast_in_dim", "concatenate", "pad", "reshape", "rev", "slice"], ())
_MOVES |= dict.fromkeys(["split", "squeeze", "stack", "tile", "transpose", "unstack"], ())
_MOVES |= dict.fromkeys(["copy", "device_put", "stop_gradient"], ())


class NotExportableError(MagpilotError):
    """The function needs something that has no place in fixed, real-time code."""


@dataclass(frozen=True, eq=False)
class Node:
    """`operation` is one of these, or else it acts on each element, and repeats a lone one.

    - `input`, with its name; `constant`, with its values
    - `take`: from its operands laid end to end, with the indices
    - `row`: of a table, by one number, which is clamped
    - `reduce`: along each of `size` rows, with how
    - `matmul`, with the sizes (batch, rows, inner, columns)
    """

    operation: str
    size: int
    operands: tuple["Node", ...] = field(default=(), repr=False)
    detail: Any = None


@dataclass(frozen=True)
class Program:
    inputs: dict[str, Node]
    outputs: dict[str, Node]
    nodes: list[Node]  # that the outputs need, each after its operands


def traced(function: Callable[..., dict[str, Any]], sizes: dict[str, int]) -> Program:
    """`function` takes flat float32 arrays of these sizes, in order, and gives named ones."""
    shapes = [jax.ShapeDtypeStruct((size,), np.float32) for size in sizes.values()]
    closed, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
    inputs = {name: Node("input", size, (), name) for name, size in sizes.items()}
    outputs = dict(zip(sorted(results), map(_node, _run(closed, *inputs.values())), strict=True))
    ordered: dict[Node, None] = {}
    waiting = [*outputs.values()]
    while waiting:
        if missing := [node for node in waiting[-1].operands if node not in ordered]:
            waiting += missing
        else:
            ordered[waiting.pop()] = None
    if unknown := sorted({node.detail for node in ordered if node.operation == "unknown"}):
        raise NotExportableError(", ".join(unknown))
    return Program(inputs, {name: outputs[name] for name in results}, [*ordered])


def _run(closed: Any, *arguments: Any) -> list[Any]:
    """Each value is a `Node`, or an array if it is known already."""
    jaxpr = getattr(closed, "jaxpr", closed)
    given = *getattr(closed, "consts", ()), *arguments
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), given, strict=True))

    def read(variable: Any) -> Any:
        kind = variable.aval.dtype
        if isinstance(variable, core.Literal):
            return np.asarray(variable.val, kind)
        return values[variable]

    for equation in jaxpr.eqns:
        results = _results(equation, [*map(read, equation.invars)])
        values |= zip(equation.outvars, results, strict=True)
    return [*map(read, jaxpr.outvars)]


def _results(equation: Any, operands: list[Any]) -> Sequence[Any]:
    name, options = equation.primitive.name, equation.params
    if name in ("jit", "custom_jvp_call"):
        return _run(options.get("jaxpr") or options["call_jaxpr"], *operands)
    if name == "scan":
        return _unrolled(equation, operands)
    is_known = [not isinstance(operand, Node) for operand in operands]
    if all(is_known) and name != "pure_callback":
        return _bound(equation, operands)
    if name in _MOVES and all(is_known[place] for place in _MOVES[name]):
        return _moved(equation, operands)
    shapes = [variable.aval.shape for variable in equation.invars]
    is_plain = all(v.aval.dtype in ("float32", "int32", "bool") for v in equation.invars)
    if is_plain and (node := _operation(equation, [*map(_node, operands)], shapes)):
        return [node]
    # This is a fault only if an output turns out to need it.
    return [Node("unknown", variable.aval.size, (), name) for variable in equation.outvars]


def _bound(equation: Any, operands: Sequence[Any]) -> Sequence[Any]:
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _moved(equation: Any, operands: list[Any]) -> list[Node]:
    sources, given, count = [], [], 0
    for place, (operand, variable) in enumerate(zip(operands, equation.invars, strict=True)):
        if place not in _MOVES[equation.primitive.name]:
            sources.append(_node(operand))
            operand = np.arange(count, count := count + variable.aval.size, dtype=np.int32)
            operand = operand.reshape(variable.aval.shape)
        given.append(operand)
    return [_taken(sources, np.asarray(indices)) for indices in _bound(equation, given)]


def _unrolled(equation: Any, operands: list[Any]) -> list[Any]:
    options = equation.params
    fixed, carried, length = options["num_consts"], options["num_carry"], options["length"]
    carry, rows = operands[fixed : fixed + carried], {}
    for step in range(length)[:: -1 if options["reverse"] else 1]:
        slices = [
            _taken([x], np.arange(x.size).reshape(length, -1)[step]) if type(x) is Node else x[step]
            for x in operands[fixed + carried :]
        ]
        results = _run(options["jaxpr"], *operands[:fixed], *carry, *slices)
        carry, rows[step] = results[:carried], [*map(_node, results[carried:])]
    columns = zip(*(rows[step] for step in range(length)), strict=True)
    return [*carry, *(_taken(nodes, np.arange(length * nodes[0].size)) for nodes in columns)]


def _operation(equation: Any, nodes: list[Node], shapes: list[tuple[int, ...]]) -> Node | None:
    name, options, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    name, size, is_whole = _SYNONYMS.get(name, name), result.size, result.dtype != "float32"

    def each(operation: str, *operands: Any) -> Node:
        return Node(operation, size, tuple(map(_node, operands)))

    def spread() -> list[Node]:
        return [
            node if node.size in (1, size) else _taken([node], np.broadcast_to(at, result.shape))
            for node, at in zip(nodes, map(_indices, shapes), strict=True)
        ]

    match name:
        case "convert_element_type" if result.dtype == "bool":
            return each("ne", nodes[0], 0)
        case "convert_element_type" if not is_whole or equation.invars[0].aval.dtype == "bool":
            return nodes[0]
        case "convert_element_type" if result.dtype == "int32":
            return each("mul", each("sign", *nodes), each("floor", each("abs", *nodes)))
        case "not":
            return each("sub", 1, *nodes)
        case "rsqrt":
            return each("div", 1, each("sqrt", *nodes))
        case "square" | "integer_pow" if options.get("y", 2) == 2:
            return each("mul", *nodes, *nodes)
        case "select_n" if len(nodes) == 3:
            return each("where", *spread())
        case "dynamic_slice" if options["slice_sizes"] == (1, *shapes[0][1:]):
            return Node("row", size, tuple(nodes[:2]))
        case "dot_general":
            return _product(nodes, shapes, *options["dimension_numbers"])
        case "cumsum":
            ones = np.tri(shapes[0][options["axis"]])
            axes = ([options["axis"]], [1]), ((), ())
            operands = [*nodes, _node(ones.T if options["reverse"] else ones)]
            summed = _product(operands, [*shapes, ones.shape], *axes)
            moved = np.moveaxis(_indices(shapes[0]), options["axis"], -1)
            return _taken([summed], np.argsort(moved.ravel()))
        case _ if name in _REDUCTIONS:
            axes, last = options["axes"], range(-len(options["axes"]), 0)
            rows = _taken(nodes, np.moveaxis(_indices(shapes[0]), axes, last))
            return Node("reduce", size, (rows,), _REDUCTIONS[name])
        case _ if name in _ELEMENTWISE and not (name == "div" and is_whole):
            return each(name, *spread())
    return None


def _product(nodes: list[Node], shapes: list[tuple[int, ...]], inner: Any, batch: Any) -> Node:
    arranged, sizes = [], []
    for side, (node, shape) in enumerate(zip(nodes, shapes, strict=True)):
        free = [axis for axis in range(len(shape)) if axis not in (*inner[side], *batch[side])]
        groups = (batch[1], inner[1], free) if side else (batch[0], free, inner[0])
        arranged.append(_taken([node], _indices(shape).transpose([a for g in groups for a in g])))
        sizes.append([math.prod(shape[axis] for axis in group) for group in groups])
    (batches, rows, _), columns = sizes[0], sizes[1][2]
    return Node("matmul", batches * rows * columns, tuple(arranged), (*sizes[0], columns))


def _taken(sources: Sequence[Node], indices: np.ndarray) -> Node:
    indices, starts = indices.ravel(), np.cumsum([0, *(source.size for source in sources)])
    owners = np.searchsorted(starts, indices, "right") - 1
    used, owners = np.unique(owners, return_inverse=True)  # The others need not be worked out.
    sources = [sources[index] for index in used]
    indices = indices - starts[used][owners] + np.cumsum([0, *(s.size for s in sources)])[owners]
    if all(source.operation == "constant" for source in sources):
        return _node(np.concatenate([[], *(source.detail for source in sources)])[indices])
    if len(sources) == 1 and np.array_equal(indices, np.arange(sources[0].size)):
        return sources[0]
    if len(sources) == 1 and sources[0].operation == "take":
        return _taken(sources[0].operands, sources[0].detail[indices])
    return Node("take", len(indices), tuple(sources), indices)


def _indices(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _node(value: Any) -> Node:
    if isinstance(value, Node):
        return value
    values = np.asarray(value, np.float32).ravel()
    return Node("constant", len(values), (), values)
