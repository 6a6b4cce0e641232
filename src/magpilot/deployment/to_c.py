"""A program as C99 statements, with a table for each constant and one array to work in."""

import textwrap
from typing import NamedTuple

import numpy as np

from magpilot.deployment.program import Node, Program

_FORMULAS = {
    name: f"{{0}} {sign} {{1}}"
    for name, sign in {"add": "+", "sub": "-", "mul": "*", "div": "/"}.items()
}
_FORMULAS |= {
    name: f"{{0}} {sign} {{1}} ? 1.0f : 0.0f"
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items()
}
_FORMULAS |= {
    name: f"{name}f({{0}})"
    for name in ("floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "asinh", "cos")
}
_FORMULAS |= {
    "max": "{0} > {1} ? {0} : {1}",
    "min": "{0} < {1} ? {0} : {1}",
    "neg": "-{0}",
    "abs": "fabsf({0})",
    "sign": "{0} > 0.0f ? 1.0f : {0} < 0.0f ? -1.0f : 0.0f",
    "where": "{0} != 0.0f ? {2} : {1}",
}
_MOST_RUNS = 6  # of evenly spaced indices, before a table is shorter


class Source(NamedTuple):
    """The statements read the inputs by name and write `work`. The outputs are then in `places`."""

    tables: list[str]
    statements: list[str]
    work: int  # floats
    places: dict[str, str]


def c_source(program: Program) -> Source:
    tables: dict[tuple[str, bytes], str] = {}
    definitions, statements, work = [], [], 0
    homes: dict[Node, tuple[str, int]] = {}

    def table(kind: str, values: np.ndarray) -> str:
        if (key := (kind, values.tobytes())) not in tables:
            tables[key] = name = f"table{len(tables)}"
            cells = map(literal if kind == "float" else str, values)
            lines = textwrap.indent(_wrapped(list(cells)), "    ")
            definitions.append(f"static const {kind} {name}[{len(values)}] = {{\n{lines}\n}};")
        return tables[key]

    def at(node: Node, index: object) -> str:
        if node.operation == "constant" and node not in homes:
            homes[node] = table("float", node.detail), 0
        array, start = homes[node]
        if str(index).isdecimal():
            return f"{array}[{start + int(str(index))}]"
        return f"{array}[{start} + {index}]" if start else f"{array}[{index}]"

    def element(node: Node) -> str:
        if node.operation == "constant" and (node.detail == node.detail[0]).all():
            return f"({literal(node.detail[0])})"
        return at(node, "i" if node.size > 1 else 0)

    for node in program.nodes:
        if node.operation == "input":
            homes[node] = node.detail, 0
        if node.operation in ("input", "constant") or not node.size:
            continue
        homes[node], work = ("work", work), work + node.size
        if node.operation == "take":
            for source, places, indices in _by_source(node):
                if len(runs := _runs(places, indices)) <= _MOST_RUNS:
                    for count, place, step, index, stride in runs:
                        copy = at(node, _line(place, step)), at(source, _line(index, stride))
                        statements.append(_loop(count, "{} = {};".format(*copy)))
                else:
                    to, of = (f"{table('int', column)}[i]" for column in (places, indices))
                    statements.append(_loop(len(places), f"{at(node, to)} = {at(source, of)};"))
        elif node.operation in _FORMULAS:
            formula = _FORMULAS[node.operation].format(*map(element, node.operands))
            statements.append(_loop(node.size, f"{element(node)} = {formula};"))
        else:
            starts = ", ".join(f"&{at(part, 0)}" for part in (node, *node.operands))
            statements.append(_call(node, starts))
    results = {name: f"&{at(node, 0)}" for name, node in program.outputs.items()}
    return Source(definitions, statements, max(work, 1), results)


def literal(value: np.float32) -> str:
    """With the fewest digits that give the same float."""
    if np.isfinite(value):
        return f"{value!s}f"
    return "NAN" if np.isnan(value) else f"{'-' * bool(value < 0)}INFINITY"


def _call(node: Node, starts: str) -> str:
    """These functions are in the template."""
    whole = node.operands[0].size
    if node.operation == "matmul":
        return f"matmul({starts}, {', '.join(map(str, node.detail))});"
    if node.operation == "row":
        return f"row({starts}, {whole // node.size}, {node.size});"
    return f"reduce_{node.detail}({starts}, {node.size}, {whole // node.size});"


def _by_source(node: Node) -> list[tuple[Node, np.ndarray, np.ndarray]]:
    parts, start = [], 0
    for source in node.operands:
        places = np.flatnonzero((node.detail >= start) & (node.detail < start + source.size))
        parts.append((source, places, node.detail[places] - start))
        start += source.size
    return parts


def _runs(places: np.ndarray, indices: np.ndarray) -> list[tuple[int, ...]]:
    """Each has a count, and the first and the step of both. It stops once there are too many."""
    runs: list[tuple[int, ...]] = []
    while len(places) and len(runs) <= _MOST_RUNS:
        steps = np.diff([places, indices]) if len(places) > 1 else np.zeros((2, 1), int)
        count = min(np.r_[(steps == steps[:, :1]).all(axis=0), False].argmin() + 1, len(places))
        runs.append((count, places[0], steps[0, 0], indices[0], steps[1, 0]))
        places, indices = places[count:], indices[count:]
    return runs


def _line(first: int, step: int) -> str:
    terms = [str(first)] * bool(first) + ["i" if step == 1 else f"{step} * i"] * bool(step)
    return " + ".join(terms) or "0"


def _loop(count: int, statement: str) -> str:
    return statement if count == 1 else f"for (int i = 0; i < {count}; i++) {statement}"


def _wrapped(cells: list[str]) -> str:
    return "\n".join(", ".join(cells[n : n + 6]) + "," for n in range(0, len(cells), 6))
