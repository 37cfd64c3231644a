"""The arm that most labs have: absolute positions in one array, the gripper among them, and a leader arm."""

import numpy as np
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray

from ros_offpolicy.task.act.leader import make_person

from support.offline import ARRAY, JOINTS, Offline
from support.patience import wait_until

NAMES = ["pan", "lift", "gripper"]
ACTION = ARRAY | {"topic": "position_controller/commands", "joints": NAMES, "low": [-1.8, -1.8, 0], "high": 1.8}
COMMON = {"rate": 30, "observations": [JOINTS | {"joints": NAMES}], "action": ACTION}
LEADER = {"topic": "leader", "type": JOINTS["type"]}
STEP = np.array([0.06, 0.06, 0.03])
"""A range in two seconds."""


def state(positions):
    """In alphabetical order, as many drivers publish it."""
    return JointState(name=sorted(NAMES), position=[float(positions[NAMES.index(name)]) for name in sorted(NAMES)])


def jumps(commands):
    return np.abs(np.diff(commands, axis=0))


class OfflineArm(Offline):
    """It is at once where it was sent, but its gripper closes no further than `stall`."""

    def __init__(self, *at, demonstrator=False, **options):
        super().__init__(**COMMON | {"teleop": LEADER} | options)
        self.stall, self.leader = 0.0, None
        self.person = make_person(self.task.spec.teleop, self.actuator, JointState, lambda: self.now, demonstrator)
        self.place(*at)

    def place(self, *at):
        self.at = np.maximum(at, [-np.inf, -np.inf, self.stall])
        self.hear("joint_states", state(self.at))

    def halt(self):
        super().halt()
        self.person.note_stop()

    def tick(self, action, leader=None):
        """The policy wants `action`. Returns who was in control."""
        self.leader = self.leader if leader is None else leader
        if self.leader is not None:
            self.person.hear(state(self.leader), self.now)
        human = self.person.action(self.now, 1 / 30)
        self.step(action if human is None else human, by_person=human is not None)
        self.place(*self.commands()[-1])
        return "policy" if human is None else "idle" if self.person.idle() else "person"

    def commands(self):
        return np.array(self.arrays(ACTION["topic"]))


class RosArm:
    """The same on a RosRobot, with a leader that always publishes. `order` is that of the controller's array."""

    def __init__(self, robot, *at, order=NAMES, topic=ACTION["topic"]):
        self.robot, self.at, self.leader, self.stall, self.dead = robot, np.array(at, float), [1, -1, 1], 0.0, False
        self._order = [order.index(name) for name in NAMES]
        robot.publish("joint_states", JointState, lambda: state(self.at))
        robot.publish("leader", JointState, lambda: state(self.leader))
        self.heard = robot.listen(topic, Float64MultiArray, self._move)

    def options(self, **changes):
        return self.robot.options(**COMMON | changes)

    def env(self, **changes):
        return self.robot.env(**COMMON | changes)

    def commands(self, count=1):
        wait_until(lambda: len(self.heard) >= count)
        return np.array([message.data for message in list(self.heard)])[:, self._order]

    def _move(self, message):
        if not self.dead:
            self.at = np.maximum(np.array(message.data)[self._order], [-np.inf, -np.inf, self.stall])
