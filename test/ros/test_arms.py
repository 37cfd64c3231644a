"""Arms against a stand-in on real DDS, which is wherever it was last sent unless it is blocked."""

import math

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, TransformStamped
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import JointState, Joy
from std_msgs.msg import Bool, Float64, Float64MultiArray

from ros_offpolicy.ros.qos import LATCHED

from support.offline import ABSOLUTE, GRIP, JOINTS, POSE, STEPS, TOOL, pose
from support.processes import wait_until
from support.ros_robot import DRIVE, PLAN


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


def test_each_entry_has_its_stop(robot):
    arm = Arm(robot, 0.4375, 2.0, blocked=True)
    env = arm.env(observations=[JOINTS, {"previous": "action"}])
    env.reset()
    observation, _, _, _, info = env.step(np.float32([1, -1, 0.5]))
    assert info["executed_action"].tolist() == observation[2:].tolist() == [0.0625, -0.125, 0.5]
    env.close()
    assert arm.commands(2) == [[0.5, 1.875], [0.4375, 2]]
    wait_until(lambda: [message.data for message in arm.grips] == [0.5, 0.5])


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
    assert env.unwrapped._ros.subscribers[0].qos.depth == 100
    robot.publish("tf", messages.TFMessage, lambda: link("base", "other", 0.5))
    env.unwrapped._ros._sensor_timeout = 0.5
    assert "from base to tip" in wait_until(lambda: env.step(np.zeros(3))[4].get("interrupted"))


def test_a_grippers_goal_outlasts_a_stop_and_the_next_waits_for_its_end(robot, caplog, monkeypatch):
    monkeypatch.setattr("ros_offpolicy.ros.env.driver._GRIP_SECONDS", 600, raising=False)
    robot.serve_goals()
    env = Arm(robot, 0.0, 0.0).env(action=[STEPS, PLAN])
    env.reset()
    wait_until(lambda: env.step(np.float32([0, 0, 2.5])) and "was rejected" in caplog.text)
    wait_until(lambda: env.step(np.float32([0, 0, 3.5])) and robot.goals)
    assert {env.step(np.float32([0, 0, grip]))[4]["executed_action"][2] for grip in (3, 4, 3.25, 3.75)} == {3.5}
    env.reset()
    env.step(np.float32([0, 0, 4]))
    env.close()
    assert robot.goals == ["started"]


def test_a_gripper_gets_no_goal_for_a_change_too_small_to_matter(robot):
    robot.serve_goals()
    env = Arm(robot, 0.0, 0.0).env(action=[STEPS, PLAN])
    env.reset()
    for grip in np.random.default_rng(0).normal(0.25, 0.02, 10):
        env.step(np.float32([0, 0, grip]))
    assert wait_until(lambda: robot.goals) == ["started"]
    wait_until(lambda: env.step(np.float32([0, 0, 0.75])) and len(robot.goals) == 2)


def test_a_grippers_goal_is_sent_anew_after_a_reset_which_may_have_opened_it(robot):
    robot.serve_goals()
    env = Arm(robot, 0.0, 0.0).env(action=[STEPS, PLAN])
    for count in (1, 2):
        env.reset()
        for _ in range(3):
            env.step(np.float32([0, 0, 0.5]))
        wait_until(lambda count=count: len(robot.goals) == count)


def test_a_controller_that_ignores_its_commands_is_named_except_in_a_dry_run(robot, caplog):
    env = Arm(robot, 0.0, 0.0, blocked=True).env(rate=100)
    env.reset()
    wait_until(lambda: env.step(np.float32([1, 0, 0])) and "arm does not move the robot" in caplog.text)
    assert "interpolation_method" not in caplog.text and len(safety(env).warnings()) == 1
    env.unwrapped._ros.dry_run = True
    assert not safety(env).warnings()


def test_home_is_reached_and_after_a_stop_it_asks_first(robot):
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
    assert arm.grips[0].data == 0.5

    safety(env).stop()
    safety(env).release()
    arm.at, arm.blocked, sent = [0.25, 0.0], True, len(arm.commands(8))
    env.unwrapped._task.spec.reset.timeout = 0.3
    reset = robot.in_background(env.reset)
    wait_until(lambda: "moving home" in safety(env).waiting_for)
    assert not [command for command in arm.commands(0)[sent:] if command[0] > 0.01]
    safety(env).confirm_reset()
    assert "a+arm of arm is at 0.25, not 0" in wait_until(lambda: safety(env).stop_reason)
    env.unwrapped._task.spec.reset.timeout, arm.blocked = 60, False
    safety(env).release()
    wait_until(lambda: "moving home" in safety(env).waiting_for)
    safety(env).confirm_reset()
    assert reset()[0] == pytest.approx([0, 0], abs=0.001)


def test_home_asks_after_a_silent_sensor_or_a_pause(robot):
    arm = Arm(robot, 0.25, 0.0)
    env = arm.env(action=ABSOLUTE, max_action_change=0.0625, reset={"home": [0, 0], "speed": 9, "then": "manual"})

    def confirm(what):
        wait_until(lambda: what in safety(env).waiting_for)
        safety(env).confirm_reset()

    reset = robot.in_background(env.reset)
    wait_until(lambda: "a manual reset" in safety(env).waiting_for)
    safety(env).pause()
    safety(env).resume()
    confirm("moving home")
    confirm("a manual reset")
    reset()
    robot.silent.add("joint_states")
    env.unwrapped._ros._sensor_timeout = 0.2
    wait_until(lambda: env.step(np.zeros(2))[3])
    env.unwrapped._ros._sensor_timeout = 30
    robot.silent.clear()
    reset = robot.in_background(env.reset)
    confirm("moving home")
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


