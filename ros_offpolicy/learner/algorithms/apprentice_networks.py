"""The apprentice's networks, and the features that let them generalise from a few demonstrations."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.learner.algorithms.anchors import Anchors
from ros_offpolicy.learner.algorithms.extractors import as_vector, vector_size

_MOST_PAIRS, _MOMENTS, _MOST_CANDIDATES = 24, 12, 1024
_ROUNDING = 1e-6
_IN_STEP = 0.4
"""Two numbers are a pair if, at some moment of the task, their difference varies by under this share of either."""
_CLOSED, _MOST_CLOSED = 0.5, 10
_LEAST_SPREAD, _FARTHEST, _ZOOM = 0.05, 10.0, 4.0
_LASSO, _MODEL_WIDTH = 0.003, 128
_LEAST_SPREAD_WITH_ANCHORS = 0.01
"""Beside joints in radians, an object's place in metres varies little, and still decides the grasp."""
_LASSO_WITH_ANCHORS = 6e-5
"""No difference between a joint and an object's place is a feature, so the actor needs nearly all of its inputs."""


class Features(nn.Module):
    """The observation, scaled by the demonstrations' spread, and the differences that they bring to a steady value.

    A grasp depends on where the gripper is from the object, to a few millimetres, and ten episodes are too few for a
    network to find that among all coordinates. But it shows in them: halfway through, gripper and object are somewhere
    else in each episode, and their difference is the same. Each such difference is given plainly, and magnified near
    that value.

    The observation's last `passed` numbers, a base policy's action, are handed on at the end, times `leans`.

    For a `robot` with absolute positions, all networks take and give those as offsets: see `Anchors`.
    """

    mean: Tensor
    spread: Tensor
    differences: Tensor
    """A column for each pair. Those that are left over stay zero."""
    steady: Tensor
    leans: Tensor
    """1 for an actor that corrects the base policy, and 0 for one that replaces it."""

    def __init__(self, space: Any, passed: int = 0, robot: Spaces | None = None) -> None:
        super().__init__()
        self._space, numbers = space, vector_size(space) - passed
        pairs = max(1, min(_MOST_PAIRS, numbers * (numbers - 1) // 2))
        self.size = numbers + 2 * pairs + passed
        self._passes = bool(passed)
        self.anchors = Anchors(numbers, robot.action, robot.positions) if robot else None
        if passed:
            self.register_buffer("leans", torch.ones(1))
        self.register_buffer("mean", torch.zeros(numbers))
        self.register_buffer("spread", torch.ones(numbers))
        self.register_buffer("differences", torch.zeros(numbers, pairs))
        self.register_buffer("steady", torch.zeros(pairs))

    def forward(self, observations: Any, moved_by: Tensor | None = None) -> Tensor:
        vectors, numbers = as_vector(observations, self._space), len(self.mean)
        centred = vectors[:, :numbers] - (self.mean if moved_by is None else self.mean - moved_by)
        apart = centred @ self.differences - self.steady
        parts = [
            centred / self.spread,
            apart,
            (_ZOOM * apart).tanh(),
        ]
        parts += [self.leans * self.to_offsets(observations, vectors[:, numbers:])] if self._passes else []
        return torch.cat(parts, 1).clamp(-_FARTHEST, _FARTHEST)

    def to_imitate(self, observations: Any, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """The features of examples, and what the actor should give for them."""
        moved_by, offsets = self.anchors.stray(offsets) if self.anchors else (None, offsets)
        return self(observations, moved_by), offsets

    def numbers(self, observations: Any) -> Tensor:
        return as_vector(observations, self._space)[:, : len(self.mean)]

    def to_offsets(self, observations: Any, actions: Tensor) -> Tensor:
        return self.anchors.to_offsets(self.numbers(observations), actions) if self.anchors else actions

    def to_actions(self, observations: Any, offsets: Tensor) -> Tensor:
        return self.anchors.to_actions(self.numbers(observations), offsets) if self.anchors else offsets

    def fit(self, episodes: Sequence[Any], everywhere: Any = None) -> None:
        """Each episode is a batch of its observations, in order. `everywhere` is a batch that also has failures."""
        vectors = list(map(self.numbers, episodes))
        spread, self.mean[:] = torch.std_mean(rows := torch.cat(vectors), 0, correction=0)
        least = _LEAST_SPREAD_WITH_ANCHORS if self.anchors else _LEAST_SPREAD
        self.spread[:] = spread.clamp(min=min(least, float(spread.max()) / 4) or 1.0)
        moments = torch.stack([v[torch.linspace(0, len(v) - 1, _MOMENTS).round().long()] for v in vectors], 1)
        pairs = _pairs(moments, spread)[: len(self.steady)]
        for column, (i, j, moment) in enumerate(pairs):
            steady = (moments[moment, :, i] - moments[moment, :, j]).median()
            scale = (rows[:, i] - rows[:, j] - steady).square().mean().sqrt().clamp(min=0.05 * spread[i])
            self.differences[i, column], self.differences[j, column] = 1 / scale, -1 / scale
            self.steady[column] = (steady - self.mean[i] + self.mean[j]) / scale
        if everywhere is None:
            return
        closed = _closed(moments[-1], self.numbers(everywhere))
        closed = [pair for pair in closed if pair[:2] not in [known[:2] for known in pairs]][:_MOST_CLOSED]
        for column, (i, j, usual) in enumerate(closed, min(len(pairs), len(self.steady) - len(closed))):
            self.differences[:, column] = 0
            self.differences[i, column], self.differences[j, column] = 1 / usual, -1 / usual
            self.steady[column] = (self.mean[j] - self.mean[i]) / usual


def _closed(ends: Tensor, rows: Tensor) -> list[tuple[int, int, float]]:
    """The pairs that are much closer at the end of a success than they are elsewhere, and their usual distance.

    A controller that works half of the time succeeds where the goal happens to lie in its way. Its successes alone
    then hide that the goal matters.
    """
    spread = rows.std(0, correction=0)
    kept = spread.argsort(descending=True)[: min(_MOST_CANDIDATES, int((spread > 1e-3).sum()))].sort().values
    near, usual = (torch.cdist(part.T[kept], part.T[kept]) / len(part) ** 0.5 for part in (ends, rows))
    ratio = (near + 0.02 * torch.maximum(spread[kept, None], spread[kept])) / usual
    found = (ratio < _CLOSED).triu(1).nonzero()
    found = found[ratio[found[:, 0], found[:, 1]].argsort()[: _MOST_PAIRS + _MOST_CLOSED]]
    return [(int(kept[i]), int(kept[j]), float(usual[i, j])) for i, j in found.tolist()]


def _pairs(moments: Tensor, spread: Tensor) -> list[tuple[int, int, int]]:
    """From (moments, episodes, numbers): each pair and the moment at which it is steadiest, the steadiest first."""
    candidates = moments.std(1, correction=0).amax(0).argsort(descending=True)[:_MOST_CANDIDATES].sort().values
    moments, spread = moments[:, :, candidates], spread[candidates]
    # Numbers that hardly vary are no evidence. Nor is the rounding of a constant's mean, which would give a scale of 0.
    slight = 0.02 * spread + _ROUNDING * moments.abs().amax((0, 1)) + 1e-9
    floor = torch.maximum(slight[:, None], slight)
    least, when = torch.full_like(floor, _IN_STEP), torch.zeros_like(floor, dtype=torch.long)
    for moment, values in enumerate(moments):
        deviations = (values - values.mean(0)).T / len(values) ** 0.5
        sizes = deviations.norm(dim=1)
        ratio = (torch.cdist(deviations, deviations) + floor) / torch.minimum(sizes[:, None], sizes)
        when[ratio < least], least = moment, torch.minimum(least, ratio)
    found = (least < _IN_STEP).triu(1).nonzero()
    found = found[least[found[:, 0], found[:, 1]].argsort()[:_MOST_PAIRS]]
    return [(int(candidates[i]), int(candidates[j]), int(when[i, j])) for i, j in found.tolist()]


class ApprenticeActor(nn.Module):
    """It has no normalisation between its layers, which would keep it from going on straight beyond what it saw."""

    def __init__(
        self, features: Features, hidden: Sequence[int], actions: int, max_correction: float | None = None
    ) -> None:
        super().__init__()
        self.features, self._max_correction = features, max_correction
        self.layers: Any = nn.ModuleList(
            nn.Linear(*sizes) for sizes in itertools.pairwise([features.size, *hidden, actions])
        )

    def forward(self, observations: Any) -> Tensor:
        return self.features.to_actions(observations, self.act(self.features(observations)))

    def act(self, features: Tensor) -> Tensor:
        x = features
        for i, layer in enumerate(self.layers):
            x = layer(x.relu() if i else x)
        if not self._max_correction:
            return x.tanh()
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
