"""What the apprentice's policy file holds: a flow that proposes chunks, and the critics that choose one."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ros_offpolicy.learner.algorithms.apprentice.chunks import Chunks
from ros_offpolicy.learner.algorithms.apprentice.recipe import Recipe
from ros_offpolicy.learner.algorithms.features import Features

NEVER = 1e3
"""Far above any value."""


def mlp(sizes: Sequence[int]) -> nn.Sequential:
    network = nn.Sequential()
    for inputs, outputs in itertools.pairwise(sizes[:-1]):
        network.extend([nn.Linear(inputs, outputs), nn.ReLU()])
    return network.append(nn.Linear(sizes[-2], sizes[-1]))


class ChunkActor(nn.Module):
    """The flow predicts clean knots from noisy ones. To predict the noise, it would have to carry all of that through
    its layers, which fails for a hand with 28 joints.
    """

    noise: Tensor
    """Where each candidate begins. A robot gives new noise for each chunk."""
    untrusted: Tensor
    """1 for each candidate that the critics may not choose yet."""
    gate: Tensor
    """With a base policy: the flow's candidates take part only if a standard normal number is below this.

    At `NEVER`, the base is left out.
    """

    def __init__(self, space: Any, actions: int, recipe: Recipe, with_base: bool = False) -> None:
        super().__init__()
        self._recipe, size, self.with_base = recipe, recipe.knots * actions, with_base
        self.features = Features(space, left_out=actions * with_base)
        self.chunks = Chunks(len(self.features.mean), actions, recipe)
        self.flow = mlp([self.features.size + size + 1, *recipe.actor_widths, size])
        critic = [self.features.size + 2 * actions, *recipe.critic_widths, 1]
        self.critics = nn.ModuleList(mlp(critic) for _ in range(recipe.critics))
        self.register_buffer("noise", torch.randn(recipe.candidates, recipe.knots, actions))
        self.of_base = recipe.base_candidates * with_base
        self.register_buffer("untrusted", (torch.arange(recipe.candidates) >= max(1, self.of_base)).float())
        if with_base:
            self.register_buffer("gate", torch.tensor(-NEVER))

    @property
    def needs_base(self) -> bool:
        return self.with_base and bool(self.gate < NEVER)

    def forward(self, observations: Any) -> Tensor:
        """As (rows, steps, numbers)."""
        return self.choose(observations)[0]

    def choose(self, observations: Any, base: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The best chunk for each row, and whether that is a variant of the `base` policy's."""
        vectors, steps, untrusted = self.features.numbers(observations), self._recipe.flow_steps, self.untrusted
        features = self.features.of(vectors)[:, None].expand(-1, len(self.noise), -1)
        knots = (self._recipe.temperature * self.noise).expand(vectors.shape[0], -1, -1, -1)
        for step in range(steps):
            time = torch.full_like(features[..., :1], step / steps)
            clean, _ = self.clean(self.flow(self.flow_input(features, knots, time)))
            knots = knots + (clean - knots) / (steps - step)
        candidates = self.chunks.to_steps @ knots
        if base is not None:
            variants = self._variants(base)
            scaled = self.chunks.scaled(vectors, variants.flatten(1, 2)).reshape(variants.shape)
            candidates = torch.cat([scaled, candidates[:, self.of_base :]], 1)
            of_flow = torch.arange(len(self.noise), device=base.device) >= self.of_base
            untrusted = untrusted + (of_flow & (self.noise[0, -1, 0] > self.gate)).float()
        pairs = torch.cat([features, self.chunks.halves(candidates)], -1)
        values = torch.cat([critic(pairs) for critic in self.critics], -1).amin(-1) - NEVER * untrusted
        chosen = values.argmax(1)[:, None] == torch.arange(len(self.noise), device=values.device)
        best = self.chunks.actions(vectors, (chosen[..., None, None] * candidates).sum(1))
        picked = chosen[:, : self.of_base].float()
        from_base = picked.sum(1) > 0
        if base is not None:  # whose chunk no reach of ours binds
            best = torch.where(from_base[:, None, None], (picked[..., None, None] * variants).sum(1), best)
        return best[:, : self.chunks.length], from_base

    def _variants(self, base: Tensor) -> Tensor:
        """As (rows, candidates, steps, numbers). Each shift grows over the chunk."""
        chunks, recipe = self.chunks, self._recipe
        size = torch.where(chunks.usual > 0, recipe.position_shift * chunks.usual, recipe.other_shift * chunks.spread)
        steps = torch.arange(1, recipe.longest_chunk + 1, device=base.device)
        ramp = (steps / chunks.length).clamp(max=1)[:, None]
        return (base[:, None, : len(ramp)] + ramp * size * self.noise[: self.of_base, :1]).clamp(-1, 1)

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
