"""How the cameras' keypoints move with the robot, so that they follow when it is imagined beside an example.

A camera on the wrist sees the object dead ahead in every good grasp. So no example says what to do when it is not, and
a policy that is not shown that closes its gripper beside the object.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ros_offpolicy.learner.algorithms.features import Features
from ros_offpolicy.learner.replay.batches import Batches
from ros_offpolicy.learner.replay.examples import Examples

_PHASES = 6
"""Clusters of observations, each with its own Jacobian. Once it is held, an object is still in the wrist's camera."""
_ROUNDS = 10
_RIDGE = 0.01
_PHASE_RIDGE = 0.1
"""It draws a phase's Jacobian to that of all steps, in the directions in which the robot hardly moved in that phase."""
_LAG = 4
"""Steps. In one, the keypoints move less than they jitter."""
_EPISODES = 20
"""So many of the first good episodes are used, and as many of the latest."""
_ROWS_BETWEEN_FITS = 250_000
"""The encoder goes on learning."""


class KeypointMotion:
    def __init__(self, features: Features, batches: Batches, examples: Examples) -> None:
        self._features, self._batches, self._examples = features, batches, examples
        self._jacobians: Tensor | None = None
        self._rows = _ROWS_BETWEEN_FITS

    def __call__(self, vectors: Tensor, moved: Tensor) -> Tensor:
        """The `vectors` of a robot whose measured numbers have `moved` by so much."""
        measured = self._features.measured
        if measured == vectors.shape[1] or not moved.any():
            return vectors + moved
        if self._rows >= _ROWS_BETWEEN_FITS:
            good = [slots for slots in self._examples.demonstrations() if len(slots) > _LAG]
            good = good[:_EPISODES] + good[_EPISODES:][-_EPISODES:]
            self.fit([self._features.numbers(self._batches.of(own, 1).observations) for own in good], moved.any(0))
        self._rows += len(vectors)
        if self._jacobians is not None:
            phases = torch.cdist(vectors / self._features.spread, self._centres).argmin(1)
            points = torch.bmm(moved[:, None, self._positions], self._jacobians[phases])[:, 0]
            moved = torch.cat([moved[:, :measured], points], 1)
        return vectors + moved

    def fit(self, episodes: list[Tensor], positions: Tensor) -> None:
        """From each one's observations. Only `positions` count, or a tool's pose would share their effect."""
        features, self._rows, self._positions = self._features, 0, positions
        if not episodes:
            return
        starts = torch.cat([vectors[:-_LAG] for vectors in episodes]) / features.spread
        steps = torch.cat([vectors[_LAG:] - vectors[:-_LAG] for vectors in episodes])
        scale = steps[:, positions].square().mean(0).sqrt().clamp(min=1e-6)
        robot, points = steps[:, positions] / scale, steps[:, features.measured :]
        self._centres, phases = _k_means(starts, _PHASES)
        overall = _ridge(robot, points, _RIDGE * len(robot))
        rest, penalty = points - robot @ overall, _PHASE_RIDGE * len(robot) / _PHASES
        own = [_ridge(robot[phases == phase], rest[phases == phase], penalty) for phase in range(_PHASES)]
        self._jacobians = (overall + torch.stack(own)) / scale[:, None]


def _ridge(inputs: Tensor, outputs: Tensor, penalty: float) -> Tensor:
    squares = inputs.T @ inputs + penalty * torch.eye(inputs.shape[1], device=inputs.device)
    return torch.linalg.solve(squares, inputs.T @ outputs)


def _k_means(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The centres, and which is each row's."""
    centres = rows[torch.randint(len(rows), (count,))]
    for _ in range(_ROUNDS):
        nearest = torch.cdist(rows, centres).argmin(1)
        members = one_hot(nearest, count).T.float()
        centres = (members @ rows + centres) / (members.sum(1, keepdim=True) + 1)
    return centres, nearest
