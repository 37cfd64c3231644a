"""The simulated arm, with a script that stands in for a person at a gamepad. It fumbles its third lift."""

import sys
from typing import Any

import numpy as np
from sensor_msgs.msg import Joy

from ros_offpolicy.ros.arm_simulator import PERIOD, ArmSimulator
from ros_offpolicy.ros.simulating import Latency, simulate

_STEP, _SHAKE = 0.02, 0.15
_FUMBLED, _FUMBLE_SECONDS = 3, 2.5


def holds_cube(world: Any) -> bool:
    offset = np.subtract(world.pose("cube")[:3], world.pose("tool")[:3])
    return bool(np.abs(offset).max() < 0.02 and 0.008 < world.joints()[0][4] < 0.022)


def lifting(world: Any, random: np.random.Generator) -> np.ndarray:
    """The axes x, y, z and grip, from a hand that shakes."""
    offset, finger = np.subtract(world.pose("cube")[:3], world.pose("tool")[:3]), world.joints()[0][4]
    over, down = np.abs(offset[:2]).max() < 0.012, abs(offset[2]) < 0.014
    if holds_cube(world):
        axes = [0.0, 0.0, 1.0, -1.0]
    elif over and down and finger > 0.008:
        axes = [*offset / _STEP, -1]
    else:
        clear = over and finger > 0.025
        axes = [*offset[:2] / _STEP, (offset[2] + 0.04 * (not clear)) / _STEP, 1]
    return np.clip(np.clip(axes, -1, 1) + random.normal(0, _SHAKE, 4), -1, 1)


class OperatedArm(ArmSimulator):
    def __init__(self, seed: int | None, late: Latency) -> None:
        self.random, self._episode, self._seconds = np.random.default_rng(seed), -1, 0.0
        super().__init__(seed, late)
        self._joy = self.node.create_publisher(Joy, "joy", 1)

    def reset(self, request: Any, response: Any) -> Any:
        self._episode, self._seconds = self._episode + 1, 0.0
        return super().reset(request, response)

    def advance(self) -> None:
        super().advance()
        self._seconds += PERIOD
        axes = self.steer()
        x, y, z, grip = [0.0] * 4 if axes is None else axes.tolist()
        self._joy.publish(Joy(axes=[y, x, 0.0, 0.0, z, grip], buttons=[0, 0, 0, 0, int(axes is not None)]))

    def steer(self) -> np.ndarray | None:
        """None lets go of the enable button."""
        if self._episode == _FUMBLED and self._seconds < _FUMBLE_SECONDS:
            return np.array([np.cos(5 * self._seconds), np.sin(5 * self._seconds), 0, 1])
        return lifting(self.world, self.random)


if __name__ == "__main__":
    sys.exit(simulate(OperatedArm, PERIOD, __doc__))
