"""A script that stands in for a person's hand on a leader arm, and lifts the cube of `JointArmWorld`.

Like a person, it watches the robot and not the leader. It moves in strokes of varying speed that miss a little,
corrects them, pauses, and trembles.
"""

import math
from collections.abc import Iterator

import numpy as np

from ros_offpolicy.envs.joint_arm_world import HOME, JointArmWorld, encoded, joints_for

_AIM = 0.08
"""The error of a stroke, as a share of its length."""
_TREMOR = 0.002
_OPEN, _SHUT = 1.2, 0.1


class Hand:
    def __init__(self, world: JointArmWorld, period: float, seed: int | None = None) -> None:
        self._world, self._period, self._random = world, period, np.random.default_rng(seed)
        self.put_back()

    def put_back(self) -> None:
        """The leader lies near the robot's home, and the next `move` begins a lift."""
        self._at = HOME + self._random.normal(0, 0.05, 6)
        self._tremor = np.zeros(6)
        self._lift = self._lifting()

    def leader(self) -> np.ndarray:
        return encoded(self._at + self._tremor)

    def move(self) -> None:
        """For one period."""
        next(self._lift)
        kept = math.exp(-self._period / 0.2)
        self._tremor = kept * self._tremor + math.sqrt(1 - kept**2) * self._random.normal(0, _TREMOR, 6)

    def _lifting(self) -> Iterator[None]:
        world, uniform = self._world, self._random.uniform
        while True:
            if (shut := _OPEN - world.joints()[5]) > 0.3 and world.pose("cube")[2] < 0.025:  # after a missed grasp
                yield from self._stroke(np.eye(6)[5] * shut)
            yield from self._pause(uniform(0.1, 0.3))
            yield from self._reach(uniform(0.04, 0.06), tolerance=0.012)
            yield from self._pause(uniform(-0.2, 0.3))
            yield from self._reach(0.003, tolerance=0.007)
            yield from self._stroke(np.eye(6)[5] * (_SHUT + uniform(-0.1, 0.05) - world.joints()[5]))
            yield from self._pause(uniform(0.05, 0.3))
            up = joints_for(np.add(world.pose("tool")[:3], (0, 0, uniform(0.09, 0.11))))
            yield from self._stroke(np.append(up[:4] - world.joints()[:4], [0, 0]))
            while world.pose("cube")[2] > 0.05:
                yield
            yield from self._stroke(np.eye(6)[5] * (_OPEN - _SHUT))

    def _reach(self, height: float, tolerance: float) -> Iterator[None]:
        """Until the tool is so high above the cube."""
        world = self._world
        for _ in range(4):
            *cube, _, _, z, w = world.pose("cube")
            goal = np.add(cube, (0, 0, height))
            if np.linalg.norm(goal - world.pose("tool")[:3]) < tolerance:
                return
            way = joints_for(goal, 2 * math.atan2(z, w)) - world.joints()[:5]
            yield from self._stroke(np.append(way * self._random.normal(1, _AIM, 5), 0))
            yield from self._pause(0.1)

    def _stroke(self, way: np.ndarray) -> Iterator[None]:
        """With the least jerk, as hands move."""
        seconds = (0.3 + 0.6 * np.abs(way).max()) * self._random.uniform(0.8, 1.3)
        start = self._at
        for part in np.linspace(0, 1, round(seconds / self._period) + 1)[1:]:
            self._at = start + way * part**3 * (10 - 15 * part + 6 * part**2)
            yield

    def _pause(self, seconds: float) -> Iterator[None]:
        yield from [None] * round(seconds / self._period)
