"""Absolute positions as offsets from where the robot is, in units of the offsets that were demonstrated."""

from typing import Any

import torch
from torch import Tensor, nn

_ROOM = 1.25
"""An offset may be so many times the largest that was demonstrated."""
_LEAST_SCALE = 0.01
_STRAY = 2.4
"""The robot is imagined away from an example with a spread of up to so many usual offsets."""
_RETURN = 0.4
"""The share of that distance by which the example's action then leads back."""
_PAUSE_WEIGHT = 0.02
_FARTHEST = 0.5
"""An observed number that is further than this from a position's commands, on average, does not measure it."""


class Anchors(nn.Module):
    """A joint's range is some fifty of its steps. In that unit a clone's errors would exceed its steps, and no critic
    could tell two good actions apart.

    Actions are in [-1, 1] on both sides. Until `fit`, and for numbers that are no positions, the offset is the action.
    """

    weights: Tensor
    bias: Tensor
    scale: Tensor
    usual: Tensor
    """The root mean square of the demonstrated offsets."""

    def __init__(self, numbers: int, action_space: Any, positions: tuple[int, ...]) -> None:
        """An observation has so many `numbers`. `action_space` is in the robot's units."""
        super().__init__()
        self._low, self._high, self._positions = action_space.low.tolist(), action_space.high.tolist(), positions
        self.register_buffer("weights", torch.zeros(numbers, len(self._low)))
        self.register_buffer("bias", torch.zeros(len(self._low)))
        self.register_buffer("scale", torch.ones(len(self._low)))
        self.register_buffer("usual", torch.zeros(len(self._low)))

    def fit(self, observations: Tensor, actions: Tensor) -> None:
        """Each position's anchor is the observed number that stays nearest to its commands."""
        for i in self._positions if observations.shape[1] else ():
            half = (self._high[i] - self._low[i]) / 2
            middle = self._low[i] + half
            offsets = (actions[:, i, None] - (observations - middle) / half).abs()
            distance, nearest = offsets.mean(0).min(0)
            if distance < _FARTHEST:
                self.weights[nearest, i], self.bias[i] = 1 / half, -middle / half
                self.scale[i] = (_ROOM * offsets[:, nearest].max()).clamp(min=_LEAST_SCALE)
                self.usual[i] = offsets[:, nearest].square().mean().sqrt()

    def stray(self, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """A random change of each row's observation, and the offsets that lead back from there.

        Offsets add up, so a robot that leaves the examples' path would otherwise go on straight for ever.
        """
        away = torch.randn_like(offsets) * torch.rand_like(offsets[:, :1]) * (_STRAY * self.usual)
        back = (offsets - _RETURN * away / self.scale).clamp(-1, 1)
        return away @ torch.where(self.weights != 0, 1 / self.weights, 0).T, back

    def briskness(self, before: Tensor, after: Tensor) -> Tensor:
        """A weight for each step, which is small in a pause. Nothing in a state tells a policy when a pause ends."""
        moved = ((after - before) @ self.weights / self.usual.clamp(min=_LEAST_SCALE)).abs().amax(1, keepdim=True)
        weights = moved.clamp(_PAUSE_WEIGHT, 1)
        return weights / weights.mean()

    def to_offsets(self, observations: Tensor, actions: Tensor) -> Tensor:
        return ((actions - observations @ self.weights - self.bias) / self.scale).clamp(-1, 1)

    def to_actions(self, observations: Tensor, offsets: Tensor) -> Tensor:
        return (observations @ self.weights + self.bias + self.scale * offsets).clamp(-1, 1)
