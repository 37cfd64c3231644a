"""A policy file with its ONNX base policy inside, so that it runs under bare ONNX Runtime."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, version_converter

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.loading import policy_file
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.spaces import BASE_ACTION, BASE_PLAN
from ros_offpolicy.core.view import View
from ros_offpolicy.learner.policies.export import base_alone
from ros_offpolicy.robot.base import label_for
from ros_offpolicy.robot.base.actions import Actions
from ros_offpolicy.robot.base.feeds import Feeds
from ros_offpolicy.robot.base.inputs import fitted
from ros_offpolicy.robot.base.onnx_file import OnnxFile

_PREFIX = "base/"


def container(spec: BasePolicy, view: View, example: bytes) -> Callable[[bytes], bytes]:
    """A base is contained if it gives one action for the observation as it stands. Any other stays a separate file."""
    if (label := label_for(spec)) != view.spaces.base:
        raise SettingsError(f"base_policy: the learner's {spec.source} is not the file that the robots have")
    base, action = OnnxFile(Path(policy_file(spec.source)), label, spec, probe=False), view.spaces.action
    units = Actions(spec, view.spaces, base.description)
    single = base.gives_one(int(np.prod(action.shape)))
    if not single or base.memory or spec.constants:
        return lambda model: model
    try:
        feeds = Feeds(spec, view, {}, base.description, units)
    except SettingsError:  # it takes frames that the policy sees only through an encoder; the robots have checked it
        return lambda model: model
    unchanged = all(fitted(base.shapes[name], part.shape) for name, part in feeds.parts.items())
    plain = unchanged and not (feeds.converted or any(feeds.sizes.values()))
    return _Container(base, feeds, units, view, example) if plain else lambda model: model


class _Container:
    def __init__(self, base: OnnxFile, feeds: Feeds, units: Actions, view: View, example: bytes) -> None:
        try:
            theirs, ours = onnx.load(base.path), onnx.ModelProto.FromString(example)
            self._opset = max(map(_opset, (theirs, ours)))
            self._base = compose.add_prefix(_converted(theirs, self._opset), _PREFIX, rename_functions=False)
            self._before: list[onnx.NodeProto] = []
            self._connect(base, feeds, units, view)
            for model in (example, base_alone(view, 0)):
                Policy(self(model), "the result")
        except Exception as error:  # neither ONNX's errors nor its converter's share a narrower base
            raise SettingsError(
                f"base_policy: {base.path} cannot be put inside a policy file ({' '.join(str(error).split())[:300]}); "
                f"export it with opset {_opset(onnx.ModelProto.FromString(example))}, or call it from a function"
            ) from error

    def __call__(self, policy: bytes) -> bytes:
        model = onnx.ModelProto.FromString(policy)
        if {value.name for value in model.graph.input} & {BASE_ACTION, BASE_PLAN} != {BASE_ACTION}:
            return policy
        model, base = _converted(model, self._opset), self._base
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

    def _connect(self, base: OnnxFile, feeds: Feeds, units: Actions, view: View) -> None:
        """The same steps as on a robot."""
        action = view.spaces.action
        for name, part in feeds.parts.items():
            value, dtype = part.key, base.dtypes[name]
            if part.key in view.stacked and not part.stacked:
                size = part.shape[view.stacked[part.key]]
                value = _add(self._before, "Slice", value, [-size], [2**31], [view.stacked[part.key] or 1])
            value = _add(self._before, "Reshape", value, fitted(base.shapes[name], part.shape))
            value = _add(self._before, "Cast", value, to=helper.np_dtype_to_tensor_dtype(dtype))
            if part.is_image and base.divisor(name) != 1:
                value = _add(self._before, "Div", value, dtype.type(base.divisor(name)))
            self._before.append(helper.make_node("Identity", [value], [_PREFIX + name]))
        nodes = list(self._before)
        value = _add(nodes, "Reshape", _PREFIX + base.output, (1, *action.shape))
        value = _add(nodes, "Cast", value, to=helper.np_dtype_to_tensor_dtype(action.dtype))
        if not view.spaces.discrete:
            value = _add(nodes, "Add", _add(nodes, "Mul", value, np.float32(units.scale)), np.float32(units.offset))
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
