"""`ros-offpolicy encoder`: a pretrained ResNet as an ONNX file, from a camera's bytes to where each feature is."""

import argparse
import itertools
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.core.imports import require

DEFAULT = "timm/resnet18.a1_in1k"


class Graph:
    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights, self.nodes, self.constants = weights, list[Any](), list[Any]()

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        from onnx import helper, numpy_helper

        names = []
        for value in inputs:
            if not isinstance(value, str):
                value = np.asarray(value, np.float32 if np.asarray(value).dtype.kind == "f" else np.int64)
                self.constants.append(numpy_helper.from_array(value, f"constant_{len(self.constants)}"))
                value = self.constants[-1].name
            names.append(value)
        self.nodes.append(helper.make_node(operation, names, [f"value_{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def convolve(self, x: str, convolution: str, norm: str, stride: int = 1) -> str:
        kernel = self.weights[f"{convolution}.weight"]
        x = self("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
        parts = (self.weights[f"{norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var"))
        return self("BatchNormalization", x, *parts)

    def block(self, x: str, name: str, stride: int) -> str:
        y, depth = x, 3 if f"{name}.conv3.weight" in self.weights else 2
        for i in range(1, depth + 1):
            y = self.convolve(
                self("Relu", y) if i > 1 else y, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == depth - 1 else 1
            )
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self("Relu", self("Add", x, y))

    def centres(self, x: str) -> str:
        """Each channel's centre of energy, down and then across, from -1 to 1. Pooling would lose where things are."""
        energy = self("Add", self("Mul", x, x), 1e-6)
        total, centres = self("ReduceSum", energy, [2, 3], keepdims=0), []
        for axis in (2, 3):
            size = self("Cast", self("Gather", self("Shape", x), axis), to=1)
            places = self("Sub", self("Div", self("Range", 1.0, self("Mul", size, 2.0), 2.0), size), 1.0)
            centres.append(
                self("Div", self("MatMul", self("ReduceSum", energy, [5 - axis], keepdims=0), places), total)
            )
        return self("Concat", *centres, axis=1)


def resnet_encoder(weights: dict[str, np.ndarray], mean: list[float], std: list[float], stages: int) -> bytes:
    """`weights` have the names of torchvision and timm."""
    from onnx import TensorProto, helper

    graph = Graph(weights)
    x = graph("Transpose", graph("Cast", "image", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    x = graph("Div", graph("Sub", x, 255.0 * np.reshape(mean, (3, 1, 1))), 255.0 * np.reshape(std, (3, 1, 1)))
    x = graph(
        "MaxPool",
        graph("Relu", graph.convolve(x, "conv1", "bn1", 2)),
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1] * 4,
    )
    for stage in range(1, stages + 1):
        names = (f"layer{stage}.{i}" for i in itertools.count())
        for i, name in enumerate(itertools.takewhile(lambda name: f"{name}.conv1.weight" in weights, names)):
            x = graph.block(x, name, 2 if stage > 1 and i == 0 else 1)
    graph.centres(x)
    graph.nodes[-1].output[0] = "features"
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["batch", "height", "width", 3])
    features = helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", "size"])
    whole = helper.make_graph(graph.nodes, "encoder", [image], [features], graph.constants)
    return helper.make_model(whole, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.words) > 1 or arguments.overrides:
        raise SettingsError("give at most one model: its name on Hugging Face, or a folder with its files")
    require("encoders")
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    model, output = "".join(arguments.words) or DEFAULT, Path(arguments.output).expanduser()

    def file(name: str) -> Path:
        folder = Path(model).expanduser()
        return folder / name if folder.is_dir() else Path(hf_hub_download(model, name))

    try:
        config = json.loads(file("config.json").read_bytes())
        if not re.fullmatch(r"resnet(18|34|50|101|152)", str(config.get("architecture"))):
            raise ValueError(f"it is not one of timm's plain ResNets, such as {DEFAULT}")
        stated = config["pretrained_cfg"]
        encoder = resnet_encoder(load_file(file("model.safetensors")), stated["mean"], stated["std"], arguments.stages)
    except Exception as error:  # the hub's and the format's errors share no narrower base
        raise SettingsError(f"cannot make an encoder from {model}: {' '.join(str(error).split())}") from error
    write_atomically(output, encoder)
    print(f"wrote {output}; keep it, since a policy that is trained with it works with no other")
