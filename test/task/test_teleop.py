"""A person takes over, with a gamepad or commands."""

import numpy as np
import pytest
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Twist, Vector3
from sensor_msgs.msg import Joy
from std_msgs.msg import Float64MultiArray
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.task.act.leader import make_person

from support.offline import ABSOLUTE, ARRAY, STEPS, TRAJECTORY, Offline

JOY = {"topic": "joy", "type": "sensor_msgs/msg/Joy", "axes": [0, 1, 2]}
DRIVE = {"topic": "cmd_vel", "type": "geometry_msgs/msg/Twist", "fields": ["linear.x"], "low": 0, "high": 1}


class Steered(Offline):
    def __init__(self, kind, *joints, **options):
        super().__init__(*joints, **options)
        self.person = make_person(self.task.spec.teleop, self.actuator, kind, lambda: self.now, False)

    def steer(self, message=None):
        """What is executed, or None if the policy is in control."""
        if message:
            self.person.hear(message, *[] if isinstance(message, Joy) else [self.now])
        action = self.person.action(self.now, 0.1)
        return None if action is None else self.step(action, by_person=True)


def joy(*axes, buttons=(0,)):
    return Joy(axes=[float(value) for value in axes], buttons=buttons)


RAIL = {"topic": "rail_position_controller/commands", "type": ARRAY["type"], "low": 0, "high": 3}


@pytest.mark.parametrize("action", [ABSOLUTE | {"joints": ["c", "d"]}, ABSOLUTE | {"stop": [1, 1]}, [STEPS, RAIL]])
@pytest.mark.parametrize("slowed", [{"max_action_change": 0.05}, {"teleop": JOY}])
def test_what_may_be_an_arm_never_starts_from_a_place_that_is_only_assumed(action, slowed):
    with pytest.raises(SettingsError, match="`stop: hold`"):
        Offline(action=action, **slowed)


def test_a_trigger_at_rest_leaves_a_shut_gripper_shut():
    arm = Steered(Joy, 0, 0, teleop=JOY | {"enable_button": 0})
    arm.step([0, 0, 0])
    assert arm.steer(joy(0, 0, 1)) is None
    assert arm.steer(joy(-1, 0.5, 1, buttons=[1])) == [-0.125, 0.0625, 0]
    assert arm.steer(joy(0, 0, 0.98, buttons=[1])) == [0, 0, 0]
    assert [arm.steer(joy(0, 0, trigger, buttons=[1]))[2] for trigger in (0.5, 1)] == [0.375, 0.5]
    assert arm.steer(joy(0, 0, 1)) is None
    arm.step([0, 0, 0])
    assert arm.steer(joy(0, 0, 1, buttons=[1])) == [0, 0, 0]


def test_without_an_enable_button_a_trigger_at_rest_is_no_takeover():
    arm = Steered(Joy, 0, 0, teleop=JOY)
    arm.step([0, 0, 0.25])
    assert arm.steer(joy(0, 0, 1)) is None
    assert arm.steer(joy(1, 0, 1)) == [0.125, 0, 0.25]
    assert arm.steer(joy(0, 0, -1)) == [0, 0, 0]


def test_a_gripper_that_nobody_has_commanded_gets_no_command():
    arm = Steered(Joy, 0, 0, teleop=JOY)
    arm.steer(joy(1, 0, 1))
    assert [name for name, _ in arm] == ["arm"]


def test_buttons_count_when_they_go_down_and_the_stop_while_it_is_down():
    pad = Steered(Joy, teleop=JOY | {"axes": [], "stop_button": 0, "arm_button": 1}).person
    presses = [[0, 1], [0, 0], [0, 1], [0, 1], [1, 0], [1, 1], [0, 1]]
    assert [pad.hear(joy(buttons=down)) for down in presses] == [[], [], ["arm"], [], ["stop"], ["stop"], []]
    with pytest.raises(SettingsError, match=r"0 axes and 1 buttons.*arm_button is 1"):
        pad.hear(joy())


@pytest.mark.parametrize("limit", [{}, {"max_action_change": 0.3}])
@pytest.mark.parametrize(("given", "step"), [({}, 0.04), ({"approach_speed": 1}, 0.1)])
def test_a_commanded_position_is_approached_slowly_and_a_limit_never_makes_that_faster(given, step, limit):
    arm = Steered(
        Float64MultiArray, 0, 0, action=ABSOLUTE, teleop={"topic": "teleop", "timeout": None} | given, **limit
    )
    arm.person.hear(Float64MultiArray(data=[1.5, 0.0]), arm.now)
    path = [arm.steer()[0] for _ in range(40)]
    assert np.diff([0, *path]).max() == pytest.approx(step, abs=1e-6) and path[-1] == 1.5
    assert arm.steer(Float64MultiArray(data=[1.25, 0.0])) == [1.25, 0]
    arm.halt()
    assert arm.steer()[0] == pytest.approx(step)


def test_a_stick_does_not_throw_absolute_positions():
    arm = Steered(Joy, 0, 0, action=ABSOLUTE, teleop=JOY | {"axes": [0, 1], "enable_button": 0})
    assert arm.steer(joy(0, 0, buttons=[1])) == [0, 0]
    assert arm.steer(joy(1, 0, buttons=[1])) == pytest.approx([0.04, 0])


def test_a_persons_trajectory_is_followed_to_its_end():
    arm = Steered(JointTrajectory, 0, 0, action=STEPS | {"type": TRAJECTORY["type"]}, teleop={"topic": "teleop"})
    points = [JointTrajectoryPoint(positions=[0.4 * i, 0.0], time_from_start=Duration(sec=i)) for i in range(2)]
    arm.person.hear(JointTrajectory(joint_names=["a", "b"], points=points), 0.0)
    for _ in range(10):
        assert arm.steer() == pytest.approx([0.04, 0], abs=1e-6)
        arm.place(*arm.arrays()[-1])
    arm.now += 0.01
    assert arm.steer() is None


def test_streamed_zeros_hold_the_robot_but_are_no_demonstration():
    base = Steered(Twist, 0, 0, action=DRIVE, teleop={"topic": "teleop"})
    idle = [(base.steer(Twist()), base.person.idle()) for _ in range(25)]
    assert idle[:20] == [([0], False)] * 20 and idle[-1] == ([0], True)
    assert base.steer(Twist(linear=Vector3(x=0.5))) == [0.5] and not base.person.idle()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teleop": JOY | {"axes": [0]}}, "needs 3 numbers"),
        ({"teleop": JOY | {"axes": []}}, "a Joy needs `axes`"),
        ({"action": ARRAY | {"low": [-1, -1], "high": 1, "stop": "hold"}, "teleop": {"topic": "t"}}, "far from where"),
    ],
)
def test_wrong_settings(options, message):
    with pytest.raises(SettingsError, match=message):
        arm = Offline(**options)
        make_person(arm.task.spec.teleop, arm.actuator, Joy, float, False)
