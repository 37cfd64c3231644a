"""What the apprentice's policy file holds: a flow that proposes chunks, and the critics that choose one."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ros_offpolicy.learner.algorithms.apprentice.chunks import Chunks
from ros_offpolicy.learner.algorithms.apprentice.recipe import Recipe
from ros_offpolicy.learner.algorithms.extractors import vector_size
from ros_offpolicy.learner.algorithms.features import Features

_NEVER = 1e3
"""Far above any value."""


def mlp(sizes: Sequence[int], normalized: bool) -> nn.Sequential:
    """LayerNorm bounds a critic's values for actions that nobody took. It would keep an actor from extrapolating."""
    network = nn.Sequential()
    for inputs, outputs in itertools.pairwise(sizes[:-1]):
        network.extend([nn.Linear(inputs, outputs), *[nn.LayerNorm(outputs)] * normalized, nn.ReLU()])
    return network.append(nn.Linear(sizes[-2], sizes[-1]))


class ChunkActor(nn.Module):
    """The flow predicts clean knots from noisy ones. To predict the noise, it would have to carry all of that through
    its layers, which fails for a hand with 28 joints.
    """

    noise: Tensor
    """Where each candidate begins. A robot gives new noise for each chunk."""
    untrusted: Tensor
    """1 for each candidate that the critics may not choose yet."""

    def __init__(self, space: Any, actions: int, recipe: Recipe) -> None:
        super().__init__()
        self._recipe, size = recipe, recipe.knots * actions
        self.features = Features(space)
        self.chunks = Chunks(vector_size(space), actions, recipe)
        self.flow = mlp([self.features.size + size + 1, *recipe.actor_widths, size], normalized=False)
        critic = [self.features.size + 2 * actions, *recipe.critic_widths, 1]
        self.critics = nn.ModuleList(mlp(critic, normalized=True) for _ in range(recipe.critics))
        self.register_buffer("noise", torch.randn(recipe.candidates, recipe.knots, actions))
        self.register_buffer("untrusted", (torch.arange(recipe.candidates) > 0).float())

    def forward(self, observations: Any) -> Tensor:
        """As (rows, steps, numbers)."""
        vectors, steps = self.features.vectors(observations), self._recipe.flow_steps
        features = self.features.of(vectors)[:, None].expand(-1, len(self.noise), -1)
        knots = (self._recipe.temperature * self.noise).expand(vectors.shape[0], -1, -1, -1)
        for step in range(steps):
            time = torch.full_like(features[..., :1], step / steps)
            clean, _ = self.clean(self.flow(self.flow_input(features, knots, time)))
            knots = knots + (clean - knots) / (steps - step)
        candidates = self.chunks.to_steps @ knots
        pairs = torch.cat([features, self.chunks.halves(candidates)], -1)
        values = torch.cat([critic(pairs) for critic in self.critics], -1).amin(-1) - _NEVER * self.untrusted
        chosen = values.argmax(1)[:, None] == torch.arange(len(self.noise), device=values.device)
        best = (chosen[..., None, None] * candidates).sum(1)
        return self.chunks.actions(vectors, best)[:, : self.chunks.length]

    def flow_input(self, features: Tensor, knots: Tensor, time: Tensor) -> Tensor:
        """Pure noise says nothing, so at the time 0 the flow is a plain clone."""
        return torch.cat([features, time * knots.flatten(-2), 2 * time - 1], -1)

    def clean(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """The knots for the flow's output, and their derivative by it."""
        chunks, squashed = self.chunks, output.tanh().reshape(*output.shape[:-1], *self.noise.shape[1:])
        scale = chunks.bound / chunks.spread
        return scale * squashed - chunks.centre / chunks.spread, scale * (1 - squashed.square())

    def noise_scale(self) -> Tensor:
        """What `noise_std` is multiplied by. It would drown someone who used a tenth of a range, and chunks that are
        drawn explore by themselves.
        """
        return (2 * self.chunks.spread / self.chunks.length).clamp(max=1)
