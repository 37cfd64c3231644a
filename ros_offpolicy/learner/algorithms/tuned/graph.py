"""Arithmetic on torch's tensors as one call of ONNX Runtime, which needs no Python between its operations."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto
from torch import Tensor

from ros_offpolicy.core.graph import Graph, Value


class TensorGraph(Graph):
    """Operands may also be tensors. Each run reads those anew, where they lie."""

    def __init__(self) -> None:
        super().__init__()
        self._read: dict[str, Tensor] = {}
        self._written: dict[str, Tensor] = {}

    def name_of(self, operand: Any) -> str:
        if not isinstance(operand, Tensor):
            return super().name_of(operand)
        self._read[name := f"tensor{operand.data_ptr()}{list(operand.shape)}"] = operand
        return name

    def write(self, value: Value, into: Tensor) -> None:
        self._written[value.name] = into

    def finish(self) -> None:
        inputs, outputs = (
            [(name, TensorProto.FLOAT, tensor.shape) for name, tensor in tensors.items()]
            for tensors in (self._read, self._written)
        )
        model, options = self.serialize("update", inputs, outputs), onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._binding = binding = self._session.io_binding()
        for bind, tensors in ((binding.bind_input, self._read), (binding.bind_output, self._written)):
            for name, tensor in tensors.items():
                assert tensor.is_contiguous()
                bind(name, "cpu", 0, np.float32, tuple(tensor.shape), tensor.data_ptr())

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)
