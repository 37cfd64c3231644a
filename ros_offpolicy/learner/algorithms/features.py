"""The features that let the apprentice and the success classifier generalise from a few episodes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ros_offpolicy.core.view import FEATURES
from ros_offpolicy.learner.algorithms.extractors import as_vector, vector_size

_MOST_PAIRS, _MOMENTS, _MOST_CANDIDATES = 24, 12, 1024
_ROUNDING = 1e-6
_IN_STEP = 0.4
"""Two numbers are a pair if, at some moment of the task, their difference varies by under this share of either."""
_CLOSED, _MOST_CLOSED = 0.5, 10
_LEAST_SPREAD, _FARTHEST, _ZOOM = 0.05, 10.0, 4.0
_KEYPOINT_SPREAD = 0.3
_LEAST_FINE_SPREAD = 0.01
"""Beside joints in radians, an object's place in metres varies little, and still decides the grasp."""


class Features(nn.Module):
    """The observation, scaled by the demonstrations' spread, and the differences that they bring to a steady value.

    A grasp depends on where the gripper is from the object, to a few millimetres, and ten episodes are too few for a
    network to find that among all coordinates. But it shows in them: halfway through, gripper and object are somewhere
    else in each episode, and their difference is the same. Each such difference is given plainly, and magnified near
    that value.
    """

    mean: Tensor
    spread: Tensor
    differences: Tensor
    """A column for each pair. Those that are left over stay zero."""
    steady: Tensor

    def __init__(self, space: Any, left_out: int = 0) -> None:
        """So many numbers at the observation's end are `left_out`."""
        super().__init__()
        self._space, numbers = space, vector_size(space) - left_out
        keypoints = getattr(space, "spaces", {}).get(FEATURES)
        self.measured = numbers - (0 if keypoints is None else keypoints.shape[0])
        """So many numbers come before the cameras' keypoints, which form no pairs: most lie on one thing."""
        pairs = max(1, min(_MOST_PAIRS, self.measured * (self.measured - 1) // 2))
        self.size = numbers + 2 * pairs
        self.register_buffer("mean", torch.zeros(numbers))
        self.register_buffer("spread", torch.ones(numbers))
        self.register_buffer("differences", torch.zeros(numbers, pairs))
        self.register_buffer("steady", torch.zeros(pairs))

    def forward(self, observations: Any) -> Tensor:
        return self.of(self.vectors(observations))

    def vectors(self, observations: Any) -> Tensor:
        return as_vector(observations, self._space)

    def of(self, vectors: Tensor) -> Tensor:
        centred = vectors - self.mean
        apart = centred @ self.differences - self.steady
        return torch.cat([centred / self.spread, apart, (_ZOOM * apart).tanh()], 1).clamp(-_FARTHEST, _FARTHEST)

    def numbers(self, observations: Any) -> Tensor:
        return self.vectors(observations)[:, : len(self.mean)]

    def fit(self, episodes: Sequence[Any], everywhere: Any = None, fine: bool = False) -> None:
        """Each episode is a batch of its observations, in order. `everywhere` is a batch that also has failures."""
        vectors = list(map(self.numbers, episodes))
        spread, self.mean[:] = torch.std_mean(rows := torch.cat(vectors), 0, correction=0)
        least = _LEAST_FINE_SPREAD if fine else _LEAST_SPREAD
        self.spread[:] = spread.clamp(min=min(least, float(spread.max()) / 4) or 1.0)
        self.spread[self.measured :] = _KEYPOINT_SPREAD
        if self.measured < 2:
            return
        moments = torch.stack([v[torch.linspace(0, len(v) - 1, _MOMENTS).round().long()] for v in vectors], 1)
        moments = moments[..., : self.measured]
        pairs = _pairs(moments, spread[: self.measured])[: len(self.steady)]
        for column, (i, j, moment) in enumerate(pairs):
            steady = (moments[moment, :, i] - moments[moment, :, j]).median()
            scale = (rows[:, i] - rows[:, j] - steady).square().mean().sqrt().clamp(min=0.05 * spread[i])
            self.differences[i, column], self.differences[j, column] = 1 / scale, -1 / scale
            self.steady[column] = (steady - self.mean[i] + self.mean[j]) / scale
        if everywhere is None:
            return
        closed = _closed(moments[-1], self.numbers(everywhere)[:, : self.measured])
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
