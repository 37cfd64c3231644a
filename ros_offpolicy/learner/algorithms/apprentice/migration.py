"""A stored apprentice whose actor was a plain MLP, as a flow that acts exactly alike. Its critics start anew."""

import torch
from torch import Tensor, nn

from ros_offpolicy.learner.algorithms.apprentice.actor import ChunkActor


def is_plain(weights: dict[str, Tensor]) -> bool:
    return "layers.0.weight" in weights


@torch.no_grad()
def take_plain(actor: ChunkActor, weights: dict[str, Tensor]) -> None:
    """The flow is as wide and as deep at least. It ignores its noise, and gives that action for every knot."""
    features = {name.removeprefix("features."): value for name, value in weights.items()}
    actor.features.load_state_dict({name: features.get(name, own) for name, own in actor.features.state_dict().items()})
    count = sum(name.startswith("layers.") for name in weights) // 2
    *hidden, last = ((weights[f"layers.{i}.weight"], weights[f"layers.{i}.bias"]) for i in range(count))
    layers, width = [layer for layer in actor.flow if isinstance(layer, nn.Linear)], last[0].shape[1]
    hidden += [(torch.eye(width), torch.zeros(width))] * (len(layers) - count)
    knots = actor.noise.shape[1]
    for layer, (weight, bias) in zip(layers, [*hidden, (last[0].repeat(knots, 1), last[1].repeat(knots))], strict=True):
        layer.weight[: len(weight)].zero_()[:, : weight.shape[1]] = weight
        layer.bias[: len(bias)] = bias
