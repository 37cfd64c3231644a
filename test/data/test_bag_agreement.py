"""A simulated live run, whose Driver is a list, and the import of its messages give the same transitions."""

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from rclpy.serialization import serialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool

from ros_offpolicy.task import fields
from ros_offpolicy.task.observe.sensor import Sensor
from ros_offpolicy.task.options import TaskOptions
from ros_offpolicy.task.scorer import Scorer, Step
from ros_offpolicy.task.task import Task

from support.importing import imported, write_bag

STATE = {"topic": "joint_states", "type": "sensor_msgs/JointState"}
OBSERVATIONS = [
    STATE | {"joints": ["a", "b"], "name": "joints"},
    STATE | {"joints": ["finger"]},
    {"topic": "tool", "type": "geometry_msgs/PoseStamped", "name": "tool"},
    {"previous": "action"},
]
SPEEDS = {"topic": "arm", "low": -1, "high": 1, "stop": "zero"}
POSITIONS = {"topic": "arm", "joints": ["a", "b"], "low": -1, "high": 1, "stop": "hold"}
STEPS = {"topic": "arm", "relative_to": "joints", "low": -0.1, "high": 0.1, "limits": {"low": -0.2, "high": 0.2}}
TURNS = STEPS | {"relative_to": "tool", "limits": STEPS["limits"] | {"reference": [0, 0, 0, 1]}}
ARRAY, TRAJECTORY = {"type": "std_msgs/Float64MultiArray"}, {"type": "trajectory_msgs/JointTrajectory"}
GRIP = {"topic": "grip", "type": "std_msgs/Float64", "joints": ["finger"], "low": 0, "high": 0.04, "stop": "last"}
KINDS = {
    "twist": {"action": SPEEDS | {"type": "geometry_msgs/Twist", "fields": ["linear.x", "angular.z"]}},
    "stamped twist": {"action": SPEEDS | {"type": "geometry_msgs/TwistStamped", "fields": ["linear.x", "linear.y"]}},
    "velocities": {"action": SPEEDS | ARRAY | {"joints": ["a", "b"]}, "max_action_change": 0.5},
    "positions": {"action": POSITIONS | ARRAY | {"max_lead": 0.3}},
    "joint state": {"action": POSITIONS | {"type": "sensor_msgs/JointState"}},
    "trajectory": {"action": POSITIONS | TRAJECTORY},
    "joint steps": {"action": STEPS | ARRAY},
    "trajectory steps": {"action": STEPS | TRAJECTORY, "reset": {"home": [0, 0], "speed": 0.3}},
    "cartesian steps": {"action": TURNS | {"type": "geometry_msgs/PoseStamped"}},
    "with a gripper": {"action": [STEPS | ARRAY, GRIP], "reset": {"home": [0, 0, 0.04], "speed": [0.3, 0.3, 1]}},
    "led steps": {"action": STEPS | ARRAY | {"max_lead": 0.15}},
    "led cartesian steps": {"action": TURNS | {"type": "geometry_msgs/PoseStamped", "max_lead": 0.15}},
}


def progress(step):
    return step.observation[0] - step.previous_observation[0] - step.action[0] ** 2


class Robot:
    """A task's Source and its Driver. Sensors publish every 20 ms, and the recorder is up to 4 ms late."""

    def __init__(self, random):
        self.random, self.recorded, self.sent = random, [], {}
        self._periods, self._takers = 50, {}
        self._joints, self._pose = np.zeros(3), np.array([0, 0, 0, 0, 0, 0, 1.0])

    def now(self):
        return self._periods / 50

    def sensor(self, topic, kind, latched):
        self.listen(topic, kind, (sensor := Sensor(topic, kind, latched, lambda: (self.now(),) * 2)).hear)
        return sensor

    def listen(self, topic, kind, callback):
        self._takers[topic] = callback

    def send(self, command):
        self.sent[command.entry] = command
        self._record(command.entry.name, command.message, self._delay + len(self.recorded) * 1e-8)

    def halt(self):
        for entry, last in self.sent.items():
            self.send(entry.command(entry.stop_message(last), self.now()))

    def tick(self, done=False):
        for period in range(5):
            self._periods += 1
            self._move()
            tool = PoseStamped()
            place, turn = tool.pose.position, tool.pose.orientation
            place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w = self._pose.tolist()
            state = JointState(name=["a", "b", "finger"], position=self._joints.tolist())
            for topic, message in (("joint_states", state), ("tool", tool), ("done", Bool(data=done and period == 3))):
                self._takers[topic](message)
                self._record(topic, message, 0)
        self._delay = self.random.uniform(0.001, 0.004)

    def _move(self):
        for entry, command in self.sent.items():
            state = {1: self._joints[2:], 2: self._joints[:2], 7: self._pose}[len(command.values)]
            state += 0.3 * (command.values - state) if entry.channels.positions.all() else command.values / 50

    def _record(self, topic, message, delay):
        stored = fields.type_name(type(message)), serialize_message(message)
        self.recorded.append((self.now() + delay, f"/{topic}", stored))


def live(options, robot):
    task, rows = Task(spec := TaskOptions(**options)), []
    task.observer.connect(robot)
    scorer, actuator = Scorer(spec, task.observer, robot), task.actuator
    robot.tick()
    for _ in range(4):
        for commands in task.homing.moves(robot, robot.now) if task.homing and rows else ():
            actuator.send(commands, robot)
            robot.tick()
        robot.tick()
        (before, earlier), executed = task.observe(None), None
        for number in range(1, spec.max_episode_steps + 1):
            commands, executed = actuator.plan(robot.random.uniform(actuator.space.low, actuator.space.high), executed)
            actuator.send(commands, robot)
            robot.tick(done=number > 1 and robot.random.random() < 0.2)
            after, messages = task.observe(executed)
            reward, terminated, _ = scorer(Step(after, before, messages, earlier, executed, 1, None, None), None)
            rows.append((before, executed, reward, after, terminated, number == spec.max_episode_steps))
            before, earlier = after, messages
            if terminated:
                break
        robot.halt()
    robot.tick()
    names = "observation", "action", "reward", "next_observation", "terminated", "truncated"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_an_import_gives_what_the_live_run_recorded(tmp_path, kind, seed):
    scoring = {"reward": {"function": f"{__name__}:progress"}, "terminated": {"topic": "done"}}
    options = {"observations": OBSERVATIONS, "max_episode_steps": 5} | scoring | KINDS[kind]
    expected = live(options, robot := Robot(np.random.default_rng([seed, list(KINDS).index(kind)])))
    data, _ = imported(write_bag(tmp_path / "bag", robot.recorded), env="ros_offpolicy/Topics-v0", env_kwargs=options)
    for name, values in expected.items():
        assert data[name] == pytest.approx(values, abs=1e-5), name
    assert data["duration"] == pytest.approx(1, abs=0.05)
