"""A task without DDS. Its sensors are told their messages, and its driver is a list."""

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import JointState

from ros_offpolicy.core.model import validate
from ros_offpolicy.task.observe.sensor import Sensor
from ros_offpolicy.task.options import TaskOptions
from ros_offpolicy.task.scorer import Scorer, Step
from ros_offpolicy.task.task import Task

JOINTS = {"topic": "joint_states", "type": "sensor_msgs/msg/JointState", "joints": ["a", "b"], "name": "arm"}
ARRAY = {"topic": "arm", "type": "std_msgs/msg/Float64MultiArray"}
STEPS = ARRAY | {"relative_to": "arm", "low": -0.125, "high": 0.125, "limits": {"low": -1, "high": [0.5, 1]}}
ABSOLUTE = ARRAY | {"joints": ["a", "b"], "low": -2, "high": 2, "stop": "hold"}
TRAJECTORY = {"topic": "arm", "type": "trajectory_msgs/msg/JointTrajectory", "joints": ["a", "b"], "low": -2, "high": 2}
GRIP = {"topic": "grip", "type": "std_msgs/msg/Float64", "fields": ["data"], "low": 0, "high": 0.5, "stop": "hold"}
TOOL = {"topic": "tool", "type": "geometry_msgs/msg/PoseStamped"}
POSE = {"topic": "target", "type": "geometry_msgs/msg/PoseStamped", "relative_to": "tool", "low": -0.125, "high": 0.125}


def pose(rotation, *place):
    message = PoseStamped()
    message.header.frame_id, at, turn = "base", message.pose.position, message.pose.orientation
    at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w = map(float, [*(place or (0, 0, 0)), *rotation.as_quat()])
    return message


class Offline(list):
    """The list holds each message that was sent, with its entry's name."""

    def __init__(self, *joints, **options):
        self.now, self.previous, self.outcomes, self._standing, self._listeners = 0.0, None, {}, {}, {}
        self.task = Task(validate(TaskOptions, {"observations": [JOINTS], "action": [STEPS, GRIP]} | options))
        self.actuator = self.task.actuator
        self.task.observer.connect(self)
        self.scorer = Scorer(self.task.spec, self.task.observer, self)
        if joints:
            self.place(*joints)

    # The source.

    def sensor(self, topic, kind, latched):
        return Sensor(topic, kind, latched, lambda: (self.now, self.now))

    def listen(self, topic, kind, callback):
        self._listeners[topic] = callback

    # The driver.

    def send(self, command):
        self._standing[command.entry] = command
        self.append((command.entry.name, command.message))

    def halt(self):
        self.extend(
            (entry.name, entry.stop_message(last)) for entry, last in self._standing.items() if entry.spec.topic
        )
        self.previous, self._standing = None, {}
        self.actuator.note_stop()

    def outcome(self, entry):
        return self.outcomes.get(entry.name, "")

    # For tests.

    def hear(self, topic, message):
        (self._listeners.get(topic) or self.task.observer.sensors[topic].hear)(message)

    def place(self, *joints):
        self.hear("joint_states", JointState(name=["b", "a"], position=[float(value) for value in joints[::-1]]))

    def step(self, action, by_person=False):
        """Returns what was executed."""
        commands, self.previous = self.actuator.plan(np.float32(action), self.previous, by_person)
        self.actuator.send(commands, self)
        self.now += 1 / self.task.spec.rate
        return self.previous.tolist()

    def go_home(self, follow=lambda: None):
        for commands in self.task.homing.moves(self, lambda: self.now):
            self.actuator.send(commands, self)
            self.now += 1 / self.task.spec.rate
            follow()

    def score(self, mark=None):
        observation, messages = self.task.observe(self.previous)
        messages |= self.scorer.take_events()
        return self.scorer(Step(observation, observation, messages, messages, self.previous, 1.0, None, None), mark)

    def sent(self, name):
        return [message for to, message in self if to == name]

    def arrays(self, name="arm"):
        return [list(m.points[0].positions if hasattr(m, "points") else m.data) for m in self.sent(name)]
