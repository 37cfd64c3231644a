"""The acting network as a policy file. It is traced once; later versions only refill its weights."""

import contextlib
import json
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch

from ros_offpolicy.core.errors import SettingsError, blame
from ros_offpolicy.core.files import POLICY_FORMAT
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.replay.normalizer import Normalizer

_OUTPUTS = ("action", "mean", "std", "latent")
_PLACEHOLDER = "ros_offpolicy/"
_WITHOUT_BRANCHES = ("ros_offpolicy.", "stable_baselines3.", "sb3_contrib.", "torch.nn.")


class Acting(torch.nn.Module):
    """From the environment's observations to its action, then whatever a robot needs to explore around that."""

    low: torch.Tensor
    high: torch.Tensor

    def __init__(self, actor: torch.nn.Module, normalizer: Normalizer, spaces: Spaces) -> None:
        super().__init__()
        self.actor, self.normalizer, self._spaces = actor, normalizer, spaces
        if not spaces.discrete:
            self.register_buffer("low", torch.tensor(spaces.action.low, device=normalizer.returns.mean.device))
            self.register_buffer("high", torch.tensor(spaces.action.high, device=self.low.device))

    def forward(self, *observations: torch.Tensor) -> tuple[torch.Tensor, ...]:
        output = self.actor(self.normalizer(dict(zip(self._spaces.inputs, observations, strict=True))))
        if self._spaces.discrete:
            return (output.argmax(1) + int(self._spaces.action.start),)
        if isinstance(output, torch.Tensor):
            return (self._in_units(output),)
        mean, std, *latent = output
        return self._in_units(mean.tanh()), mean, std if latent else std.expand_as(mean), *latent

    def weights(self) -> dict[str, torch.Tensor]:
        """By their names in a policy file."""
        return {_stored_name(name): value for name, value in self.state_dict().items()}

    def _in_units(self, unit: torch.Tensor) -> torch.Tensor:
        action = self.low + 0.5 * (unit.reshape(-1, *self.low.shape) + 1) * (self.high - self.low)
        return torch.minimum(torch.maximum(action, self.low), self.high)  # rounding may pass a bound


def _stored_name(name: str) -> str:
    return name.removeprefix("actor.") if name.startswith("actor.network.") else name


def load_policy_file(actor: torch.nn.Module, normalizer: Normalizer, spaces: Spaces, path: Path) -> None:
    """Give the acting network and the normaliser the weights of one of their own policy files."""
    weights = Acting(actor, normalizer, spaces).weights()
    for initializer in onnx.load(path).graph.initializer:
        if initializer.name in weights:
            weights[initializer.name].copy_(torch.tensor(onnx.numpy_helper.to_array(initializer)))


def _rename(graph: Any, ours: set[str]) -> None:
    """Torch names a value after its operation, so its `mean` may be ours too. Ours get their names only now."""

    def renamed(name: str) -> str:
        return f"{name}/inner" if name in ours else _stored_name(name).removeprefix(_PLACEHOLDER)

    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = renamed(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs) if attribute.HasField("g") else attribute.graphs:
                _rename(inner, ours)


def _convert(acting: Acting, inputs: tuple[torch.Tensor, ...], names: Any, trace: bool) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            acting,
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
    del proto.graph.input[len(inputs) :]
    return proto


def _template(acting: Acting, spaces: Spaces, device: torch.device) -> bytes:
    """`acting` must be in evaluation mode."""
    example = spaces.copy_observation(spaces.observation.sample())
    inputs = tuple(torch.tensor(value, device=device).repeat_interleave(2, 0) for value in example.values())
    outputs = _OUTPUTS[: len(acting(*inputs))]
    if clash := set(spaces.inputs) & set(outputs):
        raise ValueError(f"rename the observation key '{clash.pop()}', which is the name of an output")
    names = {
        "input_names": [_PLACEHOLDER + name for name in spaces.inputs],
        "output_names": [_PLACEHOLDER + name for name in outputs],
    }
    proto = None
    # Tracing starts a run 4 s sooner. It would freeze the branches of a user's module, and torch may remove it.
    if all(type(module).__module__.startswith(_WITHOUT_BRANCHES) for module in acting.modules()):
        with contextlib.suppress(Exception):
            proto = _convert(acting, inputs, names, trace=True)
    proto = proto or _convert(acting, inputs, names, trace=False)
    _rename(proto.graph, {*spaces.inputs, *outputs})
    proto.ClearField("metadata_props")
    for graph in (proto.graph, *proto.functions):
        for part in (graph, *graph.node, *graph.value_info):
            part.ClearField("metadata_props")  # stack traces, with this machine's paths
            part.ClearField("doc_string")
    return proto.SerializeToString()


class Exporter:
    def __init__(self, actor: torch.nn.Module, normalizer: Normalizer, spaces: Spaces) -> None:
        self._acting = acting = Acting(actor, normalizer, spaces)
        self._spaces = spaces
        modes = {module: module.training for module in acting.modules()}
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        try:
            self._template = _template(acting.eval(), spaces, normalizer.returns.mean.device)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise SettingsError(f"the acting network cannot be exported to ONNX: {cause}") from error
        except Exception as error:
            raise SettingsError(f"the acting network cannot be exported: {blame(error)}") from error
        for module, mode in modes.items():
            module.training = mode

    def export(self, version: int) -> bytes:
        proto = onnx.ModelProto.FromString(self._template)  # a message that is kept never frees a replaced field
        weights = self._acting.weights()
        for initializer in proto.graph.initializer:
            if initializer.name in weights:
                initializer.raw_data = weights[initializer.name].cpu().numpy().tobytes()
        spaces = json.dumps(self._spaces.describe())
        for key, value in (("format", POLICY_FORMAT), ("version", version), ("spaces", spaces)):
            proto.metadata_props.add(key=key, value=str(value))
        model = proto.SerializeToString()
        Policy(model, "the exported network")  # or every robot would refuse it, and the run would never learn
        return model
