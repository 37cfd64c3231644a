"""From a camera's frame to a few places in it, by a spatial softmax (Levine et al., 2016)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ros_offpolicy.core.spaces import channel_axis
from ros_offpolicy.learner.vision.recipe import Recipe

_DARKEST = 4.0
"""Levels that are added to a frame's brightness before it is divided by that."""


class Keypoints(nn.Module):
    """Its first layer takes whole patches, as one matrix product. On a CPU that beats a convolution severalfold."""

    grid: Tensor
    context: Any

    def __init__(self, space: Any, recipe: Recipe) -> None:
        super().__init__()
        self._channels_first = channel_axis(space) == 0
        height, width, channels = np.moveaxis(space.low, channel_axis(space), -1).shape
        side = max(1, min(round(math.sqrt(height * width) / recipe.cells), height, width))
        self._pool = max(1, side // 4)
        self._patch = side // self._pool
        self._cells = height // self._pool // self._patch, width // self._pool // self._patch
        self.patches = nn.Linear(channels * self._patch**2, recipe.channels)
        self.maps = nn.Linear(recipe.channels, recipe.keypoints, bias=False)
        context: Any = nn.Sequential(
            nn.AvgPool2d(2, ceil_mode=True),
            nn.Conv2d(recipe.channels, recipe.context_channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(recipe.context_channels, recipe.keypoints, 1, bias=False),
            nn.Upsample(scale_factor=2),
        )
        self.context = context.to(memory_format=torch.channels_last)
        with torch.no_grad():
            self.patches.weight.mul_(3)
            self.patches.bias.mul_(3)
            self.context[3].weight.zero_()
        self._sharpness = recipe.sharpness
        centres = [
            (2 * torch.arange(n) + 1) * self._pool * self._patch / full - 1
            for n, full in zip(self._cells, (height, width), strict=True)
        ]
        self.register_buffer("grid", torch.cartesian_prod(*centres).reshape(-1, 2))

    def forward(self, frames: Tensor) -> Tensor:
        """As (frames, keypoints, 2): down and across, from -1 to 1."""
        return self.attention(frames) @ self.grid

    def attention(self, frames: Tensor) -> Tensor:
        """As (frames, keypoints, cells). Each keypoint's sums to 1."""
        (rows, columns), hidden = self._cells, self.patches(self.cut(frames)).relu_()
        maps = self.maps(hidden).permute(0, 3, 1, 2) + self.context(hidden.permute(0, 3, 1, 2))[:, :, :rows, :columns]
        return (self._sharpness * maps.flatten(2)).softmax(2)

    def cut(self, frames: Tensor) -> Tensor:
        """As (frames, rows, columns, a patch's numbers), relative to each frame's brightness."""
        (rows, columns), patch = self._cells, self._patch
        pixels = frames.permute(0, 2, 3, 1).float() if self._channels_first else frames.float()
        if self._pool > 1:
            pixels = nn.functional.avg_pool2d(pixels.permute(0, 3, 1, 2), self._pool).permute(0, 2, 3, 1)
        pixels = pixels[:, : rows * patch, : columns * patch]
        patches = pixels.reshape(-1, rows, patch, columns, self.patches.in_features // patch).transpose(2, 3).flatten(3)
        return patches * (patches.flatten(1).mean(1)[:, None, None, None] + _DARKEST).reciprocal() - 1


class Augmentation:
    """What a camera does to a frame from one day to the next: a slight shift, other light, and noise."""

    def __init__(self, space: Any, recipe: Recipe, device: torch.device) -> None:
        self._axis, self._recipe, self._device = channel_axis(space), recipe, device
        self._noise = torch.randn(2 * space.low.size, device=device)  # fresh noise would cost more than the network

    def __call__(self, frames: Any, random: np.random.Generator, shift: bool = True) -> Tensor:
        recipe, count = self._recipe, len(frames)
        pixels = np.moveaxis(np.array(frames), self._axis + (self._axis == 0), -1)
        height, width, channels = pixels.shape[1:]
        most = round(recipe.shift * width) * shift
        padded = np.pad(pixels, [(0, 0), (most, most), (most, most), (0, 0)], "edge")
        corners = random.integers(2 * most + 1, size=(count, 2))
        shifted = np.array(
            [own[top : top + height, left : left + width] for own, (top, left) in zip(padded, corners, strict=True)]
        )
        gains = random.uniform(1 - recipe.light, 1 + recipe.light, (count, 1, 1)) * random.normal(
            1, recipe.tint, (count, 1, channels)
        )
        rows = torch.as_tensor(shifted, device=self._device).flatten(2).float()
        rows *= torch.as_tensor(np.tile(gains, width), dtype=torch.float32, device=self._device)
        noise = self._noise[random.integers(rows[0].numel()) :][: rows[0].numel()].view_as(rows[0])
        seen = rows.add_(noise, alpha=random.uniform(0, recipe.noise)).clamp_(0, 255).view(shifted.shape)
        return seen.permute(0, 3, 1, 2) if self._axis == 0 else seen
