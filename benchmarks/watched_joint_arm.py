"""The simulated arm with absolute joints, which appends each episode's commands to the file in EPISODES.

With DEMONSTRATE set, the scripted hand moves its leader. Its service `put_back` is a person who moves the arm home.
"""

import json
import os
import sys

from std_srvs.srv import Trigger

from ros_offpolicy.envs.joint_arm_world import HOME
from ros_offpolicy.ros.joint_arm_simulator import PERIOD, JointArmSimulator
from ros_offpolicy.ros.simulating import simulate

STEPS, LIFTED = 240, 0.06


class Watched(JointArmSimulator):
    def __init__(self, seed, late):
        super().__init__(seed, late)
        self.commands = None
        self.node.create_service(Trigger, "put_back", self._put_back)

    def advance(self):
        if "DEMONSTRATE" in os.environ and self.is_live():
            self.hand.move()
        super().advance()
        lifted = self.world.pose("cube")[2] > LIFTED
        if self.commands and (lifted or len(self.commands) > STEPS):
            with open(os.environ["EPISODES"], "a") as file:
                print(json.dumps({"lifted": lifted, "commands": self.commands}), file=file)
            self.commands = None

    def _put_back(self, request, response):
        self.world.move_joints(HOME)
        self.world.advance(2)
        return self._reset(request, response)

    def _reset(self, request, response):
        self.commands = []
        return super()._reset(request, response)

    def _on_command(self, message):
        if self.commands is not None:  # the first jump counts from where the arm is
            self.commands += [self.world.joints().tolist()] * (not self.commands) + [list(message.data)]
        super()._on_command(message)


if __name__ == "__main__":
    sys.exit(simulate(Watched, PERIOD, __doc__))
