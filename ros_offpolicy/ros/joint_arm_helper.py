"""The simulated arm with absolute joint positions, and a script that takes over by its leader when it is late."""

import sys
from typing import Any

from ros_offpolicy.ros.joint_arm_simulator import PERIOD, JointArmSimulator
from ros_offpolicy.ros.simulating import simulate

PATIENCE_SECONDS = 4.3
"""A demonstration takes about 3.5."""


class HelpedJointArm(JointArmSimulator):
    _watched = 0.0

    def advance(self) -> None:
        self._watched += PERIOD * self.is_live()
        if self.is_live() and self._watched > PATIENCE_SECONDS:
            self.hand.move()
        super().advance()

    def _reset(self, request: Any, response: Any) -> Any:
        self._watched = 0.0
        return super()._reset(request, response)


if __name__ == "__main__":
    sys.exit(simulate(HelpedJointArm, PERIOD, __doc__))
