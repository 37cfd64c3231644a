"""Arithmetic on torch's tensors as one call of ONNX Runtime, which needs no Python between its operations."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor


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
    """Operands are values, constants, or tensors. Each run reads those tensors anew, where they lie."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._read: dict[str, Tensor] = {}
        self._written: dict[str, Tensor] = {}

    def __call__(self, operation: str, *operands: Any, **attributes: Any) -> Value:
        name = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operation, list(map(self._name, operands)), [name], **attributes))
        return Value(self, name)

    def write(self, value: Value, into: Tensor) -> None:
        self._written[value.name] = into

    def finish(self) -> None:
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, tensor.shape) for name, tensor in tensors.items()]
            for tensors in (self._read, self._written)
        )
        graph = helper.make_graph(self._nodes, "update", inputs, outputs, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self._binding = binding = self._session.io_binding()
        for bind, tensors in ((binding.bind_input, self._read), (binding.bind_output, self._written)):
            for name, tensor in tensors.items():
                assert tensor.is_contiguous()
                bind(name, "cpu", 0, np.float32, tuple(tensor.shape), tensor.data_ptr())

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def _name(self, operand: Any) -> str:
        if isinstance(operand, Value):
            return operand.name
        if isinstance(operand, Tensor):
            self._read[name := f"tensor{operand.data_ptr()}{list(operand.shape)}"] = operand
            return name
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, name := f"constant{len(self._constants)}"))
        return name
