"""The part of a policy that takes the frames."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from ros_offpolicy.core.spaces import BASE_ACTION, Spaces, is_image
from ros_offpolicy.core.view import FEATURES, HISTORY
from ros_offpolicy.learner.vision.keypoints import Keypoints
from ros_offpolicy.learner.vision.recipe import Recipe


class LearnedEncoder(nn.Module):
    """It gives each camera's keypoints. These learn to forecast the next action, and the state at a few waypoints.

    The state is the observation's other numbers. A robot goes to the things that matter, so the keypoints must show
    those. The forecast itself is not given to the algorithm, which would copy its errors.
    """

    mean: Tensor
    spread: Tensor
    """These two are of the state."""
    forecast_mean: Tensor
    forecast_spread: Tensor

    def __init__(self, seen: Spaces, recipe: Recipe) -> None:
        super().__init__()
        inputs = seen.inputs
        self.cameras = [key for key, space in inputs.items() if is_image(space)]
        self.vectors = [
            key for key, own in inputs.items() if own.dtype == np.float32 and key not in (HISTORY, BASE_ACTION)
        ]
        self.keypoints: Any = nn.ModuleList(Keypoints(inputs[key], recipe) for key in self.cameras)
        self.actions = [i for i in range(seen.action.low.size) if not (self.vectors and i in seen.positions)]
        """The numbers of the action that it forecasts. A measured position's would be less precise than its steps."""
        self._recipe = recipe
        numbers = sum(inputs[key].low.size for key in self.vectors)
        size = len(self.actions) + len(recipe.waypoints) * numbers
        self.space = Box(-np.inf, np.inf, (2 * recipe.keypoints * len(self.cameras),))
        self.head: Any = nn.Sequential(
            nn.Linear(self.space.shape[0] + numbers, recipe.width),
            nn.ReLU(),
            nn.Linear(recipe.width, recipe.width),
            nn.ReLU(),
            nn.Linear(recipe.width, size),
        )
        for name, count in {"": numbers, "forecast_": size}.items():
            self.register_buffer(f"{name}mean", torch.zeros(count))
            self.register_buffer(f"{name}spread", torch.ones(count))

    def forward(self, inputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """The inputs with `FEATURES` in place of the images; and each camera's keypoints, with their weights."""
        points = self._points(inputs)
        others = {key: value for key, value in inputs.items() if key not in self.cameras}
        weighted = torch.cat([points, self._reliance().expand_as(points[..., :1])], 3)
        return others | {FEATURES: points.flatten(1)}, weighted

    def forecast(self, inputs: dict[str, Tensor]) -> Tensor:
        """The action and the way to each waypoint, in units of their spread."""
        seen = self._points(inputs).flatten(1)
        if self.vectors:
            state = (torch.cat([inputs[key].flatten(1) for key in self.vectors], 1) - self.mean) / self.spread
            seen = torch.cat([seen, state + self._recipe.state_noise * torch.randn_like(state)], 1)
        return self.head(seen)

    def errors(self, count: int) -> np.ndarray:
        """Of so many rows of features, as they may be in a new episode."""
        recipe, cameras = self._recipe, len(self.cameras)
        own, shared = torch.randn(count, cameras, recipe.keypoints, 2), torch.randn(count, cameras, 1, 2)
        return (recipe.keypoint_error * own + recipe.view_error * shared).flatten(1).numpy()

    def _points(self, inputs: dict[str, Tensor]) -> Tensor:
        networks = zip(self.cameras, self.keypoints, strict=True)
        return torch.stack([network(inputs[key]) for key, network in networks], 1)

    def _reliance(self) -> Tensor:
        """The size of each keypoint's weights in the head, from 0 to 1."""
        shape = len(self.cameras), self._recipe.keypoints, 2
        weights = self.head[0].weight[:, : shape[0] * shape[1] * 2].reshape(-1, *shape)
        sizes = weights.square().sum((0, 3)).sqrt()[None, :, :, None]
        return (sizes - sizes.min()) / (sizes.max() - sizes.min() + 1e-9)
