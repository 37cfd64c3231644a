"""Chunks of actions as the networks see them: a few knots of offsets, in units of their demonstrated spread."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, interpolate

from ros_offpolicy.learner.algorithms.apprentice.recipe import Recipe

_LEAST_SPREAD = 0.01


class Chunks(nn.Module):
    """An offset is an action's distance from its anchor, which is the measured value of the position that it commands.

    A joint's range is some fifty of its steps, so in that unit a clone's errors would exceed its steps. Other numbers
    have the anchor 0. Actions are in [-1, 1]. No shape depends on the demonstrations, so a policy file is traced once.
    """

    anchors: Tensor
    """With `bias`, from an observation's vector to each number's anchor."""
    bias: Tensor
    bound: Tensor
    reach: Tensor
    """The largest offset at each played step. So haste never commands a jump far beyond any that was shown."""
    centre: Tensor
    spread: Tensor
    usual: Tensor
    """The root mean square of a position's next offset. It is 0 for any other number."""
    length: Tensor
    """So many steps are played."""
    to_steps: Tensor
    to_knots: Tensor
    to_halves: Tensor
    """The critics see the mean of each half of the played steps."""

    def __init__(self, numbers: int, actions: int, recipe: Recipe) -> None:
        super().__init__()
        self._recipe, longest = recipe, recipe.longest_chunk
        self.register_buffer("anchors", torch.zeros(numbers, actions))
        for name, value in {"bias": 0, "bound": 1, "centre": 0, "spread": 1, "usual": 0}.items():
            self.register_buffer(name, torch.full((actions,), float(value)))
        self.register_buffer("reach", torch.full((longest, actions), 2.0))
        self.register_buffer("length", torch.tensor(1))
        self.register_buffer("to_steps", torch.zeros(longest, recipe.knots))
        self.register_buffer("to_knots", torch.zeros(recipe.knots, longest))
        self.register_buffer("to_halves", torch.zeros(2, longest))
        self.set_length(1)

    def set_length(self, length: int) -> None:
        self.length.fill_(length)
        knots = self._recipe.knots
        lines = interpolate(torch.eye(knots)[None], length, mode="linear", align_corners=True)[0].T
        lines = lines if length > 1 else torch.full((1, knots), 1 / knots)
        self.to_steps.zero_()[:length] = lines
        self.to_knots.zero_()[:, :length] = torch.linalg.pinv(lines)
        self.to_halves.zero_()[:, :length] = adaptive_avg_pool1d(torch.eye(length)[None], 2)[0].T

    def fit_length(self, episodes: list[Tensor], most: float) -> None:
        """From each episode's actions. A script's jump within a step or two, and a person's take their time."""
        variance, changes = 2 * torch.cat(episodes).var(0, correction=0).sum(), []
        for lag in range(1, int(most) + 1):
            changes.append(torch.cat([(part[lag:] - part[:-lag]).square().sum(1) for part in episodes]).mean())
        steady = sum(
            bool(change - changes[0] < self._recipe.chunk_change * (variance - changes[0])) for change in changes
        )
        self.set_length(max(1, steady))

    def anchor_to_positions(self, before: Tensor, actions: Tensor, after: Tensor, space: Any) -> None:
        """Find the numbers of an action that an observed number follows. `space` has the robot's units."""
        if not before.shape[1]:
            return
        moves = after - before
        for i, (low, high) in enumerate(zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)):
            half, middle = (high - low) / 2, (high + low) / 2
            offsets = actions[:, i, None] - (before - middle) / (half or 1)
            distance, nearest = offsets.square().mean(0).sqrt().min(0)
            pull = torch.cosine_similarity(offsets[:, nearest], moves[:, nearest], 0)
            spread = actions[:, i].std(correction=0)
            if distance < self._recipe.anchor_distance * spread and pull > self._recipe.anchor_pull:
                self.anchors[nearest, i], self.bias[i], self.usual[i] = 1 / half, -middle / half, distance

    def fit(self, vectors: Tensor, actions: Tensor) -> None:
        """`actions` are those that follow each vector, as (rows, steps, numbers)."""
        offsets, positions = actions - self._anchor(vectors), self.usual > 0
        spread, self.centre[:] = torch.std_mean(offsets, (0, 1), correction=0)
        self.spread[:] = spread.clamp(min=_LEAST_SPREAD)
        largest = self._recipe.offset_room * offsets.abs().amax(0)
        self.bound[:] = torch.where(positions, largest.amax(0), 1)
        self.reach[: self.length] = torch.where(positions, largest, 2)

    def scaled(self, vectors: Tensor, actions: Tensor) -> Tensor:
        return (actions - self._anchor(vectors) - self.centre) / self.spread

    def knots(self, scaled: Tensor) -> Tensor:
        return self.to_knots[:, : scaled.shape[1]] @ scaled

    def halves(self, scaled: Tensor) -> Tensor:
        return (self.to_halves[:, : scaled.shape[-2]] @ scaled).flatten(-2)

    def actions(self, vectors: Tensor, scaled: Tensor) -> Tensor:
        offsets = (self.centre + self.spread * scaled).minimum(self.reach).maximum(-self.reach)
        return (self._anchor(vectors) + offsets).clamp(-1, 1)

    def stray(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """A random change of each example's pose, and actions that lead back from there.

        Offsets add up, so a robot that leaves the examples' path would otherwise go on straight for ever. The same
        for velocities teaches a robot to undo its own progress.
        """
        away = torch.randn_like(actions[:, 0]) * torch.rand_like(actions[:, 0, :1]) * (self._recipe.stray * self.usual)
        left = (1 - self._recipe.stray_return) ** torch.arange(1, actions.shape[1] + 1, device=away.device)
        moved = away @ torch.where(self.anchors != 0, 1 / self.anchors, 0).T
        return moved, actions + left[:, None] * away[:, None]

    def _anchor(self, vectors: Tensor) -> Tensor:
        return (vectors @ self.anchors + self.bias)[:, None]
