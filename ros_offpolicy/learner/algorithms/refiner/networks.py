"""The refiner's networks."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.algorithms.features import Features
from ros_offpolicy.learner.algorithms.keypoint_motion import KeypointMotion
from ros_offpolicy.learner.algorithms.refiner.anchors import Anchors

_MODEL_WIDTH = 128
_LASSO = 0.003
_LASSO_WITH_ANCHORS = 6e-5
"""No difference between a joint and an object's place is a feature, so the actor needs nearly all of its inputs."""


class FeaturesWithBase(Features):
    """The observation's last numbers, the base policy's action, are handed on at the end, times `leans`.

    For a `robot` with absolute positions, all networks take and give those as offsets: see `Anchors`.
    """

    leans: Tensor
    """1 for an actor that corrects the base policy, and 0 for one that replaces it."""

    def __init__(self, space: Any, actions: int, robot: Spaces) -> None:
        super().__init__(space, left_out=actions)
        self.size += actions
        self.anchors = Anchors(len(self.mean), robot.action, robot.positions) if robot.positions else None
        self.register_buffer("leans", torch.ones(1))

    def forward(self, observations: Any, imagined: Tensor | None = None) -> Tensor:
        """`imagined` are numbers in place of the observation's."""
        base = self.to_offsets(observations, self.vectors(observations)[:, len(self.mean) :])
        own = self.of(self.numbers(observations) if imagined is None else imagined)
        return torch.cat([own, self.leans * base], 1)

    def to_imitate(self, observations: Any, offsets: Tensor, motion: KeypointMotion) -> tuple[Tensor, Tensor]:
        """The features of examples, and what the actor should give for them."""
        if not self.anchors:
            return self(observations), offsets
        moved, offsets = self.anchors.stray(offsets)
        return self(observations, motion(self.numbers(observations), moved)), offsets

    def to_offsets(self, observations: Any, actions: Tensor) -> Tensor:
        return self.anchors.to_offsets(self.numbers(observations), actions) if self.anchors else actions

    def to_actions(self, observations: Any, offsets: Tensor) -> Tensor:
        return self.anchors.to_actions(self.numbers(observations), offsets) if self.anchors else offsets


class RefinerActor(nn.Module):
    """It has no normalisation between its layers, which would keep it from going on straight beyond what it saw."""

    def __init__(self, features: FeaturesWithBase, hidden: Sequence[int], actions: int, max_correction: float) -> None:
        super().__init__()
        self.features, self._max_correction = features, max_correction
        self.layers: Any = nn.ModuleList(
            nn.Linear(*sizes) for sizes in itertools.pairwise([features.size, *hidden, actions])
        )

    @property
    def needs_base(self) -> bool:
        return bool(self.features.leans)

    def forward(self, observations: Any) -> Tensor:
        return self.features.to_actions(observations, self.act(self.features(observations)))

    def act(self, features: Tensor) -> Tensor:
        x = features
        for i, layer in enumerate(self.layers):
            x = layer(x.relu() if i else x)
        actions = features[..., -self.layers[-1].out_features :] + self._max_correction * x.tanh()
        return actions + (actions.clamp(-1, 1) - actions).detach()  # one that is at a bound can still be drawn back

    def lasso(self) -> Tensor:
        return (_LASSO_WITH_ANCHORS if self.features.anchors else _LASSO) * self.layers[0].weight.norm(dim=0).sum()


class Model(nn.Module):
    """The features after one step. Most of an action's effect is the same everywhere, so that has a path of its own."""

    step_sizes: Tensor

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(features + actions, _MODEL_WIDTH), nn.Linear(_MODEL_WIDTH, features)
        self.direct = nn.Linear(actions, features)
        self.register_buffer("step_sizes", torch.ones(features))

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        change = self.output(self.hidden(torch.cat([features, 3 * actions], -1)).relu()) + self.direct(actions)
        return torch.addcmul(features, self.step_sizes, change)


class Critics(nn.Module):
    """`count` MLPs as one batched product. LayerNorm bounds their values for actions that nobody took."""

    def __init__(self, count: int, inputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        sizes = list(itertools.pairwise([inputs, *hidden, 1]))
        weights = [torch.empty(count, rows, columns).uniform_(-1, 1) / rows**0.5 for rows, columns in sizes]
        weights[-1] /= 10
        self.weights = nn.ParameterList(weights)
        self.biases = nn.ParameterList(torch.zeros(count, 1, columns) for _, columns in sizes)
        self.count, self._layers = count, list(zip(self.weights, self.biases, strict=True))

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:
        """As (critics, rows, 1)."""
        x = torch.cat([features, actions], -1).expand(self.count, -1, -1)
        for i, (weight, bias) in enumerate(self._layers):
            x = torch.baddbmm(bias, nn.functional.layer_norm(x, x.shape[2:]).relu() if i else x, weight)
        return x
