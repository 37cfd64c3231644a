"""XQC's networks: batch normalisation of the inputs and before each ReLU, and weights of unit norm."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ros_offpolicy.learner.algorithms.extractors import as_vector, vector_size

EPSILON, _MOMENTUM = 1e-3, 0.01
LOG_STD = (-10.0, 2.0)


class Networks(nn.Module):
    """`count` MLPs of one shape. Activations are (networks, features, rows), so a feature's batch lies together."""

    statistics: Tensor
    """The running means and variances, which is all that a robot knows of batches."""
    batches: Tensor

    def __init__(self, count: int, sizes: Sequence[int]) -> None:
        super().__init__()
        self.count, self.widths = count, [count * size for size in sizes[:-1]]
        self.weights = nn.ParameterList(
            torch.stack([nn.init.orthogonal_(torch.empty(outputs, inputs)) for _ in range(count)])
            for inputs, outputs in itertools.pairwise(sizes)
        )
        self.bias = nn.Parameter(torch.zeros(count, sizes[-1], 1))
        self.gain, self.shift = nn.Parameter(torch.ones(sum(self.widths))), nn.Parameter(torch.zeros(sum(self.widths)))
        self.register_buffer("statistics", torch.stack([self.shift, self.gain]).detach())
        self.register_buffer("batches", torch.zeros(()))
        self.project()

    def forward(self, inputs: Tensor, of_batch: bool = False, track: bool = False) -> Tensor:
        """With `of_batch`, these rows' own statistics serve. With `track`, the running ones follow those."""
        x, found = inputs.T.expand(self.count, -1, -1), []
        parts = (self.layers(values) for values in (self.gain, self.shift, *self.statistics))
        for i, (weight, gain, shift, mean, variance) in enumerate(zip(self.weights, *parts, strict=True)):
            if of_batch:
                variance, mean = torch.var_mean(x, 2, correction=0, keepdim=True)
                found.append(torch.stack([mean, variance]).detach().flatten(1))
            # The next normalisation undoes a shift of the inputs, so Adam would only chase its rounding errors.
            x = torch.addcmul(shift if i else shift.detach(), x - mean, gain * torch.rsqrt(variance + EPSILON))
            x = weight @ (x.relu() if i else x)
        if track:
            self.follow(torch.cat(found, 1))
        return x + self.bias

    def layers(self, values: Tensor) -> list[Tensor]:
        return [part.view(self.count, -1, 1) for part in values.split(self.widths)]

    def follow(self, statistics: Tensor) -> None:
        """The first batches count in full, or the first policies would take their inputs for normalised already."""
        self.batches += 1
        self.statistics.lerp_(statistics, self.batches.reciprocal().clamp_(min=_MOMENTUM))

    @torch.no_grad()
    def project(self) -> None:
        for weight in self.weights:
            weight /= torch.linalg.vector_norm(weight, dim=2, keepdim=True)


class XQCActor(nn.Module):
    def __init__(self, space: Any, actions: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self._space = space
        self.size = vector_size(space)
        self.networks = Networks(1, [self.size, *hidden, 2 * actions])

    def vector(self, observations: Any) -> Tensor:
        return as_vector(observations, self._space)

    def forward(self, observations: Any) -> tuple[Tensor, Tensor]:
        """What `networks` gives, in half as many operations: each robot loads this several times a second."""
        networks, x = self.networks, self.vector(observations)
        means, variances = networks.statistics[0], networks.statistics[1]
        scales = networks.gain / (variances + EPSILON).sqrt()
        offsets = networks.shift - means * scales
        layers = zip(networks.weights, scales.split(networks.widths), offsets.split(networks.widths), strict=True)
        for i, (weight, scale, offset) in enumerate(layers):
            x = x * scale + offset
            x = nn.functional.linear(x.relu() if i else x, weight[0])
        mean, log_std = (x + networks.bias.flatten()).chunk(2, 1)
        return mean, log_std.clamp(*LOG_STD).exp()


def sample(outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From the actor's outputs: actions as rows, minus their log-probabilities, and the noise before the tanh."""
    mean, log_std = outputs[0].T.chunk(2, 1)
    log_std, noise = log_std.clamp(*LOG_STD), torch.randn(mean.shape, device=mean.device)
    spread = log_std.exp() * noise
    raw = mean + spread
    log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
    negative_log_probability = torch.addcmul(log_slope + log_std, noise, noise, value=0.5).sum(1, keepdim=True)
    return raw.tanh(), negative_log_probability + 0.5 * mean.shape[1] * math.log(2 * math.pi), spread
