"""The simulated arm, watched by a scripted operator who publishes Joy and takes over when the lift strays.

With DEMONSTRATE set, the operator steers all the time.
"""

import os
import sys

import numpy as np
from sensor_msgs.msg import Joy

from ros_offpolicy.ros.arm_simulator import PERIOD, ArmSimulator
from ros_offpolicy.ros.simulating import simulate

STEP = 0.02
PATIENCE, HELP = (0.0, np.inf) if os.environ.get("DEMONSTRATE") else (0.6, 0.8)
"""Seconds without progress before the operator takes over, and for which they then steer."""


class Operator:
    """Its hand shakes: each axis has noise of 0.15."""

    def __init__(self, seed=None):
        self._random = np.random.default_rng(seed)
        self.begin()

    def begin(self):
        self._best, self._waited, self._helping = np.inf, 0.0, 0.0

    def __call__(self, world, seconds):
        """The four axes, or None while it only watches."""
        tool, cube, finger = np.array(world.pose("tool")[:3]), np.array(world.pose("cube")[:3]), world.joints()[0][4]
        offset = cube - tool
        over, down = np.abs(offset[:2]).max() < 0.012, abs(offset[2]) < 0.014
        held = np.abs(offset).max() < 0.02 and 0.008 < finger < 0.022
        left = 0.06 - cube[2] if held else 0.06 + np.linalg.norm(offset)
        if left < self._best - 0.005:
            self._best, self._waited = left, 0.0
        self._waited, self._helping = self._waited + seconds, self._helping - seconds
        if self._helping <= 0 and self._waited > PATIENCE:
            self._helping, self._best = HELP, left
        if self._helping <= 0:
            return None
        self._waited = 0.0
        if held:
            axes = [0, 0, 1, -1]
        elif over and down and finger > 0.008:
            axes = [*offset / STEP, -1]
        else:
            clear = over and finger > 0.025
            axes = [*offset[:2] / STEP, (offset[2] + 0.04 * (not clear)) / STEP, 1]
        return np.clip(np.clip(axes, -1, 1) + self._random.normal(0, 0.15, 4), -1, 1)


class Watched(ArmSimulator):
    def __init__(self, seed, late):
        self._operator = Operator(seed)
        super().__init__(seed, late)
        self._joy = self.node.create_publisher(Joy, "joy", 1)

    def reset(self, request, response):
        self._operator.begin()
        return super().reset(request, response)

    def advance(self):
        super().advance()
        axes = self._operator(self.world, PERIOD)
        x, y, z, grip = [0.0] * 4 if axes is None else axes.tolist()
        self._joy.publish(Joy(axes=[y, x, 0.0, 0.0, z, grip], buttons=[0, 0, 0, 0, int(axes is not None)]))


if __name__ == "__main__":
    sys.exit(simulate(Watched, PERIOD, __doc__))
