"""A program as an ONNX model, in operators that every runtime has."""

from importlib.metadata import version
from typing import Any

import numpy as np

from magpilot.core.errors import needing
from magpilot.deployment.program import Node, Program

_OPSET, _IR_VERSION = 18, 8
_COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_COMPARISONS["eq"] = "Equal"
_REDUCTIONS = {"add": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin"}


class _Graph:
    def __init__(self) -> None:
        with needing("onnx"):
            import onnx
        self.onnx, self.nodes, self.constants = onnx, [], []  # type: ignore[var-annotated]

    def constant(self, values: Any, kind: type = np.int64) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(values, kind), name))
        return name

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"v{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def shaped(self, value: str, *shape: int) -> str:
        return self.add("Reshape", value, self.constant(shape))

    def cast(self, value: str, kind: str = "FLOAT") -> str:
        return self.add("Cast", value, to=getattr(self.onnx.TensorProto, kind))

    def of(self, node: Node, inputs: list[str]) -> str:
        add = self.add
        match node.operation:
            case "input":
                return node.detail
            case "constant":
                return self.constant(node.detail, np.float32)
            case "take":
                return add("Gather", add("Concat", *inputs, axis=0), self.constant(node.detail))
            case "row":
                ends = (0, node.operands[0].size // node.size - 1)
                number = add("Clip", inputs[1], *(self.constant(end, np.float32) for end in ends))
                rows = self.shaped(inputs[0], -1, node.size)
                return self.shaped(add("Gather", rows, self.cast(number, "INT64")), -1)
            case "matmul":
                batches, height, inner, width = node.detail
                left = self.shaped(inputs[0], batches, height, inner)
                return self.shaped(
                    add("MatMul", left, self.shaped(inputs[1], -1, inner, width)), -1
                )
            case "reduce":
                rows = self.shaped(inputs[0], node.size, -1)
                if node.detail in _REDUCTIONS:
                    return add(_REDUCTIONS[node.detail], rows, self.constant([1]), keepdims=0)
                return self.cast(add(f"Arg{node.detail[3:].title()}", rows, axis=1, keepdims=0))
            case "where":
                return add("Where", self.cast(inputs[0], "BOOL"), inputs[2], inputs[1])
            case "ne":
                return self.cast(add("Not", add("Equal", *inputs)))
            case "expm1":
                return add("Sub", add("Exp", *inputs), self.constant([1], np.float32))
            case "log1p":
                return add("Log", add("Add", *inputs, self.constant([1], np.float32)))
            case name if name in _COMPARISONS:
                return self.cast(add(_COMPARISONS[name], *inputs))
        return add(node.operation.title(), *inputs)


def onnx_model(program: Program, about: dict[str, str]) -> bytes:
    graph = _Graph()
    helper, names = graph.onnx.helper, {}  # type: ignore[var-annotated]
    for node in program.nodes:
        names[node] = graph.of(node, [names[operand] for operand in node.operands])
    for name, node in program.outputs.items():
        graph.add("Identity", names[node], output=name)
    inputs, outputs = (
        [helper.make_tensor_value_info(n, graph.onnx.TensorProto.FLOAT, [v.size]) for n, v in side]
        for side in (program.inputs.items(), program.outputs.items())
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "controller", inputs, outputs, graph.constants),
        producer_name="magpilot",
        producer_version=version("magpilot"),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    helper.set_model_props(model, about)
    graph.onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
