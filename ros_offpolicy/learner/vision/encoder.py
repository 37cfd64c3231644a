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
    """From each camera's keypoints it forecasts the next action, and the state at a few waypoints of the episode.

    The state is the observation's other numbers. A robot goes to the things that matter, so the waypoints stand in for
    their poses. Unlike keypoints, the forecast keeps its meaning as it learns, and so do the features in replay.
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
        self._recipe, self._actions = recipe, len(self.actions)
        numbers = sum(inputs[key].low.size for key in self.vectors)
        size = self._actions + len(recipe.waypoints) * numbers
        self.head: Any = nn.Sequential(
            nn.Linear(2 * recipe.keypoints * len(self.cameras) + numbers, recipe.width),
            nn.ReLU(),
            nn.Linear(recipe.width, recipe.width),
            nn.ReLU(),
            nn.Linear(recipe.width, size),
        )
        self.space = Box(-np.inf, np.inf, (size,))
        for name, count in {"": numbers, "forecast_": size}.items():
            self.register_buffer(f"{name}mean", torch.zeros(count))
            self.register_buffer(f"{name}spread", torch.ones(count))

    def forward(self, inputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """The inputs with `FEATURES` in place of the images; and each camera's keypoints, with their weights."""
        forecast, points = self.forecast(inputs)
        features = self.forecast_mean + self.forecast_spread * forecast
        if self.vectors:
            here = self._state(inputs).repeat(1, len(self._recipe.waypoints))
            features = torch.cat([features[:, : self._actions], features[:, self._actions :] + here], 1)
        others = {key: value for key, value in inputs.items() if key not in self.cameras}
        return others | {FEATURES: features}, torch.cat([points, self._reliance().expand_as(points[..., :1])], 3)

    def forecast(self, inputs: dict[str, Tensor], state_noise: float = 0.0) -> tuple[Tensor, Tensor]:
        """The action and the way to each waypoint, in units of their spread; and the keypoints."""
        networks = zip(self.cameras, self.keypoints, strict=True)
        points = torch.stack([network(inputs[key]) for key, network in networks], 1)
        seen = points.flatten(1)
        if self.vectors:
            state = (self._state(inputs) - self.mean) / self.spread
            seen = torch.cat([seen, state + state_noise * torch.randn_like(state) if state_noise else state], 1)
        return self.head(seen), points

    def expected_errors(self) -> np.ndarray:
        """Of each feature, in a new episode."""
        action = self._recipe.action_error * self.forecast_spread[: self._actions]
        waypoints = self._recipe.waypoint_error * self.spread.repeat(len(self._recipe.waypoints))
        return torch.cat([action, waypoints]).cpu().numpy()

    def _state(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.cat([inputs[key].flatten(1) for key in self.vectors], 1)

    def _reliance(self) -> Tensor:
        """The size of each keypoint's weights in the head, from 0 to 1."""
        shape = len(self.cameras), self._recipe.keypoints, 2
        weights = self.head[0].weight[:, : shape[0] * shape[1] * 2].reshape(-1, *shape)
        sizes = weights.square().sum((0, 3)).sqrt()[None, :, :, None]
        return (sizes - sizes.min()) / (sizes.max() - sizes.min() + 1e-9)
