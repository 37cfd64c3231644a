"""The simulated arm, watched by a scripted operator who publishes Joy and takes over when the lift strays.

With DEMONSTRATE set, the operator steers all the time.
"""

import os
import sys

import numpy as np

from ros_offpolicy.ros.arm_operator import OperatedArm, holds_cube, lifting
from ros_offpolicy.ros.arm_simulator import PERIOD
from ros_offpolicy.ros.simulating import simulate

PATIENCE, HELP = (0.0, np.inf) if os.environ.get("DEMONSTRATE") else (0.6, 0.8)
"""Seconds without progress before the operator takes over, and for which they then steer."""


class Watched(OperatedArm):
    def reset(self, request, response):
        self._best, self._waited, self._helping = np.inf, 0.0, 0.0
        return super().reset(request, response)

    def steer(self):
        tool, cube = np.array(self.world.pose("tool")[:3]), np.array(self.world.pose("cube")[:3])
        left = 0.06 - cube[2] if holds_cube(self.world) else 0.06 + np.linalg.norm(cube - tool)
        if left < self._best - 0.005:
            self._best, self._waited = left, 0.0
        self._waited, self._helping = self._waited + PERIOD, self._helping - PERIOD
        if self._helping <= 0 and self._waited > PATIENCE:
            self._helping, self._best = HELP, left
        if self._helping <= 0:
            return None
        self._waited = 0.0
        return lifting(self.world, self.random)


if __name__ == "__main__":
    sys.exit(simulate(Watched, PERIOD, __doc__))
