"""A policy file with its ONNX base policy inside, so that it runs under bare ONNX Runtime."""

from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, version_converter

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.spaces import BASE_ACTION
from ros_offpolicy.core.view import View
from ros_offpolicy.robot.base.onnx_file import OnnxBase

_PREFIX = "base/"


class Container:
    """`example` is a policy that takes the base's action as an input."""

    def __init__(self, base: OnnxBase, view: View, example: bytes) -> None:
        try:
            theirs, ours = onnx.load(base.path), onnx.ModelProto.FromString(example)
            self._opset = max(map(_opset, (theirs, ours)))
            self._base = compose.add_prefix(_converted(theirs, self._opset), _PREFIX, rename_functions=False)
            self._before: list[onnx.NodeProto] = []
            self._connect(base, view)
            whole = Policy(self(example), "the result")
        except Exception as error:  # neither ONNX's errors nor its converter's share a narrower base
            raise SettingsError(
                f"base_policy: {base.path} cannot be put inside a policy file ({' '.join(str(error).split())[:300]}); "
                f"export it with opset {_opset(onnx.ModelProto.FromString(example))}, or call it from a function"
            ) from error
        assert BASE_ACTION not in whole.inputs

    def __call__(self, policy: bytes) -> bytes:
        model, base = _converted(onnx.ModelProto.FromString(policy), self._opset), self._base
        graph, nodes = model.graph, [*self._before, *base.graph.node, *self._after, *model.graph.node]
        inputs = [value for value in graph.input if value.name != BASE_ACTION]
        weights = [*graph.initializer, *base.graph.initializer]
        sparse = base.graph.sparse_initializer
        graph.CopyFrom(helper.make_graph(nodes, graph.name, inputs, graph.output, weights, sparse_initializer=sparse))
        domains = {"ai.onnx", *(entry.domain for entry in model.opset_import)}
        model.opset_import.extend(entry for entry in base.opset_import if entry.domain not in domains)
        model.functions.extend(base.functions)
        model.ir_version = max(model.ir_version, base.ir_version)
        return model.SerializeToString()

    def _connect(self, base: OnnxBase, view: View) -> None:
        """The same steps as `OnnxBase.act`."""
        action = view.spaces.action
        for name, (key, newest, shape, dtype) in base.feeds.items():
            value = key
            if newest and key in view.stacked:
                size = view.spaces.inputs[key].shape[view.stacked[key]]
                value = _add(self._before, "Slice", value, [-size], [2**31], [view.stacked[key] or 1])
            value = _add(self._before, "Reshape", value, shape)
            kind = helper.np_dtype_to_tensor_dtype(dtype)
            self._before.append(helper.make_node("Cast", [value], [_PREFIX + name], to=kind))
        nodes = list(self._before)
        value = _add(nodes, "Reshape", _PREFIX + base.output, (1, *action.shape))
        value = _add(nodes, "Cast", value, to=helper.np_dtype_to_tensor_dtype(action.dtype))
        if not view.spaces.discrete:
            value = _add(nodes, "Min", _add(nodes, "Max", value, action.low), action.high)
        self._after = [*nodes[len(self._before) :], helper.make_node("Identity", [value], [BASE_ACTION])]


def _add(nodes: list[onnx.NodeProto], operation: str, *operands: object, **attributes: Any) -> str:
    """Operands are names, or constants. Returns the name of the result."""
    names = [operand if isinstance(operand, str) else _constant(nodes, np.asarray(operand)) for operand in operands]
    nodes.append(helper.make_node(operation, names, [name := f"to_base/{len(nodes)}"], **attributes))
    return name


def _constant(nodes: list[onnx.NodeProto], values: np.ndarray) -> str:
    name = f"to_base/{len(nodes)}"
    nodes.append(helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(values)))
    return name


def _opset(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def _converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    return version_converter.convert_version(model, opset) if 0 < _opset(model) < opset else model
