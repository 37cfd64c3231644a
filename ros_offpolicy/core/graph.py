"""Writing an ONNX graph as Python expressions.

Policies know their encoder by a hash of its file, so the names and versions that this writes must never change.
"""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper


class Value:
    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    def __add__(self, other: Any) -> "Value":
        return self.graph("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.graph("Sub", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.graph("Mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.graph("Div", self, other)


class Graph:
    """Operands are values, or constants that NumPy takes."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, operation: str, *operands: Any, output: str = "", **attributes: Any) -> Value:
        name = output or f"value_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operation, list(map(self.name_of, operands)), [name], **attributes))
        return Value(self, name)

    def name_of(self, operand: Any) -> str:
        if isinstance(operand, Value):
            return operand.name
        array = np.asarray(operand)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, name := f"constant_{len(self._constants)}"))
        return name

    def serialize(self, name: str, inputs: list[Any], outputs: list[Any]) -> bytes:
        """Each input and output is its name, its element type and its shape."""
        inputs, outputs = ([helper.make_tensor_value_info(*end) for end in ends] for ends in (inputs, outputs))
        graph = helper.make_graph(self._nodes, name, inputs, outputs, self._constants)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()