def test_nothing_moves_until_each_topic_has_a_subscriber(robot):
    env = robot.env(action=[DRIVE, GRIP])
    reset = robot.in_background(env.reset)
    wait_until(lambda: f"a subscriber to {robot.namespace}/grip" in safety(env).waiting_for)
    grips = robot.listen("grip", Float64)
    reset()
    assert not robot.commands
    env.step(np.float32([0.25, 0, 0.5]))
    wait_until(lambda: robot.speeds() == [0.25] and grips)
    # A driver that has missed some commands can be sent only the newest. Jazzy's graph does not show depths.
    assert {info.qos_profile.depth for info in robot.node.get_publishers_info_by_topic(f"{robot.namespace}/grip")} <= {
        0,
        1,
    }


def test_a_gripper_that_aborts_is_not_home(robot):
    robot.serve_goals()
    env = Arm(robot, 0.25, 0.0).env(action=[STEPS, PLAN], reset={"home": [0, 0, 1.5], "speed": 0.5})
    reset = robot.in_background(env.reset)
    assert "the goal of plan was aborted" in wait_until(lambda: safety(env).stop_reason)
    assert robot.goals == ["started"]
    env.unwrapped._reset = None
    safety(env).release()
    reset()


def test_links_and_joints_that_come_in_separate_messages_are_all_heard(robot):
    publisher = robot.publisher("joint_states", JointState, 10)
    robot.keep_running(lambda: [publisher.publish(JointState(name=[n], position=[1.0])) for n in "abcdefgh"], 0.02)
    env = robot.started(observations=[JOINTS])
    wait_until(lambda: env.unwrapped._ros.subscribers[0].qos.depth == 100)
    assert env.step([0, 0])[0].tolist() == [1, 1]


def test_an_event_is_taken_reliably_and_shown_for_one_step(robot):
    seen, bumper = [], robot.publisher("bumper", Bool, 5)
    env = robot.started(signals=[{"topic": "bumper", "type": "std_msgs/msg/Bool", "event": True}])
    env.unwrapped._scorer._values["reward"] = lambda step: seen.append(step.messages) or 0
    subscriber = env.unwrapped._ros.subscribers[-1]
    wait_until(lambda: subscriber.qos.reliability.name == "RELIABLE" and bumper.get_subscription_count())
    bumper.publish(Bool(data=True))
    wait_until(lambda: env.step([0, 0]) and seen[-1]["bumper"])
    wait_until(lambda: env.step([0, 0]) and seen[-1]["bumper"] is None)


def test_a_gamepad_steers_marks_stops_and_arms(robot):
    joy, buttons = Joy(axes=[0.5, 0.0, -1.0], buttons=[0] * 4), ("enable", "success", "stop", "arm")
    robot.publish("joy", Joy, lambda: joy)
    teleop = {"topic": "joy", "type": "sensor_msgs/msg/Joy", "axes": [2, 0, 1], "timeout": 30}
    teleop |= {f"{name}_button": i for i, name in enumerate(buttons)}
    env = Arm(robot, 0.0, 0.0, blocked=True).env(teleop=teleop, success="manual", reward=None)
    env.reset()
    wait_until(lambda: env.unwrapped._teleop.person._held is not None)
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
    wait_until(lambda: not env.unwrapped._teleop.person._held)
    joy.buttons = [0, 0, 0, 1]
    wait_until(lambda: not safety(env).obstacle())


@pytest.mark.parametrize("marked", [True, False])
def test_a_success_after_a_demonstrator_lets_go_is_paid_once(robot, marked):
    done = Bool(data=False)
    robot.publish("done", Bool, lambda: done)
    success = "manual" if marked else {"topic": "done", "type": "std_msgs/msg/Bool"}
    env, amended = robot.started(success=success, reward=None), []
    env.step([0, 0])
    object.__setattr__(env.unwrapped._place, "demonstrating", True)
    done.data = not marked
    if marked:
        safety(env).command("success")
    assert wait_until(lambda: (result := env.step([0, 0])[1:3])[1] and result) == (0, True)
    safety(env).marks.offer(lambda *mark: amended.append(mark))
    assert amended == [(True, 1)]


@pytest.mark.processes
def test_check_prints_the_reference_and_names_a_gamepads_faults(robot, fleet):
    robot.publish("tool", PoseStamped, lambda: pose(Rotation.from_euler("z", math.pi / 2)))
    robot.publish("joy", Joy, lambda: Joy(axes=[0.0] * 8, buttons=[0] * 11))
    robot.listen("target", PoseStamped)
    action = POSE | {"fields": ["orientation.z"], "limits": {"low": -0.5, "high": 0.5}}
    teleop = {"topic": "jyo", "type": "sensor_msgs/msg/Joy", "axes": [0], "enable_button": 40}
    options = robot.options(observations=[TOOL], action=action, teleop=teleop)
    output = fleet.do("check", status=2, env="ros_offpolicy/Topics-v0", env_kwargs=options, policy="learner")
    changes = output.partition("What to change")[2]
    assert "reference: [0.0, 0.0, 0.7071, 0.7071]" in changes and "enable_button is 40" in changes
    assert f"correct teleop.topic; did you mean '{robot.namespace}/joy'" in changes
