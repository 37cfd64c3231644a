"""Arms against a stand-in on real DDS, which is wherever it was last sent unless it is blocked."""

import math

import numpy as np
import pytest
from geometry_msgs.msg import Point, PoseStamped, TransformStamped, Twist, Vector3
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Bool, Float64, Float64MultiArray

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.ros.qos import LATCHED
from ros_offpolicy.task.act.cartesian import Cartesian
from ros_offpolicy.task.act.options import ActionSpec
from ros_offpolicy.task.observe.reader import ObservationSpec, Reader

from support.processes import wait_until
from support.ros_robot import DRIVE, PLAN

JOINTS = {"topic": "joint_states", "type": "sensor_msgs/msg/JointState", "joints": ["a", "b"], "name": "arm"}
ARRAY = {"topic": "arm", "type": "std_msgs/msg/Float64MultiArray"}
STEPS = ARRAY | {"relative_to": "arm", "low": -0.125, "high": 0.125, "limits": {"low": -1, "high": [0.5, 1]}}
GRIP = {"topic": "grip", "type": "std_msgs/msg/Float64", "fields": ["data"], "low": 0, "high": 0.5, "stop": "hold"}
HAND = ARRAY | {"joints": ["a", "b"], "low": -1, "high": 1, "stop": "last"}
TOOL = {"topic": "tool", "type": "geometry_msgs/msg/PoseStamped"}
POSE = {"topic": "target", "type": "geometry_msgs/msg/PoseStamped", "relative_to": "tool", "low": -0.125, "high": 0.125}
DOWN = Rotation.from_euler("x", math.pi)


class Arm:
    def __init__(self, robot, *at, blocked=False):
        self.robot, self.at, self.blocked = robot, list(at), blocked
        robot.publish("joint_states", JointState, lambda: JointState(name=["b", "a"], position=self.at[::-1]))
        self._heard, self.grips = robot.listen("arm", Float64MultiArray, self._move), robot.listen("grip", Float64)

    def env(self, **changes):
        return self.robot.env(**{"observations": [JOINTS], "action": [STEPS, GRIP]} | changes)

    def commands(self, count):
        wait_until(lambda: len(self._heard) >= count)
        return [list(message.data) for message in self._heard]

    def _move(self, message):
        self.at = self.at if self.blocked else list(message.data)


def safety(env):
    return env.unwrapped._safety


def test_steps_start_from_the_raw_position_and_each_entry_has_its_stop(robot):
    arm = Arm(robot, 0.4375, 2.0, blocked=True)
    env = arm.env(observations=[JOINTS | {"low": -1, "high": 1}, {"previous": "action"}])
    assert env.reset()[0].tolist() == [0.4375, 1, 0, 0, 0.25]
    steps = [env.step(np.float32(action)) for action in ([1, 1, 0.5], [1, -1, 0.25], [1, -1, 0.25])]
    assert steps[0][4]["executed_action"].tolist() == steps[0][0][2:].tolist() == [0.0625, 0, 0.5]
    env.close()
    assert arm.commands(4) == [[0.5, 2], [0.5, 1.875], [0.5, 1.875], [0.4375, 2]]
    wait_until(lambda: [message.data for message in arm.grips] == [0.5, 0.25, 0.25, 0.25])


def test_max_lead(robot):
    arm = Arm(robot, 0.25, 0.0, blocked=True)
    env = arm.env(action=ARRAY | {"joints": ["a", "b"], "low": -1, "high": 1, "max_lead": [0.125, 0.5]})
    env.reset()
    assert [env.step(np.float32([1, -0.25]))[4]["executed_action"].tolist() for _ in range(3)] == [[0.375, -0.25]] * 3
    assert arm.commands(3)[:3] == [[0.375, -0.25]] * 3


def test_residual_control(robot):
    robot.publish("planned", Twist, lambda: Twist(linear=Vector3(x=0.25)))
    planned = {"topic": "planned", "type": DRIVE["type"], "field": "linear.x"}
    residual = {"fields": ["linear.x"], "low": -0.125, "high": 0.125, "limits": {"low": 0, "high": 1}}
    env = robot.started(observations=[planned], action=DRIVE | residual | {"relative_to": "planned"})
    env.step(np.float32([1]))
    env.close()
    wait_until(lambda: robot.speeds() == [0.375, 0])


