"""A pretrained ResNet as an encoder's ONNX file, from a camera's bytes to where each feature is."""

import itertools

import numpy as np
from onnx import TensorProto

from ros_offpolicy.core.graph import Graph, Value

Weights = dict[str, np.ndarray]


def resnet_encoder(weights: Weights, mean: list[float], std: list[float], stages: int) -> bytes:
    """`weights` have the names of torchvision and timm."""
    graph = Graph()
    x = graph("Transpose", graph("Cast", Value(graph, "image"), to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    x = (x - 255.0 * np.reshape(mean, (3, 1, 1))) / (255.0 * np.reshape(std, (3, 1, 1)))
    x = graph("Relu", _convolve(x, weights, "conv1", "bn1", 2))
    x = graph("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, stages + 1):
        names = (f"layer{stage}.{i}" for i in itertools.count())
        for i, name in enumerate(itertools.takewhile(lambda name: f"{name}.conv1.weight" in weights, names)):
            x = _block(x, weights, name, 2 if stage > 1 and i == 0 else 1)
    graph("Concat", *_centres(x), axis=1, output="features")
    image = ("image", TensorProto.UINT8, ["batch", "height", "width", 3])
    return graph.serialize("encoder", [image], [("features", TensorProto.FLOAT, ["batch", "size"])])


def _convolve(x: Value, weights: Weights, convolution: str, norm: str, stride: int) -> Value:
    kernel = weights[f"{convolution}.weight"]
    x = x.graph("Conv", x, kernel, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)
    parts = (weights[f"{norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var"))
    return x.graph("BatchNormalization", x, *parts)


def _block(x: Value, weights: Weights, name: str, stride: int) -> Value:
    y, depth = x, 3 if f"{name}.conv3.weight" in weights else 2
    for i in range(1, depth + 1):
        y = x.graph("Relu", y) if i > 1 else y
        y = _convolve(y, weights, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == depth - 1 else 1)
    if f"{name}.downsample.0.weight" in weights:
        x = _convolve(x, weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return x.graph("Relu", x + y)


def _centres(x: Value) -> list[Value]:
    """Each channel's centre of energy, down and then across, from -1 to 1. Pooling would lose where things are."""
    graph, energy = x.graph, x * x + 1e-6
    total, centres = graph("ReduceSum", energy, [2, 3], keepdims=0), []
    for axis in (2, 3):
        size = graph("Cast", graph("Gather", graph("Shape", x), axis), to=TensorProto.FLOAT)
        places = graph("Range", 1.0, size * 2.0, 2.0) / size - 1.0
        centres.append(graph("MatMul", graph("ReduceSum", energy, [5 - axis], keepdims=0), places) / total)
    return centres
