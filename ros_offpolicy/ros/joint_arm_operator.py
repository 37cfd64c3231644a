"""The simulated arm with absolute joint positions, and a script that lifts the cube by its leader in each episode."""

import sys

from ros_offpolicy.ros.joint_arm_simulator import PERIOD, JointArmSimulator
from ros_offpolicy.ros.simulating import simulate


class OperatedJointArm(JointArmSimulator):
    def advance(self) -> None:
        if self.is_live():
            self.hand.move()
        super().advance()


if __name__ == "__main__":
    sys.exit(simulate(OperatedJointArm, PERIOD, __doc__))