def pose(rotation, *place):
    message = PoseStamped()
    message.header.frame_id, at, turn = "base", message.pose.position, message.pose.orientation
    at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w = map(float, [*(place or (0, 0, 0)), *rotation.as_quat()])
    return message


def test_rotations_compose_and_their_limits_never_flip():
    limits = {"low": [-1] * 3 + [-0.3] * 3, "high": [1] * 3 + [0.3] * 3, "reference": DOWN.as_quat().tolist()}
    base = Reader(ObservationSpec(**TOOL))
    steps, now, random = Cartesian(ActionSpec(**POSE, limits=limits), base, True), DOWN, np.random.default_rng(0)
    offsets = []
    for i in range(500):
        action = np.concatenate([np.zeros(3), np.clip(random.normal(0.05 * (-1) ** (i // 100), 0.1, 3), -0.125, 0.125)])
        command, executed = steps.step(pose(now), action)
        turned = Rotation.from_quat(command[3:])
        assert (turned * now.inv()).as_rotvec() == pytest.approx(executed[3:], abs=1e-9) and abs(
            executed
        ).max() <= 0.125
        now = turned
        offsets.append((now * DOWN.inv()).as_rotvec())
        assert base(pose(Rotation.from_quat(-now.as_quat())))[3] > 0.9
    assert np.min(offsets, 0) == pytest.approx([-0.3] * 3, abs=1e-4)
    assert np.max(offsets, 0) == pytest.approx([0.3] * 3, abs=1e-4)


def test_cartesian_steps_keep_the_frame_the_orientation_and_a_held_axis(robot):
    robot.publish("tool", PoseStamped, lambda: pose(DOWN, 0.25, 0.5, 0.7))
    heard = robot.listen("target", PoseStamped)
    flat = {"fields": ["position.x", "position.y"], "constants": {"pose.position.z": 0.75}}
    env = robot.started(
        observations=[TOOL | {"field": "pose.position"}], action=POSE | flat | {"limits": {"low": 0, "high": 0.5}}
    )
    env.step(np.float32([1, 1]))
    env.close()
    wait_until(lambda: len(heard) == 2)
    for message in heard:
        assert (message.header.frame_id, message.pose) == ("base", pose(DOWN, 0.375, 0.5, 0.75).pose)


def test_a_transform_is_silent_when_tf_stops_but_a_static_one_never(robot):
    messages = pytest.importorskip("tf2_ros") and pytest.importorskip("tf2_msgs.msg")

    def link(parent, child, x):
        moved = TransformStamped(child_frame_id=child)
        moved.header.frame_id, moved.transform.translation.x = parent, x
        moved.header.stamp = robot.node.get_clock().now().to_msg()
        return messages.TFMessage(transforms=[moved])

    robot.publisher("tf_static", messages.TFMessage, LATCHED).publish(link("hand", "tip", 0.25))
    robot.publish("tf", messages.TFMessage, lambda: link("base", "hand", 0.5))
    heard = robot.listen("target", PoseStamped)
    tip = {"transform": "tip", "topic": "tf", "field": "translation"}
    env = robot.env(
        observations=[tip | {"frame": "base", "name": "tool"}, tip | {"frame": "hand"}],
        action=POSE | {"limits": {"low": -1, "high": 1}},
    )
    assert env.reset()[0].tolist() == [0.75, 0, 0, 0.25, 0, 0] and not env.step(np.float32([1, 0, 0]))[3]
    wait_until(lambda: heard and (heard[0].header.frame_id, heard[0].pose.position.x) == ("base", 0.875))
    robot.publish("tf", messages.TFMessage, lambda: link("base", "other", 0.5))
    env.unwrapped._ros._sensor_timeout = 0.5
    assert "from base to tip" in wait_until(lambda: env.step(np.zeros(3))[4].get("interrupted"))


def test_a_grippers_goal_is_sent_on_change_and_outlasts_a_stop(robot, caplog):
    robot.serve_goals()
    env = Arm(robot, 0.0, 0.0).env(action=[STEPS, PLAN])
    env.reset()
    wait_until(lambda: env.step(np.float32([0, 0, 2.5])) and "was rejected" in caplog.text)
    wait_until(lambda: env.step(np.float32([0, 0, 3.5])) and robot.goals)
    assert not any(env.step(np.float32([0, 0, 3.5]))[3] for _ in range(3))
    env.reset()
    wait_until(lambda: env.step(np.float32([0, 0, 4])) and len(robot.goals) > 1)
    env.close()
    assert robot.goals == ["started"] * 2


def test_home_is_a_straight_line_and_after_a_stop_it_asks_first(robot):
    arm = Arm(robot, 0.5, 0.25)
    env = arm.env(
        reset={
            "home": [0, 0, 0.5],
            "speed": 1.25,
            "tolerance": 0.001,
            "service": "reset",
            "function": "support.tasks:note_reset",
        }
    )
    assert env.reset()[0] == pytest.approx([0, 0], abs=0.001) and (robot.resets, env.unwrapped.noted) == (1, True)
    path = np.array([[0.5, 0.25], *arm.commands(8)[:8]])
    assert np.abs(path[:, 0] - 2 * path[:, 1]).max() < 0.125 and np.abs(np.diff(path[:, 0])).max() <= 0.125 + 1e-6
    assert arm.grips[0].data == 0.5

    safety(env).stop()
    safety(env).release()
    arm.at, arm.blocked, sent = [0.25, 0.0], True, len(arm.commands(8))
    env.unwrapped._reset._homing._timeout = 0.3
    reset = robot.in_background(env.reset)
    wait_until(lambda: "move home" in safety(env).waiting_for)
    assert not [command for command in arm.commands(0)[sent:] if command[0] > 0.01]
    safety(env).confirm_reset()
    assert "a+arm of arm is at 0.25, not 0" in wait_until(lambda: safety(env).stop_reason)
    env.unwrapped._reset._homing._timeout, arm.blocked = 60, False
    safety(env).release()
    wait_until(lambda: "move home" in safety(env).waiting_for)
    safety(env).confirm_reset()
    assert reset()[0] == pytest.approx([0, 0], abs=0.001)


def test_home_keeps_to_max_action_change_and_asks_after_a_silent_sensor_or_a_pause(robot):
    arm = Arm(robot, 0.25, 0.0)
    env = arm.env(
        action=HAND | {"stop": "hold"}, max_action_change=0.0625, reset={"home": [0, 0], "speed": 9, "then": "manual"}
    )

    def confirm(what):
        wait_until(lambda: what in safety(env).waiting_for)
        safety(env).confirm_reset()

    reset = robot.in_background(env.reset)
    wait_until(lambda: "a manual reset" in safety(env).waiting_for)
    assert [command[0] for command in arm.commands(4)[:4]] == pytest.approx([0.1875, 0.125, 0.0625, 0])
    safety(env).pause()
    safety(env).resume()
    confirm("move home")
    confirm("a manual reset")
    reset()
    robot.silent.add("joint_states")
    env.unwrapped._ros._sensor_timeout = 0.2
    wait_until(lambda: env.step(np.zeros(2))[3])
    env.unwrapped._ros._sensor_timeout = 30
    robot.silent.clear()
    reset = robot.in_background(env.reset)
    confirm("move home")
    confirm("a manual reset")
    reset()


def test_nothing_moves_while_a_listed_server_is_absent(robot):
    env = robot.env(action=[DRIVE, PLAN])
    assert "the absence of" in env.unwrapped.step(np.float32([0.5, 0, 0]))[4]["interrupted"]
    reset = robot.in_background(env.reset)
    wait_until(lambda: "/plan" in safety(env).waiting_for)
    robot.serve_goals()
    reset()
    assert not robot.commands


def test_a_pose_in_another_frame_or_with_nan_is_not_sent(robot):
    measured, heard = pose(DOWN), robot.listen("target", PoseStamped)
    robot.publish("tool", PoseStamped, lambda: measured)
    action = POSE | {"limits": {"low": 0, "high": 1}, "constants": {"header.frame_id": "world"}}
    env = robot.started(observations=[TOOL | {"field": "pose.position"}], action=action)
    with pytest.raises(SettingsError, match=r"in the frame 'world', but 'tool' is measured in 'base'"):
        env.step(np.zeros(3))
    measured.pose.orientation.w = math.nan
    wait_until(lambda: math.isnan(env.unwrapped._observer.sensors["tool"].latest.pose.orientation.w))
    assert "not finite" in env.step(np.zeros(3))[4]["interrupted"] and not heard


def test_keys_and_signals(robot):
    seen = []
    robot.publish("goal", Point, lambda: Point(x=1.0))
    bumper, goal = robot.publisher("bumper", Bool, 5), {"topic": "goal", "type": "geometry_msgs/msg/Point"}
    signals = [
        {"topic": "odom", "type": "nav_msgs/msg/Odometry"},
        {"topic": "bumper", "type": "std_msgs/msg/Bool", "event": True},
    ]
    env = Arm(robot, 0.0, 0.5).env(observations=[goal | {"key": "desired_goal"}, JOINTS], signals=signals)
    env.unwrapped._scorer._values["reward"] = lambda step: seen.append(step.messages) or 0
    assert {key: own.tolist() for key, own in env.reset()[0].items()} == {"desired_goal": [1, 0, 0], "state": [0, 0.5]}
    wait_until(
        lambda: (
            env.unwrapped._ros.subscribers[-1].qos.reliability.name == "RELIABLE" and bumper.get_subscription_count()
        )
    )
    env.step(np.zeros(3))
    assert seen[0]["bumper"] is None and seen[0]["odom"].twist
    bumper.publish(Bool(data=True))
    wait_until(lambda: env.step(np.zeros(3)) and seen[-1]["bumper"])
    wait_until(lambda: env.step(np.zeros(3)) and seen[-1]["bumper"] is None)


def test_a_gamepad_steers_marks_stops_and_arms(robot):
    joy, buttons = Joy(axes=[0.5, 0.0, -1.0], buttons=[0] * 4), ("enable", "success", "stop", "arm")
    robot.publish("joy", Joy, lambda: joy)
    teleop = {"topic": "joy", "type": "sensor_msgs/msg/Joy", "axes": [2, 0, 1], "timeout": 30}
    teleop |= {f"{name}_button": i for i, name in enumerate(buttons)}
    env = Arm(robot, 0.0, 0.0, blocked=True).env(teleop=teleop, success="manual", reward=None)
    env.reset()
    wait_until(lambda: env.unwrapped._teleop._held is not None)
    assert env.step(np.float32([0, 0, 0.125]))[1:3] == (0, False) and safety(env).in_control() == "policy"
    joy.buttons = [1, 0, 0, 0]
    info = wait_until(lambda: (info := env.step(np.float32([0, 0, 0.125]))[4]).get("override") and info)
    assert info["executed_action"].tolist() == [-0.125, 0.0625, 0.125] and safety(env).in_control() == "person"
    joy.buttons = [0, 1, 0, 0]
    _, reward, _, _, info = wait_until(lambda: (step := env.step(np.zeros(3)))[2] and step)
    assert (reward, info["is_success"]) == (1, True)
    joy.buttons = [0, 0, 1, 1]
    assert wait_until(lambda: safety(env).stop_reason) == "the stop button"
    joy.buttons = [0] * 4
    wait_until(lambda: not env.unwrapped._teleop._held)
    joy.buttons = [0, 0, 0, 1]
    wait_until(lambda: not safety(env).obstacle())


def test_a_mark_after_a_demonstrator_lets_go_is_paid_once(robot):
    env, amended = robot.started(success="manual", reward=None), []
    env.step([0, 0])
    object.__setattr__(env.unwrapped._place, "demonstrating", True)
    safety(env).success()
    assert env.step([0, 0])[1:3] == (0, True)
    safety(env).marks.offer(lambda *mark: amended.append(mark))
    assert amended == [(True, 1)]


def test_a_person_overrules_a_classifier(robot):
    robot.publish("done", Bool, lambda: Bool(data=True))
    env = robot.started(success={"topic": "done"}, reward=None)
    wait_until(lambda: env.step([0, 0])[1:3] == (1, False))
    assert robot.call("failure").success
    _, reward, terminated, _, info = env.step([0, 0])
    assert (reward, terminated, info["is_success"]) == (0, True, False)


def test_a_leader_arm_in_another_pose_causes_no_jump(robot):
    arm = Arm(robot, 0.0, 0.0, blocked=True)
    robot.publish("leader", JointState, lambda: JointState(name=["b", "a"], position=[-0.0625, 0.9]))
    env = arm.env(teleop={"topic": "leader", "type": JOINTS["type"], "timeout": 30})
    env.reset()
    info = wait_until(lambda: (info := env.step(np.float32([0, 0, 0.25]))[4]).get("override") and info)
    assert info["executed_action"].tolist() == [0.125, -0.0625, 0.25]
    wait_until(lambda: [0.125, -0.0625] in arm.commands(0))
    assert {message.data for message in arm.grips} <= {0.25}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": [GRIP, STEPS | {"relative_to": "arms"}]}, r"action.1 \(arm\): no observation.*did you mean 'arm'"),
        ({"action": STEPS | {"low": [-1] * 3}}, r"action \(arm\): it has 3 numbers, but the observation 'arm' has 2"),
        ({"action": STEPS | {"joints": ["b", "a"]}}, "but those of 'arm' are"),
        ({"action": [STEPS | {"limits": None}]}, r"action.0: arm needs both `relative_to` and the command's `limits`"),
        ({"action": STEPS | {"stop": "zero"}}, "use `hold`"),
        ({"action": STEPS | {"low": 0.1}}, "0 must lie between"),
        ({"action": [GRIP, GRIP]}, "the same topic"),
        ({"action": GRIP | {"max_lead": 0.1}}, "whose `joints` are observed"),
        ({"action": POSE | {"relative_to": "arm", "limits": {"low": 0, "high": 1}}}, "a transform or a Pose"),
        ({"reset": {"home": [0.75, 0, 0], "speed": 1}}, r"\[0.75, 0.0\] is outside the limits of arm"),
        ({"reset": {"home": [0, 0], "speed": 1}}, "needs 3 numbers"),
        ({"action": DRIVE, "reset": {"home": [0, 0], "speed": 1}}, "cmd_vel must be a position"),
        ({"teleop": {"topic": "joy", "type": "sensor_msgs/msg/Joy", "axes": [0]}}, "needs 3 numbers"),
        ({"action": HAND, "reset": {"home": [0, 0], "speed": 1}}, "with `stop: hold`"),
        ({"action": HAND, "max_action_change": 0.1}, "where the joints are"),
        (
            {"teleop": {"topic": "joy", "type": "sensor_msgs/msg/Joy", "axes": [0], "timeout": None}},
            "needs a `timeout`",
        ),
        ({"teleop": {"topic": "joy", "type": "sensor_msgs/msg/Joy"}}, "a Joy needs `axes`"),
        ({"observations": [{"transform": "tool"}]}, "needs a `frame`"),
    ],
)
def test_wrong_settings_name_their_entry(robot, changes, message):
    with pytest.raises(SettingsError, match=message):
        Arm(robot, 0.0, 0.0).env(**changes)


def test_a_policy_is_refused_where_its_numbers_mean_something_else(robot):
    def spaces(**changes):
        env = Arm(robot, 0.0, 0.0).env(**changes).unwrapped
        env.close()
        return Spaces.of(env.observation_space, env.action_space, env.offpolicy_interface)

    absolute = ARRAY | {"joints": ["a", "b"], "low": -0.125, "high": 0.125, "stop": "hold"}
    trained = spaces(action=STEPS)
    assert "actions is ['a+arm', 'b+arm'] for the policy" in trained.mismatch(
        spaces(action=absolute), "the policy", "it"
    )
    assert trained.mismatch(spaces(action=STEPS | {"limits": {"low": -0.5, "high": 0.5}}), "", "") is None
