"""The acting network as a policy file. It is traced once; later versions only refill its weights."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import POLICY_FORMAT
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.replay.normalizer import Normalizer


class Acting(torch.nn.Module):
    """From the environment's observations to its action, then whatever a robot needs to explore around that."""

    low: torch.Tensor
    high: torch.Tensor

    def __init__(self, model: Any, normalizer: Normalizer, spaces: Spaces) -> None:
        super().__init__()
        self.normalizer, self._spaces = normalizer, spaces
        self.network = model.q_net if spaces.discrete else model.actor
        self.outputs = ["action"]
        if hasattr(self.network, "get_action_dist_params"):
            self.outputs += ["mean", "std", "latent"] if model.use_sde else ["mean", "std"]
        if not spaces.discrete:
            self.register_buffer("low", torch.tensor(spaces.action.low, device=model.device))
            self.register_buffer("high", torch.tensor(spaces.action.high, device=model.device))

    def forward(self, *observations: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = self.normalizer(dict(zip(self._spaces.inputs, observations, strict=True)))
        if self._spaces.discrete:
            return (self.network(inputs).argmax(1) + int(self._spaces.action.start),)
        if self.outputs == ["action"]:
            return (self._in_units(self.network(inputs)),)
        mean, log_std, sde = self.network.get_action_dist_params(inputs)
        spread = (self.network.action_dist.get_std(log_std), sde["latent_sde"]) if sde else (log_std.exp(),)
        return self._in_units(mean.tanh()), mean, *spread

    def _in_units(self, unit: torch.Tensor) -> torch.Tensor:
        action = self.low + 0.5 * (unit.reshape(-1, *self.low.shape) + 1) * (self.high - self.low)
        return torch.minimum(action, self.high)  # rounding may pass the upper bound


def load_policy_file(model: Any, normalizer: Normalizer, spaces: Spaces, path: Path) -> None:
    """Give the acting network and the normaliser the weights of one of their own policy files."""
    weights = Acting(model, normalizer, spaces).state_dict()
    for initializer in onnx.load(path).graph.initializer:
        if initializer.name in weights:
            weights[initializer.name].copy_(torch.tensor(onnx.numpy_helper.to_array(initializer)))


class Exporter:
    def __init__(self, model: Any, normalizer: Normalizer, spaces: Spaces) -> None:
        self._acting = acting = Acting(model, normalizer, spaces).eval()
        self._spaces = json.dumps(spaces.describe())
        example = spaces.copy_observation(spaces.observation.sample())
        inputs = tuple(torch.tensor(value, device=model.device).repeat_interleave(2, 0) for value in example.values())
        if clash := set(spaces.inputs) & set(acting.outputs):
            raise SettingsError(
                f"rename the observation key '{clash.pop()}': the policy file has an output of that name"
            )
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                program: Any = torch.onnx.export(
                    acting,
                    inputs,
                    input_names=list(spaces.inputs),
                    output_names=acting.outputs,
                    dynamic_shapes=(tuple({0: "batch"} for _ in inputs),),
                    dynamo=True,
                    optimize=False,  # keeps the weights under their own names
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise SettingsError(f"the acting network cannot be exported to ONNX: {cause}") from error
        proto = program.model_proto
        proto.ClearField("metadata_props")
        for graph in (proto.graph, *proto.functions):
            for part in (graph, *graph.node, *graph.value_info):
                part.ClearField("metadata_props")  # stack traces, with this machine's paths
                part.ClearField("doc_string")
        self._template = proto.SerializeToString()

    def export(self, version: int) -> bytes:
        proto = onnx.ModelProto.FromString(self._template)  # a message that is kept never frees a replaced field
        weights = self._acting.state_dict()
        for initializer in proto.graph.initializer:
            if initializer.name in weights:
                initializer.raw_data = weights[initializer.name].cpu().numpy().tobytes()
        for key, value in (("format", POLICY_FORMAT), ("version", version), ("spaces", self._spaces)):
            proto.metadata_props.add(key=key, value=str(value))
        return proto.SerializeToString()
