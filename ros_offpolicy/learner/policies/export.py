"""The acting network as a policy file. It is traced once; later versions only refill its weights."""

import contextlib
import json
import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from ros_offpolicy.core.errors import SettingsError, blame
from ros_offpolicy.core.policy import DEMONSTRATED_CHANGE, NOISE_SCALE, SCENES, Policy
from ros_offpolicy.core.spaces import BASE_ACTION, BASE_PLAN
from ros_offpolicy.core.view import View
from ros_offpolicy.learner.acting import Acting, stored_name

_NOISE = "actor.noise"
"""It is an input with a default, so that a file can be run on observations alone."""
_PLACEHOLDER = "ros_offpolicy/"
_WITHOUT_BRANCHES = ("ros_offpolicy.", "stable_baselines3.", "sb3_contrib.", "torch.nn.")


def load_policy_file(acting: Acting, algorithm: Any, path: Path) -> None:
    """Give the acting network and the normaliser the weights of one of their own policy files."""
    stored = {part.name: torch.tensor(onnx.numpy_helper.to_array(part)) for part in onnx.load(path).graph.initializer}
    if acting.chunked:
        algorithm.load_actor({name[6:]: value for name, value in stored.items() if name.startswith("actor.")})
    for name, value in acting.weights().items():
        if name in stored:
            value.copy_(stored[name])


def _rename(graph: Any, ours: set[str]) -> None:
    """Torch names a value after its operation, so its `mean` may be ours too. Ours get their names only now."""

    def renamed(name: str) -> str:
        return f"{name}/inner" if name in ours else stored_name(name).removeprefix(_PLACEHOLDER)

    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = renamed(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs) if attribute.HasField("g") else attribute.graphs:
                _rename(inner, ours)


def _convert(network: torch.nn.Module, inputs: tuple[torch.Tensor, ...], names: Any, trace: bool) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            inputs,
            file.name,
            dynamo=not trace,
            dynamic_axes={name: {0: "batch"} for name in names["input_names"]},
            dynamic_shapes=None if trace else (tuple({0: "batch"} for _ in inputs),),
            external_data=False,
            verbose=False,
            # These three keep each weight under its own name, even if it begins equal to another.
            optimize=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
            **names,
        )
        proto = onnx.load(file.name)
    for value in [value for value in proto.graph.input if value.name not in (*names["input_names"], _NOISE)]:
        proto.graph.input.remove(value)
    return proto


def to_onnx(network: torch.nn.Module, spaces: dict[str, Any], outputs: Sequence[str]) -> Any:
    """`network` must be in evaluation mode. It takes a batch of each of `spaces`, and gives the first few `outputs`."""
    device = next(network.buffers()).device
    inputs = tuple(torch.tensor(np.array([space.sample()] * 2), device=device) for space in spaces.values())
    outputs = outputs[: len(network(*inputs))]
    if clash := set(spaces) & set(outputs):
        raise ValueError(f"rename the observation key '{clash.pop()}', which is the name of an output")
    names = {
        "input_names": [_PLACEHOLDER + name for name in spaces],
        "output_names": [_PLACEHOLDER + name for name in outputs],
    }
    proto = None
    # Tracing starts a run 4 s sooner. It would freeze the branches of a user's module, and torch may remove it.
    if all(type(module).__module__.startswith(_WITHOUT_BRANCHES) for module in network.modules()):
        with contextlib.suppress(Exception):
            proto = _convert(network, inputs, names, trace=True)
    proto = proto or _convert(network, inputs, names, trace=False)
    _rename(proto.graph, {*spaces, *outputs})
    proto.ClearField("metadata_props")
    for graph in (proto.graph, *proto.functions):
        for part in (graph, *graph.node, *graph.value_info):
            part.ClearField("metadata_props")  # stack traces, with this machine's paths
            part.ClearField("doc_string")
    return proto


class Exporter:
    def __init__(self, acting: Acting) -> None:
        self._acting = acting
        modes = {module: module.training for module in acting.modules()}
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        try:
            self._template = to_onnx(acting.eval(), acting.inputs, acting.outputs).SerializeToString()
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise SettingsError(f"the acting network cannot be exported to ONNX: {cause}") from error
        except Exception as error:
            raise SettingsError(f"the acting network cannot be exported: {blame(error)}") from error
        for module, mode in modes.items():
            module.training = mode

    def export(self, version: int, demonstrated_change: Any = None, scenes: str = "") -> bytes:
        proto = onnx.ModelProto.FromString(self._template)  # a message that is kept never frees a replaced field
        weights, metadata = self._acting.weights(), dict[str, Any]()
        for initializer in proto.graph.initializer:
            if initializer.name in weights:
                initializer.raw_data = weights[initializer.name].cpu().numpy().tobytes()
        if self._acting.chunked:
            scale = self._acting.actor.noise_scale().tolist()  # type: ignore[operator]
            metadata = {"format": 4 if BASE_PLAN in self._acting.inputs else 3, NOISE_SCALE: json.dumps(scale)}
        return _finished(proto, self._acting.file_view, version, demonstrated_change, scenes, metadata)


def base_alone(view: View, version: int, demonstrated_change: Any = None, scenes: str = "") -> bytes:
    """A policy that only passes its base policy's action on."""

    def value(name: str, space: Any) -> Any:
        kind = onnx.helper.np_dtype_to_tensor_dtype(space.dtype)
        return onnx.helper.make_tensor_value_info(name, kind, ["batch", *space.shape])

    inputs = [value(*pair) for pair in (view.inputs | {BASE_ACTION: view.spaces.action}).items()]
    passing = onnx.helper.make_node("Identity", [BASE_ACTION], ["action"])
    graph = onnx.helper.make_graph([passing], "base", inputs, [value("action", view.spaces.action)])
    proto = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9)
    return _finished(proto, view, version, demonstrated_change, scenes, {})


def _finished(proto: Any, view: View, version: int, change: Any, scenes: str, more: dict[str, Any]) -> bytes:
    metadata = {"format": 1, "version": version, "spaces": json.dumps(view.spaces.describe())}
    if not view.plain:
        options = {key: getattr(view, key) for key in ("history", "frame_stack", "max_correction")}
        metadata |= {"format": 2, "view": json.dumps(options)}
    if change is not None:
        metadata[DEMONSTRATED_CHANGE] = json.dumps(change.tolist())
    for key, value in (metadata | more | ({SCENES: scenes} if scenes else {})).items():
        proto.metadata_props.add(key=key, value=str(value))
    model = proto.SerializeToString()
    Policy(model, "the exported network")  # or every robot would refuse it, and the run would never learn
    return model
